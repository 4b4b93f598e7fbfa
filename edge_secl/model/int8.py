"""A trunk of layers in 8-bit arithmetic, as QuantizeLinear and DequantizeLinear around ordinary nodes.

Every activation is a whole number of *levels*, from 0 to 255. What a level is worth, a filter's *step*, is folded into
the weights that read it. So all sums are exact, and every processor gives the same levels.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from edge_secl.model.graph import Graph
from edge_secl.model.structure import INPUT, Layer, Tensor

GREY = 116  # the pixel value that stands for 0, and so lies around the picture
MIDDLE = 128  # the level that stands for 0 in a term of a residual sum, which may be negative


def add_layers(graph: Graph, planes: str, layers: Sequence[Layer], tensors: Mapping[str, Tensor]) -> None:
    """From the pixels as float `planes` to a float value for each layer, under its name."""
    levels = {INPUT: add_quantised(graph, graph.add("Sub", planes, graph.constant(np.float32(GREY))), 1, GREY)}
    for layer in layers:
        levels[layer.name] = _add_layer(graph, layer, levels, tensors)
        steps = graph.constant(partial(_as_planes, tensors[f"{layer.name}.steps"]))
        graph.add("Mul", add_dequantised(graph, levels[layer.name]), steps, name=layer.name)


def _as_planes(vector: Tensor) -> np.ndarray:
    return np.asarray(vector).reshape(1, -1, 1, 1)


def _add_layer(graph: Graph, layer: Layer, levels: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str:
    """The name of its levels. It needs no Relu, since no level is below 0."""
    terms = []
    for i, link in enumerate(layer.links):
        name = f"{layer.name}.{i}"
        if link.weight is None:
            terms.append(add_dequantised(graph, levels[link.source], tensors[f"{name}.share"]))
            continue
        source = add_dequantised(graph, levels[link.source], 1, GREY if link.source == INPUT else 0)
        weight, bias = (
            add_weights(graph, tensors[f"{name}.{x}"], tensors[f"{name}.scale"]) for x in ("weight", "bias")
        )
        geometry = {"strides": [link.stride] * 2, "pads": [link.padding] * 4, "kernel_shape": link.weight.shape[2:]}
        terms.append(graph.add("Conv", source, weight, bias, **geometry))  # type: ignore[arg-type]
        if len(layer.links) > 1:
            share = tensors[f"{name}.share"]
            terms[-1] = add_dequantised(graph, add_quantised(graph, terms[-1], share, MIDDLE), share, MIDDLE)
    total = add_quantised(graph, graph.add("Add", *terms) if len(terms) > 1 else terms[0])
    if not layer.pool:
        return total
    kernel, stride, padding = layer.pool
    geometry = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [padding] * 4}
    return add_quantised(graph, graph.add("MaxPool", add_dequantised(graph, total), **geometry))  # type: ignore[arg-type]


def add_quantised(graph: Graph, value: str, scale: Tensor | float = 1, zero: int = 0) -> str:
    return graph.add("QuantizeLinear", value, _scalar(graph, scale), graph.constant(np.uint8(zero)))


def add_dequantised(graph: Graph, levels: str, scale: Tensor | float = 1, zero: int = 0) -> str:
    return graph.add("DequantizeLinear", levels, _scalar(graph, scale), graph.constant(np.uint8(zero)))


def add_weights(graph: Graph, whole: Tensor, scale: Tensor) -> str:
    """Whole numbers, times a scale for each filter."""
    zeros = np.zeros(scale.shape, np.int8 if len(whole.shape) > 1 else np.int32)
    return graph.add("DequantizeLinear", graph.constant(whole), graph.constant(scale), graph.constant(zeros), axis=0)


def _scalar(graph: Graph, value: Tensor | float) -> str:
    return graph.constant(lambda: np.asarray(value, np.float32).reshape(()))
