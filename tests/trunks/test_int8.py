"""Trunks in 8-bit arithmetic."""

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.numpy import load_file
from support import pixels
from tiny_trunks import write_dinov2

from edge_secl.model.nodes import layer_graph
from edge_secl.model.session import Session
from edge_secl.model.structure import POOLED
from edge_secl.settings import Settings
from edge_secl.trunks import catalog
from edge_secl.trunks.int8 import ranges
from edge_secl.trunks.int8.dinov2 import SENSITIVE
from edge_secl.trunks.int8.rounding import rounded


def trunk_bytes(model):
    return layer_graph(model).cut(["image"], [*model.trunk.outputs, POOLED])


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def resnet(pretrained):
    """In fp32, and in int8."""
    model = catalog.new_model("resnet18", 64, "secl", frozen=True)
    return model, catalog.in_int8(model)


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    model = catalog.new_model(str(write_dinov2(tmp_path_factory.mktemp("weights"))), 56, "secl", frozen=True)
    return model, catalog.in_int8(model)


@pytest.fixture(scope="module")
def images(tasks):
    return np.concatenate([pixels(folder, 64)[::8] for folder in tasks.values()])


@given(arrays(np.float32, (3, 4, 3, 3), elements=st.floats(-8, 8, width=32)))
def test_rounded_weights_are_near_and_their_errors_cancel(weights):
    steps = np.float32([0.5, 1, 2, 3])
    whole, scale = rounded(weights, steps)
    errors = whole - weights * steps[:, None, None] / scale[:, None, None, None]
    assert np.abs(errors).max() < 1.001 and np.abs(errors.sum((1, 2, 3))).max() < 0.501


def test_no_pair_of_products_can_saturate_16_bits(resnet):
    tensors = [onnx.numpy_helper.to_array(x) for x in onnx.load_from_string(trunk_bytes(resnet[1])).graph.initializer]
    weights = [x for x in tensors if x.dtype == np.int8 and x.ndim > 1]
    assert len(weights) == 18 and all(2 * 255 * np.abs(x.astype(int)).max() < 2**15 for x in weights)


@pytest.mark.parametrize("light", [0.4, 1, 1.8])
def test_features_stay_near_those_of_fp32_in_any_light(resnet, images, light):
    lit = {"image": (images * float(light)).clip(0, 255).astype(np.uint8)}
    exact, rough = (Session(trunk_bytes(model))(lit) for model in resnet)
    assert 0 < error(rough[POOLED], exact[POOLED]) < 0.1
    assert all(error(rough[name], exact[name]) < 0.3 for name in exact)


def test_features_depend_on_neither_the_batch_nor_the_threads(resnet, images):
    together, alone = Session(trunk_bytes(resnet[1]), threads=2)({"image": images}), Session(trunk_bytes(resnet[1]))
    for i in range(len(images)):
        assert all(np.array_equal(x[0], together[name][i]) for name, x in alone({"image": images[i : i + 1]}).items())


def operators_run(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "run.onnx"), 3
    onnxruntime.InferenceSession(trunk_bytes(model), options, providers=["CPUExecutionProvider"])
    return [node.op_type for node in onnx.load(folder / "run.onnx").graph.node]


def test_onnxruntime_runs_every_convolution_on_whole_numbers(resnet, tmp_path):
    ops = operators_run(resnet[1], tmp_path)
    assert [op for op in ops if "Conv" in op] == ["QLinearConv"] * 18 and "Add" not in ops


def test_onnxruntime_fuses_a_transformers_gelus_and_runs_its_linear_layers_on_whole_numbers(transformer, tmp_path):
    ops = operators_run(transformer[1], tmp_path)
    assert ops.count("BiasGelu") == 4 and ops.count("MatMulIntegerToFloat") == 4 * 6 - len(SENSITIVE)


def test_a_transformer_stays_near_fp32_whatever_the_batch(transformer, images):
    batch, (exact, rough) = {"image": images[:, :56, :56].copy()}, (Session(trunk_bytes(x)) for x in transformer)
    together = rough(batch)
    assert all(0 < error(together[name], values) < 0.03 for name, values in exact(batch).items())
    assert np.array_equal(rough({"image": batch["image"][-1:]})["layer4"][0], together["layer4"][-1])


def test_a_view_in_int8_can_give_one_in_fp32(transformer):
    exact, rough = transformer
    assert trunk_bytes(catalog.reframed(rough, exact.view.framing.size, Settings())) == trunk_bytes(exact)


def test_every_machine_rounds_the_default_trunk_alike(resnet):
    """Otherwise a merge between two stores would leave two trunks to run."""
    assert resnet[1].trunk.int8.digest.startswith("f3580fe2808d8bda")


def test_the_packaged_ranges_are_those_of_the_drawn_pictures(pretrained):
    model = catalog.new_model("resnet18", None, "secl", frozen=True)
    packaged = load_file(ranges.packaged_file(model.trunk))
    for name, measured in ranges.measured(model, catalog.family_of(model).quantiser.watching).items():
        assert error(measured.astype(float), packaged[name].astype(float)) < 0.05
