"""`tools/checks/gpu.py` runs these on a machine with CUDA, which may lack the service's packages."""

import json

import numpy as np
import pytest
import torch
from support import answers, cli, photos, pixels

import edge_secl
from edge_secl import Predictor
from edge_secl.device import builds, cuda
from edge_secl.device.faults import is_out_of_memory
from edge_secl.features.in_onnxruntime import frozen_in_onnxruntime
from edge_secl.inference import providers
from edge_secl.methods.interpreter import frozen_in_torch
from edge_secl.model.session import CUDA
from edge_secl.store import Store

pytestmark = pytest.mark.gpu


def test_the_frozen_part_in_fp16_agrees_with_onnxruntime(learned, tasks):
    model, images = Store(learned).load(), pixels(tasks["gears"])
    on_gpu = frozen_in_torch(model, model.trunk.outputs, "cuda", torch.float16)(images)
    for name, expected in frozen_in_onnxruntime(model, model.trunk.outputs)(images).items():
        np.testing.assert_allclose(on_gpu[name], expected, atol=0.03 * expected.max())


def test_a_store_from_the_cpu_goes_on_on_cuda_within_its_budget(store, tasks):
    pytest.importorskip("typer", "0.16")
    before = answers(store, tasks["lamps"], "lamps")
    words = ("--task-dir", tasks["lamps"], "--name", "again", "--store", store, "--memory-budget", "4GiB", "--json")
    result = json.loads(cli("learn", *words).stdout)
    assert result["plan"]["device"] == "cuda" and result["peak_mib"] <= 4096
    assert edge_secl.evaluate(tasks["lamps"], store, name="again")["accuracy"] == 1
    assert answers(store, tasks["lamps"], "lamps") == before


@pytest.mark.parametrize("method", ["secl", "secl-soft", "sparsegrow"])
def test_a_whole_network_learns_on_cuda_and_goes_on_on_the_cpu(method, tasks, learn, tmp_path):
    options = {"trunk": "cnn-small", "size": 32, "method": method, "epochs": 6}
    assert learn(tasks["lamps"], tmp_path, device="cuda", **options).validation_accuracy > 0.9
    assert learn(tasks["lamps"], tmp_path, device="cpu", name="again", **options).validation_accuracy > 0.9


def test_onnxruntime_extracts_on_cuda_what_it_does_on_the_cpu(store, tasks, learn):
    if not builds.onnxruntime_has_gpu():
        pytest.skip("needs onnxruntime-gpu")
    assert learn(tasks["lamps"], store, name="again", device="cuda").plan["frozen_on"] == "onnxruntime-cuda"
    first, again = (np.asarray(Store(store).load().task(name).gaussian.means) for name in ("lamps", "again"))
    np.testing.assert_allclose(again, first, atol=0.02)


def test_cuda_answers_as_the_cpu_does(learned, tasks):
    if not builds.onnxruntime_has_gpu():
        pytest.skip("needs onnxruntime-gpu")
    lamp = photos(tasks["lamps"])[0]
    on_gpu = Predictor(learned, providers=providers.choose_providers("cuda"))
    assert on_gpu.trunk.provider == CUDA[0]
    assert on_gpu.predict(lamp).probabilities == pytest.approx(Predictor(learned).predict(lamp).probabilities, abs=1e-2)


def test_the_allocator_is_capped():
    with cuda.capped("cuda", builds.CONTEXT_BYTES + (64 << 20), lambda _: None), pytest.raises(RuntimeError) as caught:
        torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    assert is_out_of_memory(caught.value)
