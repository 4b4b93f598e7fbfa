"""The patches that a defect task compares: a vector for each cell of a grid over the picture."""

from collections.abc import Mapping, Sequence
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from edge_secl.core.framing import Size
from edge_secl.errors import InputError
from edge_secl.kinds.defect.parameters import Scoring
from edge_secl.model.graph import Graph
from edge_secl.model.structure import INPUT, PATCHES, Model, Trunk

# The aspect ratios on offer. They are few, so that products can share a view.
PROPORTIONS = (1, 4 / 3, 16 / 9, 2.5, 3.5, 5, 7)
GRIDS = {"dinov2": (24, 14)}  # family → the cells along a square's side, and the pixels along a cell's
USUAL_GRID = (16, 16)


class Cells(NamedTuple):
    """The names of a picture's patches and colours in the graph. Each is [N, rows, columns, width]."""

    patches: str
    colours: str | None
    grid: tuple[int, ...]  # rows and columns


def size_for(trunk: Trunk, part: Size) -> Size:
    """The input size for a part: the area of the trunk's usual square, in the proportions nearest to the part's."""
    cells, pixels = GRIDS.get(trunk.family, USUAL_GRID)
    stretch = sqrt(min(PROPORTIONS, key=lambda ratio: abs(log(ratio * min(part) / max(part)))))
    long, short = pixels * round(cells * stretch), pixels * round(cells / stretch)
    return Size(long, short) if part.width >= part.height else Size(short, long)


def patch_sources(model: Model) -> tuple[str, ...]:
    """The maps that patches are made of.

    For a CNN they are the two earliest, since later ones show little of a surface.
    """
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


def add_cells(graph: Graph, sources: Sequence[str], scoring: Scoring) -> Cells:
    """Add the nodes that give each cell's patch and mean colour. The grid is that of the last source."""
    grid, colours = graph.types[sources[-1]][1][1:], None
    if INPUT in sources:
        strides = [pixels // cells for pixels, cells in zip(graph.types[INPUT][1][1:], grid, strict=True)]
        kernel = np.array(graph.types[INPUT][1][1:]) - (np.array(grid) - 1) * strides
        means = graph.add("AveragePool", INPUT, kernel_shape=kernel.tolist(), strides=strides)
        colours = graph.add("Transpose", means, perm=[0, 2, 3, 1])
    return Cells(_add_patches(graph, [name for name in sources if name != INPUT], scoring), colours, grid)


def _add_patches(graph: Graph, sources: Sequence[str], scoring: Scoring) -> str:
    planes = PATCHES
    if tuple(sources) != (PATCHES,):
        window = {"kernel_shape": [scoring.window] * 2, "pads": [scoring.window // 2] * 4}
        averaged = [
            graph.add("AveragePool", source, name=None, strides=[stride] * 2, **window)
            for source, stride in zip(sources, [2, 1][-len(sources) :], strict=True)
        ]
        channels = sum(graph.types[source][1][0] for source in sources)
        span = (graph.constant(np.array([i], np.int64)) for i in (0, channels, 1, -(-channels // scoring.widest)))
        planes = graph.add("Slice", graph.add("Concat", *averaged, axis=1), *span)
    return graph.add("Transpose", planes, perm=[0, 2, 3, 1])


def patch_shape(shapes: Mapping[str, Sequence[int]], scoring: Scoring) -> tuple[int, int, int]:
    """Rows, columns and width, from each source's [channels, rows, columns]."""
    channels = sum(shape[0] for name, shape in shapes.items() if name != INPUT)
    _, rows, columns = list(shapes.values())[-1]
    return rows, columns, channels if PATCHES in shapes else len(range(0, channels, -(-channels // scoring.widest)))
