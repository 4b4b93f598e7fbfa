"""A plate that release 0.2 failed with `fixtures/store-2`. That release wrote the answer: never regenerate it."""

import json
import shutil

import pytest
from support import ROOT

import edge_secl

STORE, PICTURES = ROOT / "tests" / "fixtures" / "store-2", ROOT / "tests" / "fixtures" / "store-2-answers"


def test_a_stained_plate_fails_with_the_score_and_boxes_that_it_had(tmp_path):
    ((picture, then),) = json.loads((PICTURES / "failing.json").read_text()).items()
    store = shutil.copytree(STORE, tmp_path / "released")
    (file,) = (task["file"] for task in edge_secl.status(store)["tasks"] if task["name"] == "plates")
    edge_secl.rename("gears", "cogs", store)  # writes the store in today's format
    for model in (STORE, STORE / file, store, store / file):
        now = edge_secl.Predictor(model).predict(PICTURES / picture, "plates")
        assert (now.verdict, now.label, now.unknown, now.model) == ("fail", "defect", False, then["model"])
        assert now.score == pytest.approx(then["score"], rel=1e-3)
        assert now.novelty == pytest.approx(then["novelty"], rel=1e-2)
        assert now.probabilities == pytest.approx(then["probabilities"], abs=1e-3)
        assert now.boxes == [pytest.approx(box, rel=1e-3) for box in then["boxes"]]
