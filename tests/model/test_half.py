"""The trunk in fp16. onnxruntime's CPU provider widens much of it again, so ONNX's reference runtime computes here."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator
from tiny_trunks import write_dinov2

from edge_secl.model.graph import Graph
from edge_secl.model.half import HalfSession, in_half
from edge_secl.model.nodes import layer_graph
from edge_secl.model.session import CPU, Session
from edge_secl.model.structure import POOLED
from edge_secl.store import Store

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the overflows


@pytest.fixture
def true_fp16(monkeypatch):
    class Reference(onnxruntime.InferenceSession):
        def __init__(self, graph, *args, **options):
            super().__init__(graph, *args, **options)
            self.reference = ReferenceEvaluator(graph) if b":fp16" in graph else None

        def run(self, names, feed):
            return (self.reference or super()).run(names, feed)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Reference)


def amplifier(gain):
    """Up by `gain`, and down again by 100."""
    graph = Graph()
    value = graph.declare("x", (2,))
    for factor in (gain, 0.01):
        value = graph.add("Relu", graph.add("MatMul", value, graph.constant(np.eye(2, dtype=np.float32) * factor)))
    return graph.cut(["x"], [graph.declare(graph.add("Identity", value, name="y"), (2,))])


@pytest.mark.parametrize("family", ["resnet", "dinov2"])
def test_every_product_of_a_trunk_is_in_fp16_and_its_outputs_hardly_move(
    family, trunk, tasks, learn, tmp_path, true_fp16
):
    weights = trunk if family == "resnet" else write_dinov2(tmp_path)
    learn(tasks["lamps"], tmp_path / "store", trunk=weights, size=28, head="gaussian")
    model = Store(tmp_path / "store").load()
    single = layer_graph(model).cut(["image"], [POOLED, *model.trunk.outputs])
    converted = onnx.load_model_from_string(in_half(single))
    onnx.checker.check_model(converted, full_check=True)
    products = [node for node in converted.graph.node if node.op_type in ("Conv", "MatMul")]
    assert products and all(node.output[0].endswith(":fp16") for node in products)

    pixels = {"image": np.random.default_rng(0).integers(0, 256, (2, 28, 28, 3), np.uint8)}
    found = HalfSession(single, 1, CPU)(pixels)
    for name, expected in Session(single)(pixels).items():
        assert found[name].dtype == np.float32
        assert 0 < np.linalg.norm(found[name] - expected) < 0.01 * np.linalg.norm(expected)


def test_an_overflow_is_answered_in_fp32_as_is_all_that_follows(true_fp16, caplog):
    session, small, large = HalfSession(amplifier(100), 1, CPU), np.float32([[1 / 3, 1]]), np.float32([[1e3, 1]])
    assert session({"x": small})["y"] != pytest.approx(small, rel=1e-5) and not caplog.text
    assert session({"x": large})["y"] == pytest.approx(large, rel=1e-5)
    assert session({"x": small})["y"] == pytest.approx(small, rel=1e-5)
    assert caplog.text.count("too large for fp16") == 1 and session.overflowed


def test_a_square_stays_in_fp32_since_dividing_by_its_overflow_would_hide_it(true_fp16):
    graph = Graph()
    value = graph.add("MatMul", graph.declare("x", (2,)), graph.constant(np.eye(2, dtype=np.float32)))
    graph.declare(graph.add("Div", value, graph.add("Mul", value, value), name="y"), (2,))
    found = HalfSession(graph.cut(["x"], ["y"]), 1, CPU)({"x": np.float32([[500, 1]])})["y"]
    assert found == pytest.approx(np.array([[1 / 500, 1]]), rel=1e-3)


def test_a_weight_that_fp16_cannot_hold_stays_in_fp32(true_fp16, caplog):
    found = HalfSession(amplifier(1e6), 1, CPU)({"x": np.float32([[1e-3, 0]])})["y"]
    assert found == pytest.approx(np.array([[10, 0]]), rel=1e-2) and not caplog.text
