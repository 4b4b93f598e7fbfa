"""ResNets from weights files: those that are run, and those that are refused."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.numpy import save_file

import edge_secl
from edge_secl import InputError
from edge_secl.methods.interpreter import normalised
from edge_secl.model.nodes import layer_graph
from edge_secl.model.session import Session
from edge_secl.trunks.catalog import new_model
from edge_secl.trunks.resnet import random_resnet18

UNITS = {1: 3, 2: 4, 3: 6, 4: 3}


def narrow_resnet50(width=4):
    rng, state = np.random.default_rng(0), {"fc.weight": np.zeros((2, 32 * width), np.float32)}

    def add(conv, norm, filters, inputs, kernel):
        state[f"{conv}.weight"] = rng.normal(0, (inputs * kernel**2) ** -0.5, (filters, inputs, kernel, kernel))
        for name, low in {"weight": 0.5, "bias": 0, "running_mean": -0.2, "running_var": 1}.items():
            state[f"{norm}.{name}"] = rng.uniform(low, low + 0.4, filters)
        state[f"{norm}.num_batches_tracked"] = np.ones(1)

    add("conv1", "bn1", inputs := width, 3, 7)
    for stage, count in UNITS.items():
        inner = width << (stage - 1)
        for unit in (f"layer{stage}.{i}" for i in range(count)):
            for i, shape in enumerate(((inner, inputs, 1), (inner, inner, 3), (4 * inner, inner, 1)), 1):
                add(f"{unit}.conv{i}", f"{unit}.bn{i}", *shape)
            if unit.endswith(".0"):
                add(f"{unit}.downsample.0", f"{unit}.downsample.1", 4 * inner, inputs, 1)
            inputs = 4 * inner
    return {name: value.astype(np.float32) for name, value in state.items()}


def resnet50_in_torch(state, images):
    state = {name: torch.from_numpy(value) for name, value in state.items()}

    def conv(x, name, norm, stride=1):
        weight = state[f"{name}.weight"]
        x = F.conv2d(x, weight, None, stride, weight.shape[2] // 2)
        return F.batch_norm(x, *(state[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")))

    x = F.max_pool2d(conv(normalised(torch.from_numpy(images)), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for stage, count in UNITS.items():
        for i in range(count):
            unit, stride = f"layer{stage}.{i}", 2 if stage > 1 and i == 0 else 1
            y = conv(conv(x, f"{unit}.conv1", f"{unit}.bn1").relu(), f"{unit}.conv2", f"{unit}.bn2", stride).relu()
            shortcut = conv(x, f"{unit}.downsample.0", f"{unit}.downsample.1", stride) if i == 0 else x
            x = (conv(y, f"{unit}.conv3", f"{unit}.bn3") + shortcut).relu()
    return x.numpy()


def test_a_resnet50_computes_what_its_weights_say_and_learns_a_block(tasks, learn, tmp_path):
    save_file(state := narrow_resnet50(), file := tmp_path / "resnet50.safetensors")
    images = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)
    graph = layer_graph(new_model(str(file), 64, "secl", frozen=False))
    found = Session(graph.cut(["image"], ["layer4.2"]))({"image": images})["layer4.2"]
    np.testing.assert_allclose(found, resnet50_in_torch(state, images), atol=1e-4)

    learned = learn(tasks["lamps"], tmp_path / "store", trunk=file)
    assert (learned.head, learned.filters["trained"]) == ("block", 176)
    assert edge_secl.status(tmp_path / "store")["views"][0]["trunk"] == "resnet50"
    assert edge_secl.evaluate(tasks["lamps"], tmp_path / "store")["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("layer2.0.se.fc1.weight", (2, 16, 1, 1), r"lacks: 'layer2\.0\.se\.fc1\.weight'"),
        ("layer3.1.conv2.weight", (32, 8, 3, 3), r"grouped convolution.* in layer3\.1"),
    ],
)
def test_a_resnet_with_other_layers_is_refused_by_name(name, shape, message, tasks, learn, tmp_path):
    state = random_resnet18(np.random.default_rng(0), 8) | {name: np.ones(shape, np.float32)}
    save_file(state, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match=message):
        learn(tasks["lamps"], tmp_path / "store", trunk=tmp_path / "other.safetensors")
