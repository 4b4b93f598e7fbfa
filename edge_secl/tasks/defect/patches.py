"""The patches that a defect task compares: a vector for each cell of a grid over the picture."""

from collections.abc import Mapping, Sequence

import numpy as np

from edge_secl.errors import InputError
from edge_secl.model.graph import Graph
from edge_secl.model.session import Session
from edge_secl.model.structure import PATCHES, Model

WIDEST = 384  # values a patch; of more, every second or third is kept


def patch_sources(model: Model) -> tuple[str, ...]:
    """Of a convolutional trunk, the two earliest maps: later ones describe what a thing is, more than its surface."""
    outputs, shapes = model.trunk.outputs, model.shapes()
    if not model.trunk.fingerprint or not outputs:
        raise InputError(
            f"A defect task needs a pretrained trunk that gives maps, and {model.trunk.name} is none. Leave --trunk "
            "out, or give --trunk resnet18."
        )
    if PATCHES in outputs:
        return (PATCHES,)
    halved = tuple((side + 1) // 2 for side in shapes[outputs[0]][1:])
    return outputs[:2] if len(outputs) > 1 and shapes[outputs[1]][1:] == halved else outputs[:1]


def add_patches(graph: Graph, sources: Sequence[str]) -> str:
    """[N, width, rows, columns], on the grid of the last source. Convolutional maps are averaged over 3 × 3 cells."""
    if tuple(sources) == (PATCHES,):
        return PATCHES
    strides = [2, 1][-len(sources) :]
    averaged = [
        graph.add("AveragePool", source, kernel_shape=[3, 3], pads=[1] * 4, strides=[stride] * 2)
        for source, stride in zip(sources, strides, strict=True)
    ]
    channels = sum(graph.types[source][1][0] for source in sources)
    span = (graph.constant(np.array([i], np.int64)) for i in (0, channels, 1, -(-channels // WIDEST)))
    return graph.add("Slice", graph.add("Concat", *averaged, axis=1), *span)


def patch_shape(shapes: Mapping[str, Sequence[int]]) -> tuple[int, int, int]:
    """Rows, columns and width, from each source's [channels, rows, columns]."""
    channels, (_, rows, columns) = sum(shape[0] for shape in shapes.values()), list(shapes.values())[-1]
    return rows, columns, channels if PATCHES in shapes else len(range(0, channels, -(-channels // WIDEST)))


class PatchMaker:
    """Makes patches from a trunk's maps by the nodes that the task's graph will have."""

    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        """`shapes` has each source's [channels, rows, columns]."""
        graph = Graph()
        sources = [graph.declare(name, shape) for name, shape in shapes.items()]
        self.shape = patch_shape(shapes)
        cells = graph.add("Transpose", add_patches(graph, sources), perm=[0, 2, 3, 1])
        self._session = Session(graph.cut(sources, [graph.declare(cells, self.shape)]))

    def __call__(self, maps: Mapping[str, np.ndarray]) -> np.ndarray:
        """From [N, channels, rows, columns] to [N, rows, columns, width]."""
        found = self._session({name: np.ascontiguousarray(maps[name], np.float32) for name in self._session.inputs})
        return found[self._session.outputs[0]]
