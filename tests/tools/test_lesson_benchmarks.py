"""The benchmarks of lessons, on synthetic parts."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

import edge_secl
from edge_secl.data.images import synthetic
from tools.benchmarks import teaching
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
    together, singly = room.teach_each(room.half, images[:, None]), room.teach_singly(room.half, images)
    assert np.array_equal(room.logits(together, room.test), room.logits(singly, room.test))
    assert not np.allclose(room.logits(together, room.test), room.logits(room.half, room.test))


def test_the_benchmark_of_undoing_sees_wrong_lessons_and_then_no_trace_of_them(room):
    row = teaching.undoing(room, [])
    assert row["probabilities before undo"] > 0.1 and row["probabilities after"] < 1e-4


def test_ten_devices_with_open_lessons_merge_into_what_one_store_would_be(room):
    row = teaching.merging_singly(room, [])
    assert row["open"] == row["one store"] and row["kept: open"] == row["kept: one store"]


def test_kills_among_the_changes_of_lessons_lose_nothing(tmp_path):
    options = ["--lessons", "--kills", "8", "--out", tmp_path / "kills.json"]
    subprocess.run([sys.executable, "-m", "tools.benchmarks.kills", *options], cwd=ROOT, check=True, timeout=600)
    outcomes = json.loads((tmp_path / "kills.json").read_text())["by_change"]
    assert [sum(counts.values()) for counts in outcomes.values()] == [1] * 8
