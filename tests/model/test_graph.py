import numpy as np

from edge_secl.model.graph import Graph
from edge_secl.model.session import Session


def test_a_node_with_an_omitted_input_is_read_back_and_runs(tmp_path):
    graph = Graph(metadata={"format": 1})
    clipped = graph.add("Clip", graph.declare("image", [3]), "", graph.constant(np.float32(1)), name="clipped")
    (tmp_path / "model.onnx").write_bytes(b"".join(graph.chunks(["image"], [graph.declare(clipped, [3])])))
    session = Session(Graph.read(tmp_path / "model.onnx").cut(["image"], ["clipped"]))
    assert session({"image": np.array([[-5, 0, 5]], np.float32)})["clipped"].tolist() == [[-5, 0, 1]]
