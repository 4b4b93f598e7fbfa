"""torchvision as the oracle: `model.onnx` computes what its ResNets do, from the same weights and pixels."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import cli

pytestmark = pytest.mark.oracle
torchvision = pytest.importorskip("torchvision", reason="`make oracle` runs these, in a venv with torchvision")
SIZE = 72  # not a multiple of the strides, so that padding shows


def randomise(network):
    """A new BatchNorm is the identity, under which a wrong fold would pass."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight, module.running_var):
                tensor.data.uniform_(0.5, 1.5)
            for tensor in (module.bias, module.running_mean):
                tensor.data.normal_(0, 0.1)


def torchvision_maps(network, pixels):
    """The stem's output and each unit's, down to the first of the last stage, where a frozen trunk ends."""
    preset = torchvision.models.ResNet18_Weights.DEFAULT.transforms()
    planes = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    value = torchvision.transforms.functional.normalize(planes, preset.mean, preset.std)
    stem = torch.nn.Sequential(network.conv1, network.bn1, network.relu, network.maxpool)
    for unit in (stem, *network.layer1, *network.layer2, *network.layer3, network.layer4[0]):
        value = unit(value).detach()
        yield value.numpy()


def graph_maps(path, pixels):
    model = onnx.load(path)
    names = [node.output[0] for node in model.graph.node if node.op_type in ("Relu", "MaxPool")]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(names, {"image": pixels})


@pytest.mark.parametrize("weights", ["pretrained", "random"])
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_every_unit_of_the_trunk_agrees_with_torchvision(name, weights, tasks, tmp_path):
    torch.manual_seed(0)
    network, trunk = torchvision.models.get_model(name).eval(), tmp_path / "trunk.safetensors"
    if weights == "pretrained":
        cli("fetch-trunk", trunk, "--trunk", name)
        network.load_state_dict(load_file(trunk))
    else:
        randomise(network)
        save_file(network.state_dict(), trunk)
    options = ["--trunk", trunk, "--size", SIZE, "--head", "gaussian", "--store", tmp_path / "store"]
    cli("learn", "--task-dir", tasks["lamps"], *options)

    pixels = np.random.default_rng(0).integers(0, 256, (2, SIZE, SIZE, 3), np.uint8)
    ours = graph_maps(tmp_path / "store" / "model.onnx", pixels)
    for unit, expected in enumerate(torchvision_maps(network, pixels)):
        error = min(np.abs(found - expected).max() for found in ours if found.shape == expected.shape)
        assert error < 1e-4 * expected.max(), f"unit {unit}"
