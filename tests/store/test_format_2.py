"""`fixtures/store-2` has three views: `lamps`, taught and tuned; `gears`, with a region and a variation; `plates`, a
defect task. Once format 2 is released, the fixture is never regenerated.
"""

import json
import shutil

import pytest
from support import ROOT, snapshot

import edge_secl

STORE, PICTURES = ROOT / "tests" / "fixtures" / "store-2", ROOT / "tests" / "fixtures" / "store-2-answers"


def test_a_store_of_format_2_opens_whole_takes_a_lesson_and_answers_as_it_did(tmp_path):
    store = shutil.copytree(STORE, tmp_path / "released")
    before, found = snapshot(store), edge_secl.status(store)
    assert not found["damaged"] and len(found["views"]) == 3 and snapshot(store) == before
    files = {task["name"]: STORE / task["file"] for task in found["tasks"]}
    edge_secl.Teacher(store).teach(PICTURES / "gears-six-teeth.png", "gears", "twelve-teeth")
    edge_secl.rollback(store=store)
    for name, then in json.loads((PICTURES / "answers.json").read_text()).items():
        for model in (store, files[then["task"]]):
            now = edge_secl.Predictor(model).predict(PICTURES / name, then["task"])
            assert all(getattr(now, key) == then[key] for key in ("label", "unknown", "verdict", "model"))
            assert now.novelty == pytest.approx(then["novelty"], rel=1e-2)
            assert now.probabilities == pytest.approx(then["probabilities"], abs=1e-3)


@pytest.mark.parametrize(
    ("picture", "task", "label"),
    [("lamps-blue.png", "lamps", "blue"), ("plates-cracked.png", "plates", "defect")],
)
def test_its_tuned_task_and_its_defect_task_take_a_correction(tmp_path, picture, task, label):
    store = shutil.copytree(STORE, tmp_path / "released")
    assert edge_secl.Predictor(store).predict(PICTURES / picture, task).label != label
    edge_secl.Teacher(store).teach(PICTURES / picture, task, label, force=True)
    assert edge_secl.Predictor(store).predict(PICTURES / picture, task).label == label
