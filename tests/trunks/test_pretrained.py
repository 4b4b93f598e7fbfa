"""The real ResNet-18, as users get it. Other tests learn on an untrained trunk, so they cannot vouch for it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from support import pixels

import edge_secl
from edge_secl.data.images import synthetic
from edge_secl.features.in_onnxruntime import frozen_in_onnxruntime
from edge_secl.model.structure import POOLED
from edge_secl.trunks import catalog


@pytest.mark.parametrize("task, images, head", [("plates", 8, "gaussian"), ("gears", 12, "block")])
def test_a_few_small_pictures_are_enough(pretrained, tmp_path, task, images, head):
    """Of the plates, random weights get 79% right, and the real ones on unscaled pixels 90%."""
    folder = synthetic.write_task(tmp_path / task, task, images, 30)
    learned = edge_secl.learn(folder, tmp_path / "store", size=64, device="cpu")
    assert learned.view["trunk"] == "resnet18" and bool(learned.filters["trained"]) == (head == "block")
    assert edge_secl.evaluate(folder, tmp_path / "store")["accuracy"] >= 0.96


def test_pixels_are_scaled_as_the_network_was_trained(pretrained, tasks):
    """A slightly wrong scaling costs accuracy on photographs only, so the first layer is worked out anew here."""
    images, state = pixels(tasks["lamps"], 64), load_file(pretrained)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    scaled = (torch.from_numpy(images) / 255 - mean) / std
    norm = (state[f"bn1.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
    first = F.batch_norm(F.conv2d(scaled.permute(0, 3, 1, 2), state["conv1.weight"], stride=2, padding=3), *norm)
    expected = F.max_pool2d(first.relu(), 3, 2, 1).mean((2, 3)).sqrt()
    pooled = frozen_in_onnxruntime(catalog.new_model("resnet18", 64, "secl", True), [])(images)[POOLED]
    np.testing.assert_allclose(pooled[:, :64], expected, rtol=1e-3, atol=1e-3)
