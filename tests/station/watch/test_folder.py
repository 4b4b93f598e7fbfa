"""A watched folder: every file is answered once and in order, and what is lost is counted."""

import csv
import json
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import pytest
from filming import encoded, lamp
from support import ROOT

import edge_secl
from edge_secl.station.camera import Camera
from edge_secl.station.sources import folder
from tools.servers import wait_until

RED, GREEN = encoded(lamp("red")), encoded(lamp("green"))


@pytest.fixture
def drop(tmp_path):
    (tmp_path / "drop").mkdir()
    return tmp_path / "drop"


def put(drop, *names, data=RED):
    for name in names:
        (drop / name).write_bytes(data)


def names(answers, count):
    return [Path(answer.path).name for answer in islice(answers, count)]


def test_a_burst_is_answered_in_order_and_every_failed_file_is_kept(drop, tasks, learn, tmp_path, caplog):
    learn(tasks["lamps"] / "train" / "green", store := tmp_path / "store", kind="defect")
    burst = [f"{i}.jpg" for i in range(45)]
    with edge_secl.watch(drop, store, keep=tmp_path / "kept") as answers:
        put(drop, *burst, "upload.jpg.part")
        found = list(islice(answers, 45))
    assert [(Path(a.path).name, a.verdict, a.skipped) for a in found] == [(name, "fail", 0) for name in burst]
    assert "backlog of 45 files" in caplog.text
    assert len(list(tmp_path.glob("kept/*/*/*.jpg"))) == 45
    assert len(list(drop.iterdir())) == 46


@pytest.mark.parametrize("data", [RED[:900], b"", b"words"], ids=["cut", "empty", "words"])
def test_a_file_that_cannot_be_judged_fails_in_its_turn_on_every_output(drop, learned, tmp_path, monkeypatch, data):
    monkeypatch.setattr(folder, "PATIENCE_SECONDS", 0.3)
    settings = {"tasks": "lamps", "csv": tmp_path / "a.csv", "keep": tmp_path / "kept"}
    with edge_secl.watch(drop, learned, regions={"a": (0, 0, 160, 160)}, **settings) as answers:
        put(drop, "0.jpg", data=data)
        put(drop, "1.jpg")
        bad, good = islice(answers, 2)
    assert (bad.task, bad.verdict, bad.as_json()["error"]) == ("lamps", "fail", bad.error) and bad.error
    assert (good.label, good.error) == ("red", None)
    rows = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    assert [(row["verdict"], row["error"]) for row in rows] == [("fail", bad.error), ("", "")]
    assert [path.read_bytes() for path in tmp_path.glob("kept/lamps/failed/*")] == [data]


@pytest.mark.parametrize(("kind", "reserved"), [("JPEG", False), ("JPEG", True), ("BMP", True), ("TIFF", True)])
def test_a_file_is_given_once_and_whole_however_it_is_written(drop, kind, reserved):
    whole = encoded(lamp("red"), kind)
    with Camera(drop) as camera:
        put(drop, f"a.{kind}", data=whole[: len(whole) // 2].ljust(len(whole) if reserved else 0, b"\0"))
        assert camera.after(-1, 0.4) is None
        with (drop / f"a.{kind}").open("r+b") as file:
            file.write(whole)
        frame = camera.after(-1, 30)
        assert (frame.number, frame.image, camera.source.lost()) == (0, whole, 0)
        assert camera.after(0, 0.3) is None


def test_a_picture_that_ends_in_black_is_answered_after_the_wait(drop, learned, monkeypatch):
    monkeypatch.setattr(folder, "PATIENCE_SECONDS", 0.2)
    (picture := lamp("red")).paste(0, (0, 0, 160, 4))
    with edge_secl.watch(drop, learned, tasks="lamps") as answers:
        picture.save(drop / "a.bmp")
        assert next(answers).label == "red"


def test_a_restart_answers_what_came_meanwhile_and_nothing_twice(drop, learned):
    put(drop, "earlier.jpg")
    with edge_secl.watch(drop, learned) as answers:
        put(drop, "1.jpg", "2.jpg", "3.jpg")
        assert names(answers, 1) == ["1.jpg"]
        with pytest.raises(edge_secl.InputError, match="--device-name"):
            next(edge_secl.watch(drop, learned))
    with Camera(drop) as shown:  # as under `serve`
        (drop / "today").mkdir()
        put(drop, "today/4.jpg")
        assert shown.after(-1, 30).path == f"{drop}/today/4.jpg"
    (drop / "1.jpg").chmod(0o600)
    restarted = time.time()
    with edge_secl.watch(drop, learned) as answers:
        found = list(islice(answers, 3))
    assert [Path(answer.path).name for answer in found] == ["2.jpg", "3.jpg", "4.jpg"]
    assert all(answer.time < restarted for answer in found)


def test_the_position_survives_a_kill(drop, learned):
    command = [sys.executable, "-m", "edge_secl", "watch", drop, "--store", learned, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd=ROOT) as process:
        try:
            assert any(b"Watching" in line for line in process.stdout)
            put(drop, "1.jpg", "2.jpg", "3.jpg")
            assert json.loads(process.stdout.readline())["path"] == f"{drop}/1.jpg"
            process.stdout.readline(), process.stdout.readline()
        finally:
            process.kill()
    put(drop, "4.jpg")
    with edge_secl.watch(drop, learned) as answers:
        # The kill may fall between the last line and the note of it.
        assert names(answers, 1) == ["4.jpg"] or names(answers, 1) == ["4.jpg"]


def test_files_overwritten_or_removed_while_they_wait_are_counted(drop, learned, caplog):
    with edge_secl.watch(drop, learned, tasks="lamps") as answers:
        put(drop, "1.jpg", "2.jpg", "3.jpg", "4.jpg")
        next(answers)
        (drop / "3.jpg").unlink()
        (drop / "4.jpg").rename(drop / "5.jpg")
        put(drop, "2.jpg", data=GREEN)
        wait_until(lambda: "2.jpg was overwritten" in caplog.text and "3.jpg was removed" in caplog.text)
        found = [(Path(answer.path).name, answer.label, answer.skipped) for answer in islice(answers, 2)]
    assert found == [("5.jpg", "red", 2), ("2.jpg", "green", 2)]


def test_a_share_that_goes_away_or_looks_empty_is_not_answered_again(drop, tmp_path):
    put(drop, "old.jpg")
    with Camera(drop) as camera:
        wait_until(lambda: camera.alive)
        drop.rename(tmp_path / "away")
        wait_until(lambda: not camera.alive)
        drop.mkdir()
        wait_until(lambda: camera.alive)
        (tmp_path / "away").rename(drop)
        put(drop, "new.jpg")
        frame = camera.after(-1, 30)
        assert (frame.number, frame.path) == (0, str(drop / "new.jpg"))


def test_a_state_directory_that_cannot_be_written_is_refused(drop, learned, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(ROOT / "README.md"))
    with pytest.raises(edge_secl.InputError, match="XDG_STATE_HOME"):
        next(edge_secl.watch(drop, learned))
