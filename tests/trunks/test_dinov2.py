"""DINOv2 as a trunk, on a tiny random one."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from safetensors.numpy import save_file
from support import answers, photos
from tiny_trunks import dinov2_state, write_dinov2

import edge_secl
from edge_secl import Predictor
from edge_secl.api.exporting import export
from edge_secl.errors import InputError
from edge_secl.model.nodes import layer_graph
from edge_secl.model.session import Session
from edge_secl.model.structure import PATCHES, PIXEL_MEAN, PIXEL_STD, POOLED
from edge_secl.store import Store
from edge_secl.trunks import catalog


def tokens_in_torch(state, images, depth, heads):
    """Each layer's normed tokens, written from the paper with torch's own attention and interpolation."""
    w = {name: torch.from_numpy(value) for name, value in state.items()}

    def pair(name):
        return w[f"{name}.weight"], w[f"{name}.bias"]

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], *pair(name), eps=1e-6)

    x = torch.from_numpy((images - PIXEL_MEAN) / PIXEL_STD).permute(0, 3, 1, 2)
    x, table = F.conv2d(x, *pair("embeddings.patch_embeddings.projection"), 14), w["embeddings.position_embeddings"]
    x = x + F.interpolate(table[:, 1:].mT.unflatten(2, (5, 5)), x.shape[2:], mode="bicubic")
    x = torch.cat([(w["embeddings.cls_token"] + table[:, :1]).expand(len(x), -1, -1), x.flatten(2).mT], 1)
    for layer in (f"encoder.layer.{i}" for i in range(depth)):
        y = norm(x, f"{layer}.norm1")
        parts = [F.linear(y, *pair(f"{layer}.attention.attention.{part}")) for part in ("query", "key", "value")]
        y = F.scaled_dot_product_attention(*(part.unflatten(2, (heads, -1)).transpose(1, 2) for part in parts))
        y = F.linear(y.transpose(1, 2).flatten(2), *pair(f"{layer}.attention.output.dense"))
        x = x + y * w[f"{layer}.layer_scale1.lambda1"]
        y = F.gelu(F.linear(norm(x, f"{layer}.norm2"), *pair(f"{layer}.mlp.fc1")))
        x = x + F.linear(y, *pair(f"{layer}.mlp.fc2")) * w[f"{layer}.layer_scale2.lambda1"]
        yield F.layer_norm(x, x.shape[-1:], eps=1e-6).numpy()


def test_the_graph_computes_the_transformer_at_any_proportions(tmp_path):
    model = catalog.new_model(str(write_dinov2(tmp_path, width=128)), (98, 42), "secl", True)
    images = np.random.default_rng(0).integers(0, 256, (3, 42, 98, 3), np.uint8)
    found = Session(layer_graph(model).cut(["image"], [POOLED, PATCHES, "layer4"]))({"image": images})

    layers = list(tokens_in_torch(dinov2_state(width=128), images, depth=4, heads=2))
    maps = [x[:, 1:].transpose(0, 2, 1).reshape(3, 128, 3, 7) for x in layers]
    pooled = np.concatenate([part for x in layers for part in (x[:, 0], x[:, 1:].mean(1))], 1)
    for name, expected in ((POOLED, pooled), (PATCHES, np.mean(maps[:3], 0)), ("layer4", maps[3])):
        np.testing.assert_allclose(found[name], expected, atol=1e-4, err_msg=name)


def test_a_view_for_patches_leaves_the_last_layers_out(tmp_path):
    whole = catalog.new_model(str(write_dinov2(tmp_path)), 42, "secl", True)
    short = catalog.family_of(whole).for_patches(whole)
    graph = onnx.load_model_from_string(layer_graph(short).cut(["image"], [*short.trunk.outputs, POOLED])).graph
    assert sum(node.op_type == "Softmax" for node in graph.node) == 3
    assert not short.view.is_like(whole.view)


def test_tasks_learn_on_it_and_its_views_share_the_stores_copy(tasks, learn, tmp_path):
    file, store = write_dinov2(tmp_path), tmp_path / "store"
    first = learn(tasks["lamps"], store, trunk=file, size=60)
    assert (first.view["trunk"], first.view["width"]) == ("dinov2", 56)
    assert any("--size 60 was rounded" in warning for warning in first.warnings)
    assert first.head == "block" and 0 < first.filters["kept"] < first.filters["trained"]
    assert first.validation_accuracy > 0.9
    before, stored = answers(store, tasks["lamps"], "lamps"), set((store / "tensors").iterdir())

    file.unlink()
    second = learn(tasks["gears"], store, trunk="dinov2", size="70x42", head="gaussian")
    assert second.file == "model-dinov2-70x42.onnx"
    assert len(set((store / "tensors").iterdir()) - stored) < 15 < len(stored)
    assert answers(store, tasks["lamps"], "lamps") == before
    assert edge_secl.status(store)["damaged"] == []

    for task in ("lamps", "gears"):
        export(Store(store), task, tmp_path / "alone.onnx", False)
        photo = photos(tasks[task])[0]
        alone, within = (Predictor(model).predict(photo, task) for model in (tmp_path / "alone.onnx", store))
        assert alone.probabilities == pytest.approx(within.probabilities, abs=1e-5)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda state: state.pop("encoder.layer.2.mlp.fc2.bias"), "lacks encoder.layer.2.mlp.fc2.bias"),
        (lambda state: state.update({"embeddings.register_tokens": np.zeros(4)}), "also has .embeddings.reg"),
        (lambda state: state.update({"encoder.layer.0.norm1.bias": np.zeros(4)}), r"norm1.bias has the shape \[4\]"),
    ],
)
def test_another_transformer_is_refused_with_the_reason(change, reason, tmp_path):
    change(state := dinov2_state())
    save_file(state, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match=reason):
        catalog.new_model(str(tmp_path / "other.safetensors"), None, "secl", True)
