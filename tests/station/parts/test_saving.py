"""From a minute of good production to a verdict for each part, by the command line."""

import json
import shutil

import av
import pytest
from belts import Belt, Thing, row
from filming import film
from PIL import Image
from support import cli

import edge_secl


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """Two parts, and between them one that hangs over the edge."""
    pictures = Belt([*row(2, 120), Thing(-110, 85)]).run(range(0, 360, 8))
    return film(tmp_path_factory.mktemp("belt") / "belt.mp4", pictures)


def watched(*words):
    return [json.loads(line) for line in cli("watch", *words, "--find", "motion", "--json").stdout.splitlines()]


def test_with_no_store_each_part_gets_a_line_and_each_whole_one_a_picture(clip, tmp_path):
    lines = watched(clip, "--save-parts", tmp_path / "saved", "--store", tmp_path / "none")
    assert [(x["part"], "error" in x) for x in lines] == [(1, False), (2, False), (3, True)]
    assert lines[2]["verdict"] == "fail" and not (tmp_path / "none").exists()
    with av.open(clip) as container:
        frames = [frame.to_image() for frame in container.decode(video=0)]
    for line, path in zip(lines[:2], sorted((tmp_path / "saved").iterdir()), strict=True):
        x, y, width, height = (line["box"][key] for key in ("x", "y", "width", "height"))
        with Image.open(path) as picture:
            assert picture.tobytes() == frames[line["frame"]].crop((x, y, x + width, y + height)).tobytes()


def test_a_second_run_adds_to_the_folder_and_a_full_disk_is_left_alone(clip, tmp_path, monkeypatch):
    for _ in range(2):
        assert len(list(edge_secl.watch(clip, find="motion", save_parts=tmp_path))) == 3
    monkeypatch.setattr(shutil, "disk_usage", lambda path, usage=shutil.disk_usage: usage(path)._replace(free=1000))
    assert len(list(answers := edge_secl.watch(clip, find="motion", save_parts=tmp_path))) == 3
    assert len(list(tmp_path.iterdir())) == 4
    assert answers.lost[f"parts could not be saved in {tmp_path}"] == 2


def test_a_folder_that_cannot_be_written_is_refused_at_the_start(clip):
    with pytest.raises(edge_secl.InputError, match="Give --save-parts a writable folder"):
        list(edge_secl.watch(clip, find="motion", save_parts=clip))


def test_saved_parts_teach_a_task_that_fails_the_stained_one(pretrained, tmp_path):
    def filmed(name, things):
        return film(tmp_path / name, Belt(things).run(range(0, 160 - things[-1].x, 11)))

    good = [Thing(-50 - 45 * n, 10 + 45 * (n % 2), colour=(190 + n, 190, 175 - n)) for n in range(24)]
    watched(filmed("good.mp4", good), "--save-parts", tmp_path / "discs")
    edge_secl.learn(tmp_path / "discs", tmp_path / "store", kind="defect", trunk=pretrained, size=64)
    shift = [Thing(-50 - 45 * n, 10 + 45 * (n % 2), colour=(200, 190, 165), stain=n == 2) for n in range(4)]
    lines = watched(filmed("shift.mp4", shift), "--task", "discs", "--store", tmp_path / "store")
    assert [line["verdict"] for line in lines] == ["pass", "pass", "fail", "pass"]
