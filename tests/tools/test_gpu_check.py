"""`tools/checks/gpu.py`, briefly and on the CPU."""

import os
import re
import shutil
import subprocess
import sys

import torch
from fake_cuda import fake_cuda
from support import ROOT

from tools.checks import gpu, gpu_steps


def check(folder, *words, without=(), code=0):
    """Its report, from a Python that lacks the modules `without`, and has no GPU and no cached weights."""
    (folder / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({without!r}))\n")
    env = os.environ | {"PYTHONPATH": f"{folder}:{ROOT}"}
    env |= {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_CACHE": str(folder / "hub")}
    command = [sys.executable, "-m", "tools.checks.gpu", "--kinds", "--size=32", *map(str, words)]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    assert not list(folder.glob(".benchmark-*"))
    return done.stdout


def test_it_measures_a_stream_with_no_command_line_or_service_installed(tasks, trunk, tmp_path):
    shutil.copytree(tasks["lamps"], tmp_path / "stream" / "lamps")
    absent = ("typer", "rich", "fastapi", "serial", "cobs", "tritonclient", "playwright", "huggingface_hub")
    report = check(tmp_path, "stream", "--trunk", trunk, without=absent)
    assert re.search(r"GPU tests .*needs a CUDA device", report) and "no onnxruntime-gpu" in report
    for phase in ("read", "extract", "train", "fit", "commit"):
        assert re.search(rf"\| lamps \| cpu \| {phase} \| [\d.]+ \| \d+ \| \d+ \|", report), report
    assert re.search(r"\| lamps \| cpu \| onnxruntime-cpu \| cpu \| [\d.]+ \| [\d.]+ \| [\d.]+ \|", report), report
    assert re.search(r"\| lamps \| fine-tuning on cpu .* 1\.0 \|", report)


def test_it_brings_its_own_images_and_weights_and_names_what_it_skips(tmp_path):
    report = check(tmp_path, "--tasks=1", "--images=12", without=("torch", "pytest"))
    assert "| fasteners | cpu | extract |" in report
    for line in ("The GPU tests: no torch, pytest", "Pretrained weights: none", "training of blocks: no torch"):
        assert line in report


def test_it_learns_each_kind_and_sets_its_answers_in_fp16_against_the_cpus(trunk, tmp_path):
    report = check(tmp_path, "--tasks=0", "--trunk", trunk, "--size=64", "--kinds", *gpu.KINDS)
    for kind in gpu.KINDS:
        assert f"| {kind} | resnet18 | onnxruntime-cpu |" in report
        assert re.search(rf"\| {kind} \| cpu-fp16 \| \d of [1-9]\d \|", report), report
    assert "- Answering on a GPU" in report and "- DINOv2" in report


def test_it_fails_a_provider_whose_answers_differ_and_skips_one_that_is_absent(monkeypatch, tmp_path):
    def step(report, what, name, folder, provider):
        if provider == "tensorrt":
            return gpu_steps.answer(folder, provider)
        answers = [{"outcome": provider == "cuda-fp16" and i < 2, "score": 0.5} for i in range(10)]
        return {"answers": answers, "milliseconds": 1, "overflowed": False}

    monkeypatch.setattr(gpu.Report, "step", step)
    report = gpu.Report(deadline=0)
    gpu.compare_answers(report, {"defect": tmp_path}, gpu.ON_GPU[:3])
    assert report.failed == ["The kind defect on cuda-fp16: 2 of 10 answers differ from the CPU's"]
    assert "| defect | cuda | 0 of 10 |" in str(report) and "on tensorrt: Cannot use Tensorrt" in report.skipped[0]


def test_it_reports_even_when_nothing_can_run(tmp_path):
    assert "Every measurement: no numpy, onnxruntime" in check(tmp_path, without=("numpy", "onnxruntime"))
    assert "The GPU tests: out of time" in check(tmp_path, "--minutes=0")


def test_it_fails_when_cuda_is_demanded_and_absent(tmp_path):
    assert "CUDA works in neither" in check(tmp_path, "--device=cuda", without=("torch",), code=1)


def test_torchs_start_up_is_set_against_each_allowance(monkeypatch):
    used = iter((100 << 20, 420 << 20))
    monkeypatch.setattr(gpu_steps, "_outside_rss", lambda: next(used))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 20 << 20)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Orin")
    monkeypatch.setenv("CUDA_MODULE_LOADING", "LAZY")
    with fake_cuda():
        name, _, measured = gpu_steps.start_torch()["rows"][-1]
    assert (name, measured) == ("torch: the context on Orin", 300)


def test_the_tables_mark_a_phase_over_its_allowance_and_leave_testing_out_of_the_time():
    plan = {"device": "cuda", "frozen_on": "torch-cuda", "trains": "block", "phases": {"train": 900}}
    ours = {"way": "cuda", "wall": 5, "plan": plan, "phases": [{"name": "train", "seconds": 2, "peak_mib": 950}]}
    baseline = {"way": "fine-tuning on cuda", "wall": 13}
    report = gpu.Report(deadline=0)
    gpu.add_tables(report, [run | {"task": "a", "accuracy": 0.9, "test_seconds": 1} for run in (ours, baseline)])
    assert "| a | cuda | train | 2.00 | 900 | 950 | over |" in str(report)
    assert "| a | cuda | torch-cuda | cuda | 90.0 | 4.0 | 3.0 |" in str(report)
