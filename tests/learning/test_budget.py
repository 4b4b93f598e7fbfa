"""The plan, the budget as measured from outside, and the steps down when memory runs short."""

import json
import re
import shutil
import sys
from collections import namedtuple

import numpy as np
import pytest
import torch
from support import ROOT, answers, cli, snapshot
from tiny_trunks import write_dinov2

import edge_secl
from edge_secl import BudgetError, InputError
from edge_secl.device import builds, memory
from edge_secl.device.faults import is_out_of_memory
from edge_secl.learning import costs
from edge_secl.methods import worker
from edge_secl.methods.secl import quick
from edge_secl.store import Store
from tools.measure import EDGE_SECL, measure


def measured(store, folder, *options):
    run = measure([*EDGE_SECL, "learn", "--task-dir", folder, "--store", store, "--json", "--device", "cpu", *options])
    return run.peak_mib, json.loads(run.output)


@pytest.mark.parametrize(
    ("text", "size"), [("900MiB", 900 << 20), ("1.5 gib", 3 << 29), ("2g", 2 << 30), ("400MB", 400_000_000)]
)
def test_sizes_are_read_as_people_type_them(text, size):
    assert memory.parse_size(text) == size


@pytest.mark.parametrize(
    ("group", "folder", "limit", "usage"),
    [
        ("0::/a/b", "a", "memory.max", "memory.current"),
        ("4:memory:/docker/1", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
    ],
)
def test_a_containers_limit_bounds_what_is_available(group, folder, limit, usage, tmp_path):
    files = {"proc/self/cgroup": group, "sys/fs/cgroup/a/b/memory.max": "max"}
    files |= {
        f"sys/fs/cgroup/{folder}/{k}": v for k, v in ((limit, 900), (usage, 500), ("memory.stat", "inactive_file 200"))
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert memory.available(tmp_path) == 600


def test_below_the_floor_the_named_budget_works_and_is_kept(store, tasks):
    before = snapshot(store)
    said = cli("learn", "--task-dir", tasks["gears"], "--store", store, "--memory-budget", "50MiB", code=3).stderr
    assert snapshot(store) == before
    floor = int(re.search(r"--memory-budget (\d+)MiB", said)[1])
    peak, result = measured(store, tasks["gears"], "--memory-budget", f"{floor}MiB")
    assert peak <= result["plan"]["peak_mib"] <= floor and result["head"] == "gaussian"
    assert any("Keep the photos" in warning for warning in result["warnings"])


def test_the_plan_bounds_a_run_that_trains_a_block(store, tasks):
    peak, result = measured(store, tasks["gears"], "--memory-budget", "900MiB", "--epochs", "2")
    assert result["filters"]["trained"] and peak <= result["plan"]["peak_mib"] <= 900
    assert result["peak_mib"] == pytest.approx(peak, rel=0.1)


def test_the_plan_bounds_a_transformer_at_a_large_size(tasks, tmp_path):
    for folder in (tasks["gears"] / "train").iterdir():
        (few := tmp_path / "few" / folder.name).mkdir(parents=True)
        for picture in sorted(folder.iterdir())[:2]:
            shutil.copy(picture, few)
    options = "--trunk", write_dinov2(tmp_path, width=128), "--size", "784", "--memory-budget", "600MiB"
    peak, result = measured(tmp_path / "store", tmp_path / "few", *options)
    assert peak <= result["plan"]["peak_mib"]


def test_a_child_that_outgrows_a_wrong_plan_is_stopped_and_learning_goes_on(store, tasks):
    code = f"""
import edge_secl
from edge_secl.learning import costs
costs.TORCH_IMPORT.update(cpu=0, cuda=0)
result = edge_secl.learn({str(tasks["gears"])!r}, {str(store)!r}, memory_budget="220MiB", device="cpu")
assert result.head == "gaussian" and any("ran short" in warning for warning in result.warnings)
"""
    assert measure([sys.executable, "-c", code]).peak_mib <= 220


def test_a_dry_run_shows_the_plan_and_changes_nothing(store, tasks, trunk, tmp_path):
    before = snapshot(store)
    shown = cli("learn", "--task-dir", tasks["gears"], "--store", store, "--dry-run").stdout
    assert all(word in shown for word in ("six-teeth", "train a few layers", "Memory", "Time", "Disk"))
    edge_secl.learn(tasks["gears"], tmp_path / "new", trunk=trunk, dry_run=True)
    assert snapshot(store) == before and not (tmp_path / "new").exists()


def test_short_of_disk_the_block_trains_on_a_balanced_sample(store, tasks, learn, monkeypatch, in_process):
    seen, train = [], quick.train
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1))
    monkeypatch.setattr(quick, "train", lambda *args: (seen.append(args[2]), train(*args)))
    result = learn(tasks["lamps"], store, name="again", flip=True)
    assert any("balanced sample" in warning for warning in result.warnings) and "pixels" not in result.plan["cached"]
    assert sorted(seen[0].labels[seen[0].train]) == [0] * 8 + [1] * 8 + [2] * 8
    assert result.validation_accuracy == 1


@pytest.fixture
def gpu_on_cpu(monkeypatch, in_process):
    """The path that a GPU takes, with torch's CPU device standing in for it."""
    monkeypatch.setattr(builds, "gpu_device", lambda: "cpu")


def failing(monkeypatch, owner, name, errors):
    real, left = getattr(owner, name), list(errors)

    def call(*args):
        if left:
            raise left.pop(0)
        return real(*args)

    monkeypatch.setattr(owner, name, call)


def test_the_torch_path_learns_what_onnxruntime_does(gpu_on_cpu, learned, tasks, learn, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("edge_secl.learning.extraction.frozen_in_onnxruntime", None)
        learn(tasks["lamps"], tmp_path / "store", device="cuda")
    learn(tasks["fasteners"], tmp_path / "store", device="cpu")
    stores = (tmp_path / "store", learned)
    # Training in bf16 magnifies rounding, so the features are compared through their class means.
    ours, theirs = (np.asarray(Store(store).load().task("lamps").gaussian.means) for store in stores)
    assert ours == pytest.approx(theirs, abs=1e-3)
    ours, theirs = ([max(row, key=row.get) for row in answers(store, tasks["lamps"], "lamps")] for store in stores)
    assert ours == theirs
    ours, theirs = (answers(store, tasks["fasteners"], "fasteners") for store in stores)
    assert ours == theirs


def test_out_of_memory_in_every_spelling_steps_down(gpu_on_cpu, store, tasks, learn, monkeypatch):
    failing(monkeypatch, worker, "frozen_in_torch", [torch.cuda.OutOfMemoryError()])
    spellings = ("NVML_SUCCESS == r INTERNAL ASSERT FAILED", "CUBLAS_STATUS_ALLOC_FAILED")
    failing(monkeypatch, quick, "train", map(RuntimeError, spellings))
    result = learn(tasks["lamps"], store, name="again", device="cuda", batch=32)
    assert result.plan["batch"] == 8 and result.filters["trained"] == 88
    assert any("ran short" in warning for warning in result.warnings)


def test_cuda_never_falls_back_but_auto_does(gpu_on_cpu, store, tasks, learn, monkeypatch):
    before = snapshot(store)
    failing(monkeypatch, worker, "frozen_in_torch", [RuntimeError("CUDA error: out of memory")] * 99)
    with pytest.raises(BudgetError, match="smallest plan"):
        learn(tasks["gears"], store, device="cuda")
    assert snapshot(store) == before
    assert learn(tasks["gears"], store, device="auto", epochs=2).filters["trained"]


@pytest.mark.parametrize(
    "text",
    [
        "NVML_SUCCESS == DriverAPI::get()->nvmlInit_v2_() INTERNAL ASSERT FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "GET was unable to find an engine to execute this computation",
        "CUDA failure 2: Out of memory",
        "Failed to allocate memory for requested buffer of size 1024",
    ],
)
def test_the_rarer_spellings_of_out_of_memory_are_known(text):
    assert is_out_of_memory(RuntimeError(text))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch whose CUDA does not work")
@pytest.mark.parametrize("options", [{}, {"trunk": "cnn-small", "size": 32}])
def test_where_cuda_is_present_but_unusable_auto_warns_and_uses_the_cpu(options, tasks, learn, tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "gpu_device", lambda: "cuda")
    with pytest.raises(edge_secl.EdgeSeclError, match=r"CUDA does not work in torch.*--device cpu"):
        learn(tasks["gears"], tmp_path / "store", device="cuda", **options)
    result = learn(tasks["gears"], tmp_path / "store", device="auto", epochs=2, **options)
    assert result.plan["device"] == "cpu" and result.filters["trained"]
    assert sum("CUDA does not work in torch" in warning for warning in result.warnings) == 1


def test_another_error_is_not_taken_for_lack_of_memory(store, tasks, learn, monkeypatch, in_process):
    failing(monkeypatch, quick, "train", [RuntimeError("shapes differ")])
    with pytest.raises(RuntimeError, match="shapes differ"):
        learn(tasks["gears"], store)


def test_auto_takes_cuda_when_it_fits_and_otherwise_names_the_budget(store, tasks, learn, monkeypatch):
    def plan(**options):
        return learn(tasks["gears"], store, dry_run=True, **{"device": "auto"} | options).plan

    monkeypatch.setattr(builds, "gpu_device", lambda: "cuda")
    tight = memory.resident() + costs.CUDA_HOST
    short = plan(memory_budget=tight)
    needed = int(re.search(r"CUDA needs --memory-budget (\d+)MiB", short["notes"][0])[1])
    assert short["device"] == "cpu" and plan(memory_budget=f"{needed + 5}MiB")["device"] == "cuda"
    with pytest.raises(BudgetError, match="on CUDA"):
        plan(memory_budget=tight, device="cuda")
    monkeypatch.setattr(builds, "gpu_device", lambda: None)
    with pytest.raises(InputError, match="doctor"):
        plan(device="cuda")


def test_the_profiler_reports_phases_against_the_plan(store, tasks, tmp_path):
    words = ["learn", "--task-dir", tasks["gears"], "--store", store, "--head", "gaussian"]
    measure([sys.executable, ROOT / "tools" / "profile_memory.py", "--out", tmp_path / "profile", *words])
    phases = {phase["name"]: phase for phase in json.loads((tmp_path / "profile.json").read_text())["phases"]}
    assert 50 < phases["extract"]["measured_mib"] <= phases["extract"]["planned_mib"]
    assert (tmp_path / "profile.png").read_bytes().startswith(b"\x89PNG")
