"""The least time in which one core could run a graph: its multiplications, at the rate of a large matrix product."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from math import prod

import numpy as np
import onnx
from onnx import TensorProto

from edge_secl.model.graph import Graph
from edge_secl.model.session import Session

SIDES, REPEATS = (384, 768), 10  # of the square matrices; which side is fastest depends on the caches


def multiplications(file: bytes) -> Counter[str]:
    """Those of one picture's convolutions and matrix products, by arithmetic: `int8` or `fp32`."""
    model = onnx.load_model_from_string(file)
    for value in (*model.graph.input, *model.graph.value_info, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    graph, counts = onnx.shape_inference.infer_shapes(model).graph, Counter[str]()
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes[value.name] = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    whole = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        if node.op_type in ("Conv", "MatMul", "Gemm"):
            source, weight = node.input[:2]
            terms = prod(shapes[weight][1:]) if node.op_type == "Conv" else shapes[source][-1]
            counts["int8" if weight in whole else "fp32"] += terms * prod(shapes[node.output[0]])
    return counts


def rates() -> dict[str, float]:
    """The most multiplications a second that onnxruntime reaches on one core, by arithmetic."""
    return {name: max(side**3 / _fastest(_product(name, side)) for side in SIDES) for name in ("fp32", "int8")}


def least_seconds(counts: Mapping[str, int], rate: Mapping[str, float]) -> float:
    return sum(count / rate[name] for name, count in counts.items())


def _product(arithmetic: str, side: int) -> Callable[[], object]:
    graph, values = Graph(), np.random.default_rng(0).integers(0, 64, (side, side))
    if arithmetic == "int8":
        feed = {graph.declare("rows", [side], TensorProto.UINT8): values.astype(np.uint8)}
        graph.add("MatMulInteger", "rows", graph.constant(values.astype(np.int8)), name="product")
        graph.declare("product", [side], TensorProto.INT32)
    else:
        feed = {graph.declare("rows", [side]): values.astype(np.float32)}
        graph.declare(graph.add("MatMul", "rows", graph.constant(feed["rows"]), name="product"), [side])
    session = Session(graph.cut(["rows"], ["product"]))
    return lambda: session(feed)


def _fastest(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
