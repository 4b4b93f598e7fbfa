"""`transformers` as the oracle: the graph computes what its DINOv2 does, from the same weights and pixels."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from edge_secl.model.nodes import layer_graph
from edge_secl.model.session import Session
from edge_secl.model.structure import PIXEL_MEAN, PIXEL_STD, POOLED
from edge_secl.trunks import catalog

pytestmark = pytest.mark.oracle
transformers = pytest.importorskip("transformers", reason="`make oracle` runs these, in a venv with transformers")


@pytest.mark.parametrize("size", [(224, 224), (182, 98)])
def test_every_layer_of_dinov2_agrees_with_transformers(size):
    pixels = np.random.default_rng(0).integers(0, 256, (2, size[1], size[0], 3), np.uint8)
    model, maps = catalog.new_model("dinov2", size, "secl", True), [f"layer{i}" for i in range(1, 13)]
    ours = Session(layer_graph(model).cut(["image"], [*maps, POOLED]))({"image": pixels})

    repository, commit = catalog.PRETRAINED["dinov2"]
    network = transformers.Dinov2Model.from_pretrained(repository, revision=commit).eval()
    with torch.no_grad():
        planes = torch.from_numpy((pixels - PIXEL_MEAN) / PIXEL_STD).permute(0, 3, 1, 2)
        layers = network(planes, output_hidden_states=True).hidden_states[1:]
    for name, tokens, pooled in zip(maps, layers, np.split(ours[POOLED], 12, axis=1), strict=True):
        expected = F.layer_norm(tokens, (384,), eps=network.config.layer_norm_eps).numpy()
        np.testing.assert_allclose(ours[name].reshape(2, 384, -1).transpose(0, 2, 1), expected[:, 1:], atol=2e-3)
        np.testing.assert_allclose(pooled, np.concatenate([expected[:, 0], expected[:, 1:].mean(1)], 1), atol=2e-3)
