"""The nodes that choose a set of statistics for each picture, from that picture alone, and those that apply it."""

import numpy as np

from edge_secl.model.graph import Graph
from edge_secl.model.statistics import Statistics
from edge_secl.model.structure import Layer

SHARES = "statistics.shares"  # [N, sets]: how likely the picture is to belong to each


def add_shares(graph: Graph, first: Layer) -> None:
    chooser, link = first.chooser, first.links[0]
    assert chooser is not None
    count, filters = chooser.means.shape

    def whitening() -> np.ndarray:
        return np.asarray(chooser.whitening).reshape(count * filters, filters)

    def centres() -> np.ndarray:
        return -(np.asarray(chooser.whitening) @ np.asarray(chooser.means)[:, :, None]).ravel()

    def times(value: str, *constants: object) -> str:
        return graph.add("Gemm", value, *map(graph.constant, constants), transB=1)

    maps = graph.add(
        "Conv",
        link.source,
        graph.constant(chooser.weight),
        graph.constant(chooser.bias),
        strides=[link.stride] * 2,
        pads=[link.padding] * 4,
        kernel_shape=chooser.weight.shape[2:],
    )
    signature = graph.add("Sqrt", graph.add("Flatten", graph.add("GlobalAveragePool", graph.add("Relu", maps))))
    white = times(signature, whitening, centres)
    minus_half = np.repeat(np.eye(count, dtype=np.float32), filters, 1) / -2
    of_data_sets = graph.add("Softmax", times(graph.add("Mul", white, white), minus_half, chooser.log_heights), axis=1)
    members = np.eye(max(chooser.sets) + 1, dtype=np.float32)[:, chooser.sets]
    graph.add("Gemm", of_data_sets, graph.constant(np.ascontiguousarray(members)), name=SHARES, transB=1)


def add_normalised(graph: Graph, value: str, statistics: Statistics) -> str:
    shape = graph.constant(np.array([-1, statistics.scale.shape[1], 1, 1], np.int64))
    scale, shift = (
        graph.add("Reshape", graph.add("Gemm", SHARES, graph.constant(table)), shape)
        for table in (statistics.scale, statistics.shift)
    )
    return graph.add("Add", graph.add("Mul", value, scale), shift)
