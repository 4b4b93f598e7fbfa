"""The meter in every phase: a plan that is wrong ends in a step down, or in exit 3 with the store as it was."""

import json
import os
import resource
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support import cli, photos, snapshot

import edge_secl
from edge_secl import BudgetError
from edge_secl.data.splits import scan
from edge_secl.device import memory
from edge_secl.device.memory import MIB
from edge_secl.features import in_onnxruntime
from edge_secl.kinds.classes import heads
from edge_secl.learning import extraction, lessons
from edge_secl.store import manifest
from tools.benchmarks import budget
from tools.benchmarks.budget_inputs import Inputs


@pytest.fixture
def use(monkeypatch):
    """Sets the MiB that the meter sees, whatever the tests themselves hold. The budget here is 2000."""
    used = [100 * MIB]
    monkeypatch.setattr(memory, "resident", lambda: used[0])
    monkeypatch.setattr(memory, "_high_water", lambda: used[0])

    def during(owner, name, mib, once=False):
        real, calls = getattr(owner, name), []

        def swollen(*args, **options):
            calls.append(name)
            used[0] = (100 if once and len(calls) > 1 else mib) * MIB
            return real(*args, **options)

        monkeypatch.setattr(owner, name, swollen)

    return during


@pytest.mark.parametrize(
    ("owner", "name"), [(scan, "load_picture"), (in_onnxruntime, "Session"), (heads, "tried"), (manifest, "dumps")]
)
def test_a_peak_above_the_budget_in_any_phase_changes_nothing(store, tasks, learn, use, owner, name):
    before = snapshot(store)
    use(owner, name, 2001)
    with pytest.raises(BudgetError, match=r"2001 MiB were in use.*--memory-budget 2505MiB"):
        learn(tasks["gears"], store, head="gaussian", memory_budget="2000MiB")
    assert snapshot(store) == before


def test_the_default_budget_is_held_like_one_that_is_given(store, tasks, learn, use, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 2000 * MIB)
    before = snapshot(store)
    use(in_onnxruntime, "layer_graph", 1501, once=True)
    with pytest.raises(BudgetError, match="1501 MiB were in use, and the budget is 1500"):
        learn(tasks["gears"], store, head="gaussian")
    assert snapshot(store) == before


def test_a_lesson_has_a_default_budget(store, tasks, use, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 2000 * MIB)
    use(lessons, "give", 1501)
    with pytest.raises(BudgetError, match="the budget is 1500"):
        edge_secl.Teacher(store).teach(photos(tasks["lamps"])[0], "lamps", "red")


def test_a_lesson_stops_at_a_picture_that_does_not_fit(store, tasks, use, tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "large.png")
    before, unseen = snapshot(store), iter([photos(tasks["lamps"])[0], tmp_path / "large.png"])
    with pytest.raises(BudgetError, match=r"scale down .*large\.png"):
        edge_secl.Teacher(store, memory_budget="220MiB").teach(unseen, "lamps", "red")
    assert snapshot(store) == before


def test_review_is_held_to_its_budget(store, tasks, use):
    use(extraction, "frozen_in_onnxruntime", 2001)
    with pytest.raises(BudgetError, match="the budget is"):
        edge_secl.review(tasks["lamps"], store, memory_budget="2000MiB")


def test_a_lesson_is_held_to_the_budget_too(store, tasks, use):
    before = snapshot(store)
    use(lessons, "give", 2001)
    with pytest.raises(BudgetError, match="were in use"):
        edge_secl.Teacher(store, memory_budget="2000MiB").teach(photos(tasks["lamps"])[0], "lamps", "red")
    assert snapshot(store) == before


def test_near_the_budget_the_frozen_pass_steps_down(store, tasks, learn, use):
    use(in_onnxruntime, "layer_graph", 1995, once=True)
    result = learn(tasks["gears"], store, head="gaussian", memory_budget="2000MiB")
    assert any("ran short in the phase `extract`" in warning for warning in result.warnings)
    assert result.peak_mib == 1995


def test_a_spike_between_two_samples_is_seen():
    with memory.Meter() as meter:
        size = memory._high_water() - memory.resident() + 30 * MIB
        meter._stopped.set()
        before = memory._high_water()
        np.ones(size, np.uint8)
    assert meter.peak_mib >= before / MIB + 25


def test_where_torch_does_not_fit_in_the_address_space_the_gaussian_head_answers(store, tasks):
    def limit():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # each thread takes address space
        os.environ["MALLOC_ARENA_MAX"] = "1"
        resource.setrlimit(resource.RLIMIT_AS, (450 * MIB, 450 * MIB))

    done = cli("learn", "--task-dir", tasks["gears"], "--store", store, "--json", "--device", "cpu", preexec_fn=limit)
    result = json.loads(done.stdout)
    assert result["head"] == "gaussian" and any("ran short" in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    "case",
    [
        budget.Case(classes=1000, images=2, options=("--size", "32")),
        budget.Case(large="6000x4000.png", short_of_disk=True, options=("--size", "32")),
        budget.Case(images=2, options=("--size", "1024")),
        budget.Case(options=("--method", "sparsegrow", "--trunk", "cnn-small", "--epochs", "1")),
    ],
    ids=["classes", "disk", "size", "sparsegrow"],
)
def test_the_budget_that_is_named_works_and_is_kept(case, trunk, tmp_path):
    options = case.options if "--trunk" in case.options else (*case.options, "--trunk", str(trunk))
    outcome = budget.run(replace(case, options=options), Inputs(tmp_path), tmp_path / "store")
    assert outcome["kept"], outcome
