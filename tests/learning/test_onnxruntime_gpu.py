"""The frozen pass on onnxruntime's CUDA provider, and the providers' set-up, with a stand-in that runs on the CPU."""

import json
import os
import re
from collections import namedtuple

import numpy as np
import onnxruntime
import psutil
import pytest
from safetensors.numpy import save_file
from support import answers, photos, snapshot

import edge_secl
from edge_secl import EdgeSeclError, Predictor
from edge_secl.device import builds, memory
from edge_secl.inference.providers import PROVIDERS
from edge_secl.learning import costs
from edge_secl.model import session
from edge_secl.model.session import CPU, CUDA, TENSORRT, TENSORRT_BATCH
from edge_secl.trunks.resnet import random_resnet18

# Python imports `sitecustomize` as it starts, so this reaches the child process.
STAND_IN = """
import json, os, sys, onnxruntime

class Session(onnxruntime.InferenceSession):
    def __init__(self, graph, options, providers):
        self.asked = providers[0]
        super().__init__(graph, options, providers=["CPUExecutionProvider"])

    def get_providers(self):
        return super().get_providers() if FAULT == "falls back" else [self.asked[0]]

    def run(self, *arguments):
        with open(__file__ + ".log", "w") as log:
            json.dump({"asked": self.asked, "torch": "torch" in sys.modules}, log)
        if FAULT == "crashes":
            os._exit(139)
        if FAULT:
            raise RuntimeError(FAULT)
        return super().run(*arguments)

onnxruntime.InferenceSession = Session
"""


@pytest.fixture
def provider(tmp_path, monkeypatch):
    def install(fault=None):
        (tmp_path / "sitecustomize.py").write_text(f"FAULT = {fault!r}\n{STAND_IN}")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(builds, "onnxruntime_has_gpu", lambda: True)
        monkeypatch.setattr(builds, "gpu_device", lambda: None)
        return tmp_path / "sitecustomize.py.log"

    return install


def test_the_trunk_runs_on_cuda_without_torch_and_the_block_on_the_cpu(provider, learned, tasks, learn, tmp_path):
    log = provider()
    result = learn(tasks["lamps"], tmp_path / "store", device="auto")
    assert (result.plan["frozen_on"], result.plan["device"], result.head) == ("onnxruntime-cuda", "cpu", "block")
    seen = json.loads(log.read_text())
    assert seen["asked"][0] == CUDA[0] and seen["asked"][1]["gpu_mem_limit"] > 0 and not seen["torch"]
    assert answers(tmp_path / "store", tasks["lamps"], "lamps") == answers(learned, tasks["lamps"], "lamps")


@pytest.mark.parametrize("fault", ["falls back", "crashes", "CUDNN failure 1: CUDNN_STATUS_NOT_INITIALIZED"])
def test_a_provider_that_does_not_work_is_left_under_auto_and_named_under_cuda(fault, provider, store, tasks, learn):
    provider(fault)
    before = snapshot(store)
    with pytest.raises(EdgeSeclError, match=r"CUDA does not work in onnxruntime.*--device cpu"):
        learn(tasks["gears"], store, device="cuda", head="gaussian")
    assert snapshot(store) == before
    result = learn(tasks["gears"], store, device="auto", epochs=2)
    assert result.plan["frozen_on"] == "onnxruntime-cpu" and result.filters["trained"]
    assert any("CUDA does not work in onnxruntime" in warning for warning in result.warnings)


def test_a_full_arena_steps_down_to_the_cpu(provider, store, tasks, learn):
    provider("Available memory of 0 is smaller than requested bytes of 256")
    result = learn(tasks["gears"], store, device="auto", head="gaussian")
    assert result.plan["frozen_on"] == "onnxruntime-cpu" and any("ran short" in text for text in result.warnings)


def test_a_4_gb_board_runs_the_trunk_on_its_gpu(provider, tasks, tmp_path, monkeypatch):
    provider()
    save_file(random_resnet18(np.random.default_rng(0)), tmp_path / "resnet18.safetensors")
    monkeypatch.setattr(builds, "gpu_device", lambda: "cuda")
    monkeypatch.setattr(costs, "torch_import", lambda: costs.TORCH_IMPORT["cuda"])
    monkeypatch.setattr(memory, "resident", lambda: 170 << 20)  # of the command, not of these tests
    monkeypatch.setattr(psutil, "virtual_memory", lambda: namedtuple("Memory", "available")(2500 << 20))
    options = {"trunk": tmp_path / "resnet18.safetensors", "dry_run": True}
    plan = edge_secl.learn(tasks["gears"], tmp_path / "store", **options).plan
    assert (plan["frozen_on"], plan["device"], plan["trains"]) == ("onnxruntime-cuda", "cpu", "block")
    needed = re.search(r"Training runs on the CPU: CUDA needs --memory-budget (\d+MiB)", plan["notes"][0])[1]
    plan = edge_secl.learn(tasks["gears"], tmp_path / "store", memory_budget=needed, **options).plan
    assert (plan["frozen_on"], plan["device"]) == ("onnxruntime-cuda", "cuda")


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The GPU providers that sessions are built with. Each claims to have loaded, and prints as a fall-back does."""
    found = []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, graph, options, providers):
            self.name, self.batches = providers[0][0], []
            if self.name != CPU[0]:
                found.append(providers[0])
                print("EP Error")
            super().__init__(graph, options, providers=list(CPU))

        def get_providers(self):
            return [self.name]

        def run(self, names, feed):
            assert self.name != TENSORRT[0] or len(feed["image"]) <= TENSORRT_BATCH, "outside the profile"
            self.batches.append(len(next(iter(feed.values()))))
            return super().run(names, feed)

    monkeypatch.setattr(os, "environ", {**os.environ, "XDG_CACHE_HOME": str(tmp_path)})
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: found.append("preloaded"), raising=False)
    session._preload_cuda.cache_clear()
    return found


def test_cuda_is_preloaded_and_a_fall_back_stays_off_standard_output(asked, learned, capsys):
    Predictor(learned).warm()
    assert asked == []
    Predictor(learned, providers=CUDA).warm()
    printed = capsys.readouterr()
    assert asked[0] == "preloaded" and printed.out == "" and "EP Error" in printed.err


@pytest.mark.parametrize(("release", "option"), [("1.17.1", None), ("1.20.0", "0")])
def test_a_gpu_keeps_full_single_precision(asked, learned, monkeypatch, release, option):
    monkeypatch.setattr(onnxruntime, "__version__", release)
    Predictor(learned, providers=CUDA).warm()
    assert asked[-1][1].get("use_tf32") == option and os.environ["NVIDIA_TF32_OVERRIDE"] == "0"


def test_a_trunk_that_falls_back_is_refused_if_its_provider_was_named_and_else_reported(
    asked, learned, monkeypatch, caplog
):
    monkeypatch.setattr(onnxruntime.InferenceSession, "get_providers", lambda _: list(CPU))
    for named in ("cuda", "tensorrt"):
        with pytest.raises(EdgeSeclError, match=r"did not load for this model.*--provider cpu"):
            Predictor(learned, providers=PROVIDERS[named]).warm()
    assert Predictor(learned, providers=CUDA).warm().provider == CPU[0]
    assert f"{CUDA[0]} did not load" in caplog.text


def test_fp16_has_engines_of_its_own_and_converts_only_for_cuda(asked, learned, tasks):
    lamp = photos(tasks["lamps"])[0]
    expected, options = Predictor(learned).predict(lamp).probabilities, {}
    for name in ("cuda-fp16", "tensorrt", "tensorrt-fp16"):
        found = Predictor(learned, providers=PROVIDERS[name]).predict(lamp).probabilities
        assert found == pytest.approx(expected, abs=0.01) and (found != expected) == (name == "cuda-fp16")
        options[name] = asked[-1][1]
    single, half = options["tensorrt"], options["tensorrt-fp16"]
    assert half["trt_fp16_enable"] and "trt_fp16_enable" not in single
    assert half["trt_engine_cache_path"] != single["trt_engine_cache_path"]


def test_a_tensorrt_engine_serves_every_batch_and_every_version_of_its_trunk(asked, store, tasks, learn, tmp_path):
    def options(path):
        predictor = Predictor(path, providers=TENSORRT).warm()
        assert predictor.first.trunk._session.batches[:2] == [TENSORRT_BATCH, 1]
        assert len(predictor.first.run(np.zeros((40, 48, 48, 3), np.uint8), ["logits_lamps"])["logits_lamps"]) == 40
        return asked[-1][1]

    first = options(store)
    assert 0 < first["trt_max_workspace_size"] < 1 << 30 and not any("profile" in option for option in first)
    assert learn(tasks["lamps"], store, name="again").head == "block"
    assert options(store) == first
    learn(tasks["lamps"], tmp_path / "other", trunk="cnn-small", epochs=1)
    assert options(tmp_path / "other")["trt_engine_cache_path"] != first["trt_engine_cache_path"]
