"""A stored task is scored by what the store holds, whatever the code's constants have become."""

import shutil
from dataclasses import fields, replace

import pytest
from parts import write_mvtec
from support import ROOT, photos

import edge_secl
from edge_secl.kinds import gaussian
from edge_secl.kinds.defect import evidence, fitting, parameters
from edge_secl.kinds.identity import model_hash
from edge_secl.store import Store


def changed(value):
    return tuple(2 * x for x in value) if isinstance(value, tuple) else value + 2


@pytest.fixture(scope="module")
def plates(tmp_path_factory, learn):
    folder = write_mvtec(tmp_path_factory.mktemp("rules") / "plates", good=8)
    learn(folder, folder.with_name("store"))
    return folder


def test_other_constants_move_no_stored_answer(plates, learned, tasks, tmp_path, monkeypatch):
    released = shutil.copytree(ROOT / "tests" / "fixtures" / "store-2", tmp_path / "released")
    plate = next((plates / "test" / "left").iterdir())
    asked = [(plates.with_name("store"), plate, "plates"), (released, plate, "plates")]
    asked.append((learned, photos(tasks["lamps"])[0], "lamps"))

    def answers():
        return [edge_secl.Predictor(store).predict(picture, task, heatmap=True) for store, picture, task in asked]

    before, other = answers(), replace(parameters.SCORING, blur=(1, 1, 1), typical_odds=3, most_boxes=0)
    for module in (parameters, fitting):
        monkeypatch.setattr(module, "SCORING", other)
    monkeypatch.setattr(evidence, "DISCOUNT", dict.fromkeys(evidence.DISCOUNT, 0.1))
    for name in ("SHRINKAGE", "VARIANCE_FLOOR", "LEAST_ENERGY", "DEEP_SHARE"):
        monkeypatch.setattr(gaussian, name, 0.3)
    assert answers() == before


def test_each_stored_rule_is_in_the_hash(plates):
    model = Store(plates.with_name("store")).load()
    (task,) = model.tasks

    def variants(rules):
        return [replace(rules, **{x.name: changed(getattr(rules, x.name))}) for x in fields(rules)]

    tasks = [task.with_parameters(scoring=scoring) for scoring in variants(task.parameters.scoring)]
    tasks += [replace(task, gaussian=replace(task.gaussian, metric=x)) for x in variants(task.gaussian.metric)]
    first, *others = task.parameters.evidence
    tasks += [
        task.with_parameters(evidence=(replace(first, **{x: 0.3}), *others)) for x in ("discount", "gain", "offset")
    ]
    hashes = [model_hash(model, each) for each in (task, *tasks)]
    hashes.append(model_hash(model.with_trunk(mean=(0.5, 0.5, 0.5)), task))
    assert len(set(hashes)) == len(hashes)
