"""A trunk in fp16, for a GPU. It is converted when its session is made, so the model's file stays in fp32."""

import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edge_secl.model.graph import Node
from edge_secl.model.session import CUDA, TENSORRT, Session

FP16 = "fp16"  # at the end of a list of providers, it asks for this
PRODUCTS = {"Conv", "Gemm", "MatMul"}
# These stay in fp16 between two products. Means, normalisations and all else are computed in fp32.
FOLLOWING = {*PRODUCTS, "Add", "Mul", "Div", "Relu", "Erf", "Softmax", "MaxPool", "Transpose", "Reshape"}
TENSORRT_OPTIONS = {"trt_fp16_enable": True, "trt_layer_norm_fp32_fallback": True}
LARGEST = float(np.finfo(np.float16).max)
log = logging.getLogger(__name__)


class HalfSession(Session):
    """Runs in fp16 until a value overflows. That call is run again in fp32, and so are all later ones."""

    def __init__(self, graph: bytes, threads: int, providers: Sequence[Any]) -> None:
        self._graph, self._threads, self._lock = graph, threads, threading.Lock()
        self._single: Session | None = None
        if providers[0] == TENSORRT[0]:  # which chooses the precision of each layer by itself
            self._providers = providers[1:] or CUDA  # for fp32: a second engine would stop the line for minutes
            super().__init__(graph, threads, [(providers[0], TENSORRT_OPTIONS), *providers[1:]])
        else:
            self._providers = providers
            super().__init__(in_half(graph), threads, providers)

    @property
    def overflowed(self) -> bool:
        return self._single is not None

    def __call__(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self._single is None:
            found = super().__call__(values)
            if all(np.isfinite(value).all() for value in found.values()):
                return found
        with self._lock:
            if self._single is None:
                single = Session(self._graph, self._threads, self._providers)
                log.warning(
                    "A value in the trunk is too large for fp16, so it runs in fp32 on %s from now on.", single.provider
                )
                self._single, self._graph = single, b""
                self._session, self.provider = single._session, single.provider  # which frees the one in fp16
        return self._single(values)


def in_half(graph: bytes) -> bytes:
    """The graph with its products in fp16. Its inputs and outputs keep their types."""
    model = onnx.load_model_from_string(graph)
    weights = {x.name: x for x in model.graph.initializer if x.data_type == TensorProto.FLOAT}
    fitting = {name for name, x in weights.items() if np.abs(numpy_helper.to_array(x)).max(initial=0) <= LARGEST}
    nodes: list[onnx.NodeProto] = []
    in_fp16, only_fp16, made = set[str](), set[str](), set[str]()

    def half(name: str) -> str:
        if name not in in_fp16 and name not in made:
            made.add(name)
            if name in weights:
                values = numpy_helper.to_array(weights[name]).astype(np.float16)
                model.graph.initializer.append(numpy_helper.from_array(values, f"{name}:{FP16}"))
            else:
                nodes.append(helper.make_node("Cast", [name], [f"{name}:{FP16}"], to=TensorProto.FLOAT16))
        return f"{name}:{FP16}"

    def widen(names: Sequence[str]) -> None:
        for name in names:
            if name in only_fp16:
                only_fp16.remove(name)
                nodes.append(helper.make_node("Cast", [f"{name}:{FP16}"], [name], to=TensorProto.FLOAT))

    for node in model.graph.node:
        numbers = [name for name in (node.input[:1] if node.op_type == "Reshape" else node.input) if name]
        computed = [name for name in numbers if name not in fitting]
        begins = node.op_type in PRODUCTS and computed == numbers[:1]
        squares = len(set(computed)) < len(computed)  # an overflow in a norm would be divided by, and so be hidden
        follows = node.op_type in FOLLOWING and computed and in_fp16.issuperset(computed) and not squares
        if (begins or follows) and len(node.output) == 1 and weights.keys().isdisjoint(computed):
            node.input[:] = [half(name) if name in numbers else name for name in node.input]
            in_fp16.update(node.output)
            only_fp16.update(node.output)
            node.output[0] += f":{FP16}"
        else:
            widen(Node.of(node).reads)
        nodes.append(node)
    widen([value.name for value in model.graph.output])

    read = {name for node in nodes for name in Node.of(node).reads}
    kept = [tensor for tensor in model.graph.initializer if tensor.name in read]
    converted = helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output, kept)
    return helper.make_model(
        converted, ir_version=model.ir_version, opset_imports=model.opset_import
    ).SerializeToString()
