"""What the speed benchmark compares, and what it takes for the limit. Nothing here is judged by its time."""

import numpy as np
from support import photos
from tiny_trunks import write_dinov2

from edge_secl.model.graph import Graph
from edge_secl.model.int8 import add_weights
from edge_secl.model.nodes import add_reshaped, layer_graph
from edge_secl.settings import Settings
from edge_secl.trunks import catalog
from tools.benchmarks import limit, speed


def test_multiplications_are_counted_for_one_picture_by_arithmetic():
    graph = Graph()
    kernels = add_weights(graph, np.ones((4, 3, 3, 3), np.int8), np.ones(4, np.float32))
    maps = graph.add("Conv", graph.declare("planes", (3, 8, 8)), kernels, strides=[2, 2], pads=[1] * 4)
    rows = graph.add("MatMul", maps, graph.constant(np.ones((4, 5), np.float32)))
    graph.add("Gemm", add_reshaped(graph, rows, 80), graph.constant(np.ones((2, 80), np.float32)), transB=1, name="out")
    counts = limit.multiplications(graph.cut(["planes"], [graph.declare("out", (2,))]))
    assert counts == {"int8": 4 * 4 * 4 * 27, "fp32": 80 * 4 + 2 * 80}
    assert limit.least_seconds(counts, {"int8": 1728, "fp32": 240}) == 3


def test_the_rival_gets_the_trunk_that_fp32_has(tmp_path):
    def trunk_bytes(model):
        return layer_graph(model).cut(["image"], model.trunk.outputs)

    exact = catalog.new_model(str(write_dinov2(tmp_path)), 56, "secl", True, Settings())
    assert trunk_bytes(speed.in_fp32(catalog.in_int8(exact))) == trunk_bytes(exact)


def test_the_table_needs_no_openvino(tasks, learn, tmp_path, monkeypatch, capsys):
    learn(tasks["gears"], tmp_path / "store", head="gaussian", precision="int8")
    monkeypatch.setattr(speed, "TURN", 0.001)
    result = speed.measure_answering(tmp_path / "store", photos(tasks["gears"])[0], rounds=1, peer=False)
    rough, exact = (result["multiplications"][way] for way in (speed.OURS, speed.OURS_FP32))
    assert rough["int8"] > rough["fp32"] and exact == {"fp32": rough.total()}

    speed.print_answering({"classes": result | {"share_of_limit": dict.fromkeys(result["ms"], 0.5)}})
    table = capsys.readouterr().out
    assert table.count(" ms (50%)") == 2 and "Parts a second" in table and "OpenVINO" not in table
