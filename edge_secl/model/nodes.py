"""The part of the graph that tasks read: from `image` through the trunk to the pooled features and the blocks."""

from functools import reduce

import numpy as np
from onnx import TensorProto

from edge_secl.model import int8
from edge_secl.model.choosing import add_normalised, add_shares
from edge_secl.model.graph import Graph
from edge_secl.model.structure import INPUT, POOLED, TRUNK, Layer, Model


def layer_graph(model: Model) -> Graph:
    """The graph of the trunk and the blocks. It is cheap: no weight is read until the graph is written or cut."""
    graph = Graph()
    image = graph.declare("image", model.view.framing.shape, TensorProto.UINT8)
    planes = graph.add("Transpose", graph.add("Cast", image, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    mean, std = (np.array(x, np.float32).reshape(1, 3, 1, 1) * 255 for x in (model.trunk.mean, model.trunk.std))
    graph.add("Mul", graph.add("Sub", planes, graph.constant(mean)), graph.constant(1 / std), name=INPUT)
    if model.trunk.int8 and not model.trunk.network:
        int8.add_layers(graph, planes, model.layers_of(TRUNK), model.trunk.int8.tensors)
    else:
        for layer in model.layers_of(TRUNK):
            _add_layer(graph, layer)
    if model.trunk.network:
        model.trunk.network.add_to(graph)
        graph.add("Concat", *model.trunk.pooled, axis=1, name=POOLED)
    elif model.trunk.pooled:
        means = [add_reduced(graph, name, "mean") for name in model.trunk.pooled]
        graph.add("Sqrt", graph.add("Concat", *means, axis=1), name=POOLED)
    # Values are numbered as they come, and TensorRT's cache goes by their names: so the trunk's come first.
    for layer in (layer for layer in model.layers if layer.block != TRUNK):
        _add_layer(graph, layer)
    for name, shape in model.shapes().items():
        graph.declare(name, shape)
    return graph


def _add_layer(graph: Graph, layer: Layer) -> None:
    if layer.statistics and layer.chooser:
        add_shares(graph, layer)
    bias, terms = [graph.constant(layer.bias)], []
    for link in layer.links:
        if link.weight is None:
            terms.append(link.source)
            continue
        geometry = {"strides": [link.stride] * 2, "pads": [link.padding] * 4, "kernel_shape": link.weight.shape[2:]}
        terms.append(graph.add("Conv", link.source, graph.constant(link.weight), *bias, **geometry))  # type: ignore[arg-type]
        bias = []
    if layer.statistics:
        residual = [link.source for link in layer.links if link.weight is None]
        convolved = add_sum(graph, [term for term in terms if term not in residual])
        terms = [add_normalised(graph, convolved, layer.statistics), *residual]
    value = graph.add("Relu", add_sum(graph, terms), name=None if layer.pool else layer.name)
    if layer.pool:
        kernel, stride, padding = layer.pool
        graph.add(
            "MaxPool", value, name=layer.name, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[padding] * 4
        )


def add_sum(graph: Graph, terms: list[str]) -> str:
    return reduce(lambda a, b: graph.add("Add", a, b), terms)


def add_reduced(graph: Graph, source: str, how: str) -> str:
    if how != "flat":
        source = graph.add({"mean": "GlobalAveragePool", "max": "GlobalMaxPool"}[how], source)
    return graph.add("Flatten", source)


def add_reshaped(graph: Graph, source: str, *shape: int, name: str | None = None) -> str:
    """`shape` is that of one image."""
    return graph.add("Reshape", source, graph.constant(np.array([-1, *shape], np.int64)), name=name)


def add_columns(graph: Graph, source: str, start: int, stop: int) -> str:
    return graph.add("Slice", source, *(graph.constant(np.array([i], np.int64)) for i in (start, stop, 1)))
