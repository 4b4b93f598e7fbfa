"""Whole `learn`s through the CUDA path, on a stand-in that fails when a tensor is on the wrong device."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from fake_cuda import WrongDevice, fake_cuda

import edge_secl
from edge_secl.device import builds, cuda
from edge_secl.methods import batches, checkpoint

ORIN, WITHOUT_BF16 = (8, 7), (7, 2)

pytestmark = pytest.mark.skipif(torch.__version__ < "2.4", reason="torch 2.3 hides indexing from the stand-in")


@pytest.fixture
def gpu(monkeypatch, in_process):
    """Opens the stand-in, and afterwards sees that every convolution ran on it."""
    monkeypatch.setattr(builds, "gpu_device", lambda: "cuda")

    @contextmanager
    def opened(capability=ORIN):
        with fake_cuda(capability) as calls:
            try:
                yield
            finally:
                cuda._context_bytes.cache_clear()
        assert calls["cuda", "conv2d"] > 1 and calls["cpu", "conv2d"] == 0

    return opened


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x[1:].exp(), torch.ones(1)]),
        lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
        lambda x: torch.nn.Linear(3, 1)(x),
        lambda x: torch.nn.Linear(3, 1).to("cuda")(x.cpu()),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: torch._foreach_add_([x], [torch.ones(3)]),
        lambda x: x.numpy(),
        lambda x: np.asarray(torch.zeros_like(x)),
    ],
)
def test_the_stand_in_refuses_what_cuda_does(mistake):
    with fake_cuda(), pytest.raises(WrongDevice):
        mistake(torch.ones(3, device="cuda"))


def test_the_stand_in_allows_what_cuda_does():
    with fake_cuda():
        x, layer = torch.ones(3).to("cuda"), torch.nn.Linear(3, 1).to("cuda")
        layer(x[torch.arange(3)] * torch.tensor(2.0)).sum().backward()
        assert layer.weight.grad.device.type == "cuda"
        assert layer.weight.grad.cpu().numpy().tolist() == [[2, 2, 2]]


@pytest.mark.parametrize("capability", [ORIN, WITHOUT_BF16])
def test_a_block_and_its_frozen_pass(capability, gpu, store, tasks, learn):
    with gpu(capability):
        result = learn(tasks["lamps"], store, name="again", device="cuda", flip=True, epochs=4)
    assert (result.plan["device"], result.plan["trains"]) == ("cuda", "block")
    assert edge_secl.evaluate(tasks["lamps"], store, name="again")["accuracy"] > 0.9


@pytest.mark.parametrize(
    "method, cnn", [("secl", True), ("secl-soft", True), ("sparsegrow", True), ("sparsegrow", False)]
)
def test_two_tasks_of_each_method(method, cnn, gpu, tasks, learn, tmp_path):
    options = {"method": method, "device": "cuda", "epochs": 3, "flip": True, "size": 32, "batch": 32}
    if cnn:
        options["trunk"] = "cnn-small"
    for name in ("lamps", "gears"):
        with gpu():
            assert learn(tasks[name], tmp_path, **options).plan["device"] == "cuda"
    assert [task["name"] for task in edge_secl.status(tmp_path)["tasks"]] == ["lamps", "gears"]


def test_a_whole_network_resumes_from_its_checkpoint(gpu, tasks, learn, tmp_path, monkeypatch):
    options = {"trunk": "cnn-small", "size": 32, "device": "cuda", "epochs": 2, "batch": 32}
    write, stages = checkpoint.write_whole, []

    def write_and_stop(*args):
        write(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, gpu(), pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint, "write_whole", write_and_stop)
        learn(tasks["lamps"], tmp_path, **options)
    with gpu():
        learn(tasks["lamps"], tmp_path, progress=lambda stage, *_: stages.append(stage), **options)
    assert "Resuming after epoch 1" in stages


def test_a_learn_that_leaves_a_tensor_on_the_cpu_fails(gpu, store, tasks, learn, monkeypatch):
    loss = batches.Batches.loss
    monkeypatch.setattr(batches.Batches, "loss", lambda self, x, labels, *rest: loss(self, x, labels.cpu(), *rest))
    with pytest.raises(WrongDevice, match="cross_entropy"), gpu():
        learn(tasks["lamps"], store, name="again", device="auto")


def test_a_block_for_objects_trains_on_it(gpu, trays, learn, tmp_path):
    with gpu():
        result = learn(trays, tmp_path, size=64, epochs=2, device="cuda", memory_budget="6GiB")
    assert (result.plan["device"], result.plan["frozen_on"], result.filters["kept"]) == ("cuda", "torch-cuda", 300)
