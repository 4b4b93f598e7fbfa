"""`rename --join`, `forget --class`, and `merge` of one task's copies."""

import shutil

import numpy as np
import pytest
from support import answers, photos, snapshot
from typer.testing import CliRunner

import edge_secl
from edge_secl import InputError, Predictor, Teacher
from edge_secl.cli import app
from edge_secl.kinds.classes.parameters import class_ids_of
from edge_secl.store import Store


def cli(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def counts(store, name="lamps"):
    task = Store(store).contents().task(name)
    return dict(
        zip(task.classes, np.bincount(class_ids_of(task), np.asarray(task.gaussian.counts)).tolist(), strict=True)
    )


def test_a_joined_class_has_the_probability_of_both_and_goes_on_learning(store, tasks):
    before = answers(store, tasks["lamps"], "lamps")
    with pytest.raises(InputError, match="--join"):
        edge_secl.rename("amber", "red", store)
    cli("rename", "amber", "red", "--task", "lamps", "--join", "--store", store)
    for old, now in zip(before, answers(store / "model.onnx", tasks["lamps"], "lamps"), strict=True):
        assert now == pytest.approx({"green": old["green"], "red": old["amber"] + old["red"]}, abs=1e-5)
    assert list(edge_secl.status(store)["tasks"][0]["validation"]["confusion"]) == ["red", "green"]

    assert Teacher(store).teach(tasks["lamps"] / "test" / "amber", "lamps", "red").right == 8
    assert np.asarray(Store(store).contents().task("lamps").gaussian.counts).tolist() == [32, 24, 24]
    for old, new in (("red", "red"), ("red", "blue"), ("lamps", "fasteners")):
        with pytest.raises(InputError):
            edge_secl.rename(old, new, store, join=True)


def test_a_forgotten_class_leaves_every_version_and_the_rest_keep_their_odds(store, tasks):
    Teacher(store).teach(photos(tasks["lamps"])[0], "lamps", "amber")
    edge_secl.approve("folded", store)
    secrets = [np.asarray(v.contents.task("lamps").gaussian.means)[0].tobytes() for v in Store(store).versions()]
    before = answers(store, tasks["lamps"], "lamps")
    cli("forget", "lamps", "--class", "amber", "--store", store)
    for old, now in zip(before, answers(store, tasks["lamps"], "lamps"), strict=True):
        assert list(now) == ["green", "red"]
        assert now["red"] == pytest.approx(old["red"] / (old["red"] + old["green"]), abs=1e-3)
    left = b"".join(snapshot(store).values())
    assert not any(secret in left for secret in (*secrets, b"amber"))
    edge_secl.rollback(1, store)
    assert Predictor(store).tasks == {"lamps": ["green", "red"]}

    edge_secl.forget("lamps", store, label="green")
    for label, message in (("red", "only class"), ("green", "no class 'green'")):
        with pytest.raises(InputError, match=message):
            edge_secl.forget("lamps", store, label=label)
    assert Teacher(store).teach(tasks["lamps"] / "test" / "green", "lamps", "green", new=True).right == 8


def test_a_class_that_was_renamed_or_undone_is_forgotten_too(store, tasks):
    for name in ("gears", "plates"):
        Teacher(store).teach(photos(tasks[name])[0], "lamps", name, new=True)
    edge_secl.rollback(store=store)
    edge_secl.rename("gears", "cogs", store)
    with pytest.raises(InputError, match="no class 'gears'"):
        edge_secl.forget("lamps", store, label="gears")
    for label in ("plates", "cogs"):
        edge_secl.forget("lamps", store, label=label)
    assert {v.contents.task("lamps").classes for v in Store(store).versions()} == {("amber", "green", "red")}


def test_copies_merge_with_no_lesson_lost_or_counted_twice(store, tasks, tmp_path):
    Teacher(store).teach(tasks["lamps"] / "test" / "red", "lamps", "red")  # both copies will hold this
    other, odd = shutil.copytree(store, tmp_path / "other"), photos(tasks["gears"])[0]
    plates = photos(tasks["plates"])
    Teacher(store).teach(odd, "lamps", "green")
    Teacher(store).teach(plates[:2], "lamps", "plate", new=True)
    teacher = Teacher(other)
    for photo in plates[2:14]:  # more than the versions that are kept
        teacher.teach(photo, "lamps", "plate", new=True)
    teacher.teach(photos(tasks["fasteners"])[0], "lamps", "bolt", new=True)

    untouched = snapshot(other)
    assert "images gained: 13" in cli("merge", other, "--task", "lamps", "--store", store).stdout
    assert counts(store) == {"amber": 24, "green": 25, "red": 32, "plate": 14, "bolt": 1}
    predictor = Predictor(store)
    found = [predictor.predict(x, "lamps").label for x in (odd, plates[-1], photos(tasks["fasteners"])[0])]
    assert found == ["green", "plate", "bolt"] and snapshot(other) == untouched

    merged = snapshot(store)
    assert not edge_secl.merge(other, "lamps", store)["changed"] and snapshot(store) == merged
    assert edge_secl.merge(store, "lamps", other)["images"] == 3
    assert answers(other, tasks["lamps"], "lamps") == answers(store, tasks["lamps"], "lamps")


def test_a_merge_keeps_our_names_and_does_not_bring_back_a_forgotten_class(store, tasks, tmp_path):
    other = shutil.copytree(store, tmp_path / "other")
    edge_secl.learn(tasks["lamps"], other, extend=True)
    edge_secl.rename("red", "stop", store)
    edge_secl.forget("lamps", store, label="amber")
    edge_secl.merge(other, "lamps", store)
    assert counts(store) == {"green": 48, "stop": 48}


def test_tasks_that_were_learned_separately_do_not_merge(store, tasks, learn, tmp_path):
    learn(tasks["plates"], tmp_path / "other", name="lamps", head="gaussian")
    before = snapshot(store)
    with pytest.raises(InputError, match=r"learned separately.*--name"):
        edge_secl.merge(tmp_path / "other", "lamps", store)
    assert snapshot(store) == before
