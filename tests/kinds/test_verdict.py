"""`model` and `verdict` in answers, and `pass_<slug>` in files."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from support import ROOT, photos, pixels, predict_all

import edge_secl
from edge_secl import Predictor
from edge_secl.api.exporting import export
from edge_secl.model.pass_mark import PassMark
from edge_secl.store import Store
from edge_secl.store.versions import Verb


def hashes(source):
    return {name: entry["model"] for name, entry in Predictor(source).entries.items()}


def mark(store, task, good, value):
    target = Store(store)
    with target.writing():
        marked = replace(target.contents().task(task), pass_mark=PassMark(good, value))
        target.commit(target.contents().with_task(marked), Verb.THRESHOLD, task)


def test_the_hash_is_the_same_wherever_the_task_is_and_whatever_it_is_called(store, tasks, tmp_path):
    before = hashes(store)
    assert len(set(before.values())) == 2 and hashes(store / "model.onnx") == before
    assert Predictor(store).predict(photos(tasks["lamps"])[0]).model == before["lamps"]

    edge_secl.merge(store, "fasteners", tmp_path / "other", name="parts")
    export(Store(store), "fasteners", tmp_path / "alone.onnx", False)
    edge_secl.rename("nut", "hex", store)
    edge_secl.forget("lamps", store)
    for source in (store, tmp_path / "other", tmp_path / "alone.onnx"):
        assert list(hashes(source).values()) == [before["fasteners"]]


def test_the_hash_moves_with_the_task_alone(store, tasks, learn):
    seen = [hashes(store)]
    for change in (
        lambda: edge_secl.set_threshold("lamps", 2, store),
        lambda: mark(store, "lamps", (1,), 0.0),
        lambda: mark(store, "lamps", (1,), 0.5),
        lambda: learn(tasks["plates"], store, name="lamps", extend=True),
    ):
        change()
        seen.append(hashes(store))
        assert hashes(store / "model.onnx") == seen[-1]
    assert len({found["lamps"] for found in seen}) == len(seen)
    assert len({found["fasteners"] for found in seen}) == 1
    edge_secl.rollback(2, store)
    assert hashes(store) == seen[0]


def test_a_file_of_release_0_1_has_a_hash_for_each_task():
    assert len(set(hashes(ROOT / "tests" / "fixtures" / "store-1" / "model.onnx").values())) == 2


@pytest.mark.parametrize("good", [(1,), (0, 2)])
def test_an_image_passes_when_it_is_known_and_its_odds_of_being_bad_are_under_the_mark(good, store, tasks, tmp_path):
    mark(store, "lamps", good, 0.5)
    images = np.concatenate([pixels(tasks["lamps"]), pixels(tasks["gears"])])
    answers = predict_all(Predictor(store), images, "lamps")
    share = np.array([list(answer.probabilities.values()) for answer in answers])[:, good].sum(1)
    likely, unknown = share >= 1 / (1 + np.exp(0.5)), np.array([answer.unknown for answer in answers])
    expected = likely & ~unknown
    assert expected.any() and (~likely & ~unknown).any() and unknown.any()
    assert [answer.verdict for answer in answers] == ["pass" if passed else "fail" for passed in expected]
    assert predict_all(Predictor(store), images[:1], "fasteners")[0].verdict is None

    export(Store(store), "lamps", tmp_path / "lamps.onnx", False)
    for file in (store / "model.onnx", tmp_path / "lamps.onnx"):
        (passed,) = onnxruntime.InferenceSession(file).run(["pass_lamps"], {"image": images})
        assert passed.dtype == bool and passed.tolist() == expected.tolist()
