"""The benchmarks of lessons, on synthetic parts."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from parts import write_mvtec
from support import ROOT

import edge_secl
from edge_secl.data.images import synthetic
from edge_secl.store import Store
from tools.benchmarks import taps, teaching, undoing
from tools.benchmarks.classroom import Classroom


@pytest.fixture(scope="module")
def room(trunk, tmp_path_factory):
    """The benchmarks learn with the defaults, which would need a download."""
    work = tmp_path_factory.mktemp("work")
    folder = synthetic.write_task(tmp_path_factory.mktemp("stream") / "fasteners", "fasteners", 14, 12)
    learn = edge_secl.learn
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(edge_secl, "learn", lambda *x, name: learn(*x, name=name, trunk=trunk, size=32, head="gaussian"))
        return Classroom(folder, work)


def test_lessons_given_together_come_to_the_same_as_one_by_one(room):
    images = room.later[:9]
    together, singly = room.teach_each(room.task, images[:, None]), room.teach_singly(room.task, images)
    assert np.array_equal(room.logits(together, room.test), room.logits(singly, room.test))
    assert not np.allclose(room.logits(together, room.test), room.logits(room.task, room.test))


def test_a_lesson_from_kept_features_answers_as_a_real_one_does(room, tmp_path):
    store, image = shutil.copytree(room.store.path, tmp_path / "store"), room.later[:1]
    edge_secl.Teacher(store).teach(room.samples[image[0]].source, room.name, room.samples[image[0]].label)
    real, kept = Store(store).contents().task(room.name), room.teach(room.task, image)
    np.testing.assert_allclose(room.logits(kept, room.test), room.logits(real, room.test), atol=1e-3)


def test_the_benchmark_of_undoing_sees_wrong_lessons_and_then_no_trace_of_them(room):
    test = [(Path(room.samples[i].source), room.samples[i].label) for i in room.test[:9]]
    row = undoing.benchmark(taps.Subject(room.name, room.store.path, test), [], room.store.path)
    assert row["before undo"]["probabilities"] > 0.1 and row["after undo"]["probabilities"] < 1e-4


def test_ten_devices_with_open_lessons_merge_into_what_one_store_would_be(room):
    row = teaching.merging_singly(room, [])
    assert row["open"] == row["one store"] and row["kept: open"] == row["kept: one store"]


def test_kills_among_the_changes_of_lessons_lose_nothing(tmp_path):
    options = ["--lessons", "--kills", "8", "--out", tmp_path / "kills.json"]
    subprocess.run([sys.executable, "-m", "tools.benchmarks.kills", *options], cwd=ROOT, check=True, timeout=600)
    outcomes = json.loads((tmp_path / "kills.json").read_text())["by_change"]
    assert [sum(counts.values()) for counts in outcomes.values()] == [1] * 8


def test_the_benchmarks_of_defect_tasks_refuse_wrong_taps_and_undo_forced_ones(learn, tmp_path):
    plates = write_mvtec(tmp_path / "plates")
    learn(taps.labelled(plates / "train"), tmp_path / "work" / "plates", name="plates", kind="defect", size=128)
    subject = taps.of_defects(plates, tmp_path / "work")
    row = taps.benchmark(subject, 6)
    assert row["taps"] == {"as good": 3, "as defect": 3} and sum(row["refused"].values()) > 0
    assert row["greatest rise"] <= 2
    row = undoing.benchmark(replace(subject, test=subject.test[:8]), [], subject.store)
    assert row["before undo"]["verdicts"] > 0 and not any(row["after undo"].values())
