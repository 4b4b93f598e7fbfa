"""`fixtures/store-3` has a task of each kind, and each has an open lesson.

`lamps` sorts in int8, and has a pass mark. `gears` sorts in fp32. `plates` finds defects. `trays` finds objects, and
expects a count. The version `approved` is from before the open lessons. `fixtures/sparsegrow-3` has two data sets, each
with its own statistics. Once format 3 is released, the fixtures are never regenerated.
"""

import json
import shutil
from datetime import timedelta

import pytest
from support import ROOT, snapshot

import edge_secl
from edge_secl.store import retention

STORE, PICTURES = ROOT / "tests" / "fixtures" / "store-3", ROOT / "tests" / "fixtures" / "store-3-answers"
THEN = json.loads((PICTURES / "answers.json").read_text())


@pytest.fixture(autouse=True)
def lessons_stay_open(monkeypatch):
    """The fixture's lessons are as old as the release."""
    monkeypatch.setattr(retention, "OPEN_FOR", timedelta(days=36_500))


def assert_answers(model, answers, pictures=PICTURES):
    predictor = edge_secl.Predictor(model)
    for name, then in answers.items():
        now = predictor.predict(pictures / name, then["task"])
        assert {key: getattr(now, key) for key in then["exact"]} == then["exact"]
        for key, value in then["near"].items():
            assert getattr(now, key) == pytest.approx(value, rel=2e-2, abs=2e-3)


def test_a_store_of_format_3_opens_whole_and_answers_as_it_did(tmp_path):
    store = shutil.copytree(STORE, tmp_path / "released")
    before, found = snapshot(store), edge_secl.status(store)
    assert not found["damaged"] and len(found["tasks"]) == 4 and snapshot(store) == before
    assert_answers(store, THEN["taught"])
    for task in found["tasks"]:
        its_own = {name: then for name, then in THEN["taught"].items() if then["task"] == task["name"]}
        assert_answers(STORE / task["file"], its_own)


def test_its_open_lessons_can_be_undone(tmp_path):
    store = shutil.copytree(STORE, tmp_path / "released")
    edge_secl.undo(["lamps-lesson", "gears-lesson", "plates-lesson", "trays-lesson"], store)
    assert_answers(store, THEN["approved"])


def test_it_takes_a_lesson_and_returns_to_its_approved_version(tmp_path):
    store = shutil.copytree(STORE, tmp_path / "released")
    edge_secl.Teacher(store).teach(PICTURES / "gears.png", "gears", "worn", new=True, force=True)
    assert edge_secl.Predictor(store).predict(PICTURES / "gears.png", "gears").label == "worn"
    edge_secl.rollback("approved", store)
    assert_answers(store, THEN["approved"])


def test_it_answers_as_it_did_once_its_lessons_are_old_enough_to_be_folded_in(tmp_path, monkeypatch):
    store = shutil.copytree(STORE, tmp_path / "released")
    monkeypatch.setattr(retention, "OPEN_FOR", timedelta(0))
    edge_secl.status(store)  # any command folds them in
    with pytest.raises(edge_secl.InputError, match="folded"):
        edge_secl.undo(["gears-lesson"], store)
    assert_answers(store, THEN["taught"])


def test_a_sparsegrow_store_keeps_its_statistics_when_it_is_written_again(tmp_path):
    released = shutil.copytree(ROOT / "tests" / "fixtures" / "sparsegrow-3", tmp_path / "released")
    edge_secl.approve("checked", released / "store")
    (released / "store" / "model.onnx").unlink()
    edge_secl.status(released / "store")  # writes the file again
    for model in (released / "store", released / "store" / "model.onnx"):
        assert_answers(model, json.loads((released / "answers.json").read_text()), released)
