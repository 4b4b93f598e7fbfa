"""Why an answer fails, and what `eval` says of verdicts."""

import json
import os
import re
import shutil
import time
from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import numpy as np
import pytest
from filming import film, lamp
from served import served
from support import ROOT, photos
from typer.testing import CliRunner

import edge_secl
from edge_secl import Predictor
from edge_secl.cli import app
from edge_secl.model.pass_mark import PassMark
from edge_secl.station.answers import unjudged
from edge_secl.store import Store
from edge_secl.store.versions import Verb


def said(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def greens(tasks):
    return sorted((tasks["lamps"] / "test" / "green").iterdir())


def mark(store, value, threshold=100.0):
    """Green lamps pass."""
    target = Store(store)
    with target.writing():
        marked = replace(target.contents().task("lamps"), pass_mark=PassMark((1,), value), threshold=threshold)
        target.commit(target.contents().with_task(marked), Verb.THRESHOLD, "lamps")


def half_of_green(store, tasks):
    """The threshold at which half of the green lamps are unknown."""
    return float(np.median([Predictor(store).predict(path, "lamps").novelty for path in greens(tasks)]))


@pytest.mark.parametrize(
    ("value", "threshold", "colour", "reason", "words"),
    [
        (0, 100, "green", None, "PASS, green"),
        (0, 100, "red", "bad_class", "of a bad class"),
        (-1e6, 100, "green", "pass_mark", "short of the pass mark"),
        (0, 1e-6, "red", "unknown", "unlike the task"),
    ],
)
def test_a_failing_answer_says_why(value, threshold, colour, reason, words, store, tasks):
    mark(store, value, threshold)
    photo = min((tasks["lamps"] / "test" / colour).iterdir())
    for source in (store, store / "model.onnx"):
        assert Predictor(source).predict(photo, "lamps").reason == reason
    assert Predictor(store).predict(photo, "fasteners").reason is None
    assert words in said("predict", photo, "--task", "lamps", "--store", store)


def test_the_service_and_watch_give_the_reason_and_so_does_what_cannot_be_judged(store, tasks, tmp_path):
    mark(store, 0)
    red = min((tasks["lamps"] / "test" / "red").iterdir())
    with served(store) as (client, _):
        assert client.post("/predict?task=lamps", content=red.read_bytes()).json()["reason"] == "bad_class"
    clip = film(tmp_path / "lamp.mp4", [lamp("red")])
    assert {answer.reason for answer in edge_secl.watch(clip, store, tasks="lamps")} == {"bad_class"}
    assert re.search(r"FAIL, red \(.*, of a bad class\)", said("watch", clip, "--task", "lamps", "--store", store))
    assert unjudged("lamps", 1).reason == "error"
    (tmp_path / "2.jpg").write_bytes(b"no picture")
    assert json.loads(said("predict", tmp_path / "2.jpg", "--store", store, "--json"))["reason"] == "error"


def test_a_released_store_and_its_files_give_reasons(tmp_path):
    store = shutil.copytree(ROOT / "tests" / "fixtures" / "store-2", tmp_path / "store")
    pictures = [x for x in (ROOT / "tests" / "fixtures" / "store-2-answers").rglob("*") if x.suffix in (".png", ".jpg")]
    found = []
    for source in (*store.glob("*.onnx"), store):
        predictor = Predictor(source)
        found += [predictor.predict(picture, task) for task in predictor.tasks for picture in pictures]
    assert all((answer.verdict == "fail") == (answer.reason is not None) for answer in found)
    assert {"unknown", "surface_flaw"} <= {answer.reason for answer in found}


def test_eval_counts_the_verdicts_and_says_them_before_the_accuracy(store, tasks):
    mark(store, 0, half_of_green(store, tasks))
    result, predictor = edge_secl.evaluate(tasks["lamps"], store), Predictor(store, threads=1)
    bad = [predictor.predict(path, "lamps").reason for path in photos(tasks["lamps"]) if path.parent.name != "green"]
    assert (result["caught"], result["caught_reasons"], result["bad_images"]) == (1, Counter(bad), 16)
    assert (result["rejected"], result["rejected_reasons"], result["good_images"]) == (0.5, {"unknown": 4}, 8)
    assert result["rejected_interval"] == pytest.approx([0.157, 0.843], abs=1e-3)
    lines = said("eval", "--task-dir", tasks["lamps"], "--store", store).splitlines()
    assert [line.split()[0] for line in lines[1:5]] == ["Caught", "Rejected", "Unknown", "Accuracy"]
    assert "50.0% (15.7% to 84.3%): 4 of 8 good parts; 4 unlike the task" in lines[2]


def test_without_a_verdict_eval_begins_with_the_unknown_pictures(store, tasks):
    edge_secl.set_threshold("lamps", 1e-6, store)
    result = edge_secl.evaluate(tasks["lamps"], store)
    assert (result["caught"], result["rejected"], result["unknown_images"]) == (None, None, 24)
    assert "24 of 24 images are unlike" in said("eval", "--task-dir", tasks["lamps"], "--store", store).splitlines()[1]


def flattery(folder, source):
    return [x for x in edge_secl.evaluate(folder, source, name="lamps")["warnings"] if "too good" in x]


def test_only_pictures_older_than_the_task_may_flatter_it(store, tasks, tmp_path):
    folder = shutil.copytree(tasks["lamps"] / "test", tmp_path / "plain")
    pictures, later = sorted(folder.glob("*/*")), time.time() + 60
    for source in (store, store / "model.onnx"):
        assert "24 of the 24 images" in flattery(folder, source)[0]
    for path in pictures[1:]:
        os.utime(path, (later, later))
    assert "1 of the 24 images is" in flattery(folder, store)[0]
    os.utime(pictures[0], (later, later))
    assert flattery(folder, store) == flattery(folder, store / "model.onnx") == []


def test_a_pass_mark_makes_no_picture_older_than_the_task_but_a_lesson_does(learned, tasks, tmp_path, monkeypatch):
    store, yesterday = tmp_path / "store", datetime.now(timezone.utc) - timedelta(days=1)
    with monkeypatch.context() as patch:
        patch.setattr("edge_secl.store.store.datetime", SimpleNamespace(now=lambda _: yesterday))
        edge_secl.merge(learned, "lamps", store)
    folder = shutil.copytree(tasks["lamps"] / "test", tmp_path / "plain")
    mark(store, 0)
    assert flattery(folder, store) == []
    edge_secl.Teacher(store).teach(greens(tasks)[0], "lamps", "green")
    assert "24 of the 24 images" in flattery(folder, store)[0]
    assert flattery(tasks["lamps"], store) == [
        "1 of the 24 images is named in the task's lessons, so these figures are too good."
    ]
