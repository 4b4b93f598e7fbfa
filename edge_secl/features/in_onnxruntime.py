"""The frozen pass as an onnxruntime session."""

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from edge_secl.features.frozen import Frozen
from edge_secl.model.nodes import layer_graph
from edge_secl.model.session import CPU, Session
from edge_secl.model.structure import POOLED, Model


def frozen_in_onnxruntime(model: Model, maps: Sequence[str], providers: Sequence[Any] = CPU) -> Frozen:
    """The frozen pass on one thread. Several calls side by side use the cores better than one call spread over them."""
    graph, packed = layer_graph(model), {POOLED: POOLED}
    for name in maps:
        filters, height, width = graph.types[name][1]
        half = graph.add("Cast", graph.add("Transpose", name, perm=[0, 2, 3, 1]), to=TensorProto.FLOAT16)
        packed[name] = graph.declare(half, (height, width, filters), TensorProto.FLOAT16)
    session = Session(graph.cut(["image"], list(packed.values())), providers=providers)
    if session.fell_back:
        raise RuntimeError("its CUDA provider is listed but does not load")
    return lambda images: dict(zip(packed, session({"image": images}).values(), strict=True))
