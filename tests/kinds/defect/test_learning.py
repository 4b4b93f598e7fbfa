"""Learning from good parts: what a folder may look like, the pass mark, and what is stored."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from parts import plate, write_plates
from PIL import Image
from support import ROOT, answers
from tiny_trunks import write_dinov2
from typer.testing import CliRunner

import edge_secl
from edge_secl import InputError, Predictor
from edge_secl.cli import app
from edge_secl.core.framing import Size
from edge_secl.kinds.defect import evidence, mixture, pass_mark, screening
from edge_secl.kinds.defect.patches import size_for
from edge_secl.model.structure import Trunk
from edge_secl.store import Store

STAIN = (22, 30, 42, 50)


def test_a_plain_folder_is_learned_through_dinov2_without_torch(tmp_path):
    folder, weights = write_plates(tmp_path / "long", range(6), size=(90, 228)), write_dinov2(tmp_path)
    script = (
        "import sys, edge_secl; r = edge_secl.learn(sys.argv[1], sys.argv[2], kind='defect', trunk=sys.argv[3]); "
        "assert 'torch' not in sys.modules; print(r.view['width'], r.view['height'], *r.warnings)"
    )
    command = [sys.executable, "-c", script, folder, tmp_path / "store", weights]
    said = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout
    assert said.startswith("210 532") and "too few to know" in said
    answer = Predictor(tmp_path / "store").predict(plate(9, (30, 150, 60, 180), (90, 228)), heatmap=True)
    assert np.shape(answer.heatmap["scores"]) == (38, 15)
    box = answer.boxes[0]
    assert box["x"] < 45 < box["x"] + box["width"] and box["y"] < 165 < box["y"] + box["height"]

    edge_secl.learn(write_plates(tmp_path / "more", [7], size=(90, 228)), tmp_path / "store", name="long", extend=True)
    assert len(Store(tmp_path / "store").contents().models) == 1


@pytest.mark.parametrize("part", [(640, 480), (242, 610), (1000, 1000), (3000, 450), (1920, 1080)])
def test_a_part_is_not_squashed(part):
    size = size_for(Trunk("dinov2", "dinov2"), Size(*part))
    assert size.width / size.height == pytest.approx(part[0] / part[1], rel=0.2)
    assert size.width * size.height == pytest.approx(336**2, rel=0.1)


def test_the_pass_mark_rejects_about_one_unseen_good_part_in_twenty():
    random = np.random.default_rng(0)
    marks = [pass_mark.from_good(random.uniform(size=100)) for _ in range(300)]
    assert 1 - np.mean(marks) == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize(("good", "bad"), [(12, 1), (38, 2)])
def test_bad_parts_among_the_good_are_listed_and_not_learned(tmp_path, learn, good, bad):
    folder = write_plates(tmp_path / "mixed", range(good))
    write_plates(folder, range(50, 50 + bad), stain=STAIN)
    learned = learn(folder, tmp_path / "store", kind="defect", size=128)
    listed = sorted((suspect["path"], suspect["number"]) for suspect in learned.suspects)
    assert listed == [(str(folder / f"05{i}.png"), good + 1 + i) for i in range(bad)]
    assert Predictor(tmp_path / "store").predict(plate(60, STAIN)).verdict == "fail"


def test_two_pictures_of_something_else_do_not_vouch_for_each_other(tmp_path, learn):
    pictures = [plate(seed) for seed in range(14)]
    pictures[3], pictures[8] = (plate(seed, colour=(10, 10, 10)).point(lambda level: level // 3) for seed in (3, 8))
    learned = learn([(x, "good") for x in pictures], tmp_path, name="plates", kind="defect", size=128)
    assert sorted(suspect["number"] for suspect in learned.suspects) == [4, 9]
    assert Predictor(tmp_path).predict(Image.new("RGB", (128, 128))).verdict == "fail"


def again(picture, seed):
    """The next frame of a camera that looks at one part."""
    noise = np.random.default_rng(seed).normal(0, 2, (128, 128, 3))
    return (np.asarray(picture) * (1 + 0.01 * (seed % 3)) + noise).clip(0, 255).astype(np.uint8)


def test_near_copies_count_once_and_too_few_parts_are_refused(tmp_path, learn):
    options = {"name": "plates", "kind": "defect", "size": 128}
    with pytest.raises(InputError, match="these 13 pictures are near copies of 1"):
        learn([(again(plate(0), seed), "good") for seed in range(13)], tmp_path, **options)
    learned = learn([(again(plate(seed % 5), seed), "good") for seed in range(20)], tmp_path, **options)
    assert any("the 20 count as 5 different parts" in warning for warning in learned.warnings)


def test_pieces_of_a_faint_texture_are_no_copies():
    cloth = np.random.default_rng(0).normal(128, 1, (6, 64, 64, 3)).round().astype(np.uint8)
    pixels = SimpleNamespace(read=lambda rows: {"image": cloth[rows]})
    assert screening.originals(pixels, np.arange(6)).tolist() == list(range(6))


def test_other_classes_check_the_task_and_are_never_learned(tmp_path, learn):
    folder = tmp_path / "line"
    write_plates(folder / "fine", range(12))
    alone = learn(folder, tmp_path / "store", kind="defect", name="alone")
    write_plates(folder / "stained", range(3), stain=STAIN)
    with pytest.raises(InputError, match="Give --good for each class that should pass, of: 'fine', 'stained'"):
        learn(folder, tmp_path / "store", kind="defect")
    with pytest.raises(InputError, match="There is no class 'fien'"):
        learn(folder, tmp_path / "store", good="fien")
    checked = learn(folder, tmp_path / "store", good="fine")
    assert (alone.bad, checked.bad, checked.classes) == (None, {"images": 3, "caught": 3}, ["good", "defect"])
    first, second = (task.parameters for task in Store(tmp_path / "store").contents().tasks)
    assert np.array_equal(first.evidence[0].centres, second.evidence[0].centres)


def test_faint_bad_parts_lower_the_pass_mark_but_not_at_any_price():
    good = np.linspace(1, 2, 101)
    assert pass_mark.with_bad(1.95, good, np.full(10, 1.93)) < 1.93
    assert pass_mark.with_bad(1.95, good, np.full(10, 1.3)) == 1.95
    assert pass_mark.with_bad(1.95, good, np.full(10, 9.0)) == 1.95


def test_no_centre_is_one_patch():
    patches = np.random.default_rng(0).standard_t(2, (2000, 16)).astype(np.float32)  # with far outliers
    centres = mixture.fit_centres(patches).astype(np.float32)
    assert len(centres) == 2000 // mixture.FEWEST_PATCHES
    assert mixture.squared_distances(patches, centres).min() > 0.1**2


def test_the_patches_that_are_held_do_not_grow_with_the_images(tmp_path, plates, learn, monkeypatch):
    held, fit_centres = [], mixture.fit_centres
    monkeypatch.setattr(evidence, "SAMPLE", 400)  # fewer than the least that each of the 40 images would give
    monkeypatch.setattr(mixture, "fit_centres", lambda x, *most: held.append(len(x)) or fit_centres(x, *most))
    learn(plates, tmp_path / "store", size=128)
    assert 400 - 2 * evidence.FEWEST_AN_IMAGE <= max(held) <= 400  # a picture and its twin may be left out


def test_varied_copies_let_good_parts_pass_in_other_light(tmp_path, plates, learn):
    warm = (np.asarray(plate(300)) * (1.1, 0.95, 0.8)).astype(np.uint8)
    for name, vary in (("plain", None), ("varied", "light")):
        learn(plates / "test" / "good", tmp_path, name=name, kind="defect", size=128, vary=vary)
    predictor = Predictor(tmp_path)
    assert [predictor.predict(warm, name).verdict for name in ("plain", "varied")] == ["fail", "pass"]


def test_what_cannot_be_a_defect_task_is_refused(tmp_path, plates, store, learn):
    with pytest.raises(InputError, match="needs 3 good parts"):
        learn(write_plates(tmp_path / "two", range(2)), store, kind="defect")
    with pytest.raises(InputError, match="pass --kind defect"):
        learn(tmp_path / "two", store)
    with pytest.raises(InputError, match="needs a pretrained trunk"):
        learn(plates, store, trunk="cnn-small")
    with pytest.raises(InputError, match="--extend keeps that"):
        learn(plates, store, name="lamps", kind="defect", extend=True)
    with pytest.raises(InputError, match="needs a frozen trunk"):
        learn(plates, tmp_path / "other", kind="defect", method="sparsegrow")


def test_a_handful_of_bad_parts_gets_a_pointer_and_no_headline(tmp_path, trunk):
    write_plates(tmp_path / "line" / "good", range(30))
    write_plates(tmp_path / "line" / "bad", range(3), stain=STAIN)
    words = ["--task-dir", tmp_path / "line", "--store", tmp_path / "store", "--trunk", trunk, "--size", 48]
    said = CliRunner().invoke(app, ["learn", "--head", "gaussian", *map(str, words)]).output
    assert "learn with --good good" in said and "Accuracy  not known" in said
    assert [line.split()[0] for line in said.splitlines() if "% (" in line] == ["Unknown"]


def test_it_joins_a_store_and_moves_no_old_answer(store, plates, tasks, learn):
    before = answers(store, tasks["lamps"], "lamps")
    learn(plates, store, size=128)
    assert answers(store, tasks["lamps"], "lamps") == before
    assert edge_secl.evaluate(plates, store, route=True)["routing_accuracy"] == 1
