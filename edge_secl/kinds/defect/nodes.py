"""The ONNX nodes that score a part. Fitting and teaching run them too, so the score has this one implementation."""

from collections.abc import Sequence
from math import exp, prod
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from edge_secl.kinds.defect import pass_mark
from edge_secl.kinds.defect.parameters import COLOUR, SURFACE, Evidence, Scoring, Sorts, detector_of
from edge_secl.kinds.defect.patches import Cells, add_cells
from edge_secl.model.graph import Graph
from edge_secl.model.nodes import add_reshaped
from edge_secl.model.structure import Task

Grid = Sequence[int]  # rows and columns


class Seen(NamedTuple):
    """The names of the values that one evidence computes. All but the first are [N, 1, rows, columns] on its grid."""

    whitened: str  # a row for each vector
    distances: str  # from the nearest centre
    raised: str | None  # the factor by which likeness to a taught flaw raises the heat
    heat: str  # divided by the pass mark, this is the heat map


def output_named(task: Task, what: str) -> str:
    return task.output.replace("logits", what, 1)


def worst_cell(task: Task) -> str:
    """The name of the score as [N, 1]."""
    return f"{task.output}.worst"


def add_outputs(graph: Graph, task: Task) -> list[str]:
    """Add the task's outputs, scaled so that the pass mark is 1. Amounts have no place, so the map leaves them out."""
    detector = detector_of(task)
    score, heatmap, each = (output_named(task, what) for what in ("score", "map", "evidence"))
    scoring, mark = detector.scoring, graph.constant(np.float32(detector.pass_mark))
    cells = add_cells(graph, detector.sources, scoring)
    heats = [graph.add("Div", add_seen(graph, cells, x, scoring).heat, mark) for x in detector.evidence]
    graph.add("Concat", *(add_highest(graph, heat) for heat in heats), axis=1, name=each)
    worst = graph.add("ReduceMax", each, axes=[1], name=worst_cell(task))
    graph.add("Squeeze", worst, graph.constant(np.array([1], np.int64)), name=score)

    hottest, grid = heats[0], cells.grid
    for evidence, heat in zip(detector.evidence[1:], heats[1:], strict=True):
        if not evidence.sorts:
            on_cells = _add_on_cells(graph, heat, evidence, grid) if evidence.areas else heat
            hottest = _add_greater(graph, hottest, on_cells)
    add_reshaped(graph, hottest, *grid, name=heatmap)

    def weights() -> np.ndarray:
        gap = max(1 - pass_mark.typical(np.asarray(detector.good)) / detector.pass_mark, scoring.least_gap)
        return np.array([[-0.5], [0.5]], np.float32) * np.float32(np.log(scoring.typical_odds) / gap)

    excess = graph.add("Sub", worst, graph.constant(np.float32(1)))
    graph.add("Gemm", excess, graph.constant(weights), transB=1, name=task.output)
    shapes = {task.output: [2], score: [], heatmap: grid, each: [len(heats)]}
    return [graph.declare(name, shape) for name, shape in shapes.items()]


def grid_of(evidence: Evidence, cells: Grid) -> Grid:
    return evidence.areas.usual.shape[:2] if evidence.areas else (1, 1) if evidence.sorts else cells


def add_seen(graph: Graph, cells: Cells, evidence: Evidence, scoring: Scoring) -> Seen:
    """Add the nodes of one evidence: whiten each vector, find its distance from the nearest centre, and make that heat.

    For a whitened vector z and a centre c, |z - c|² is computed as |z|² - 2 (z · c - |c|² / 2). The vectors are the
    rows of a matrix, since OpenCV 4.8 gets reductions over more axes wrong.
    """

    def shift() -> np.ndarray:
        return -(np.asarray(evidence.projection, np.float32) * np.asarray(evidence.mean)).sum(1)

    def offsets() -> np.ndarray:
        return (np.asarray(evidence.slack) - np.square(np.asarray(evidence.centres, np.float32)).sum(1)) / 2

    grid = grid_of(evidence, cells.grid)
    z = _add_linear(graph, _add_vectors(graph, cells, evidence), evidence.projection, shift)
    nearness = graph.add("ReduceMax", _add_linear(graph, z, evidence.centres, offsets), axes=[1])
    squared = graph.add("Sub", graph.add("ReduceSumSquare", z, axes=[1]), graph.add("Add", nearness, nearness))
    distances = add_reshaped(graph, graph.add("Sqrt", graph.add("Relu", squared)), 1, *grid)
    heat = add_heat(graph, distances, evidence, scoring, grid)
    if evidence.flaws is None:
        return Seen(z, distances, None, heat)
    raised = add_reshaped(graph, _add_raised(graph, z, evidence), 1, *grid)
    return Seen(z, distances, raised, graph.add("Mul", heat, raised))


def is_blurred(evidence: Evidence) -> bool:
    return evidence.name in (SURFACE, COLOUR)


def add_heat(graph: Graph, distances: str, evidence: Evidence, scoring: Scoring, grid: Grid) -> str:
    """Smooth the distances, take off a share of their mean, and scale them. Taught flaws are applied afterwards."""
    heat = add_blurred(graph, distances, scoring, grid) if is_blurred(evidence) else distances
    if evidence.discount:
        usual = graph.add("GlobalAveragePool", distances)
        heat = graph.add("Sub", heat, graph.add("Mul", usual, graph.constant(np.float32(evidence.discount))))
    if evidence.name == SURFACE:
        weights = np.pad(np.ones(np.maximum(grid, 2) - 2), 1, constant_values=scoring.rim)[: grid[0], : grid[1]]
        heat = graph.add("Mul", heat, graph.constant(weights.astype(np.float32)[None, None]))
    else:
        gain, offset = (graph.constant(np.float32(value)) for value in (evidence.gain, evidence.offset))
        positive = graph.add("Add", graph.add("Relu", heat), graph.constant(np.float32(1e-6)))
        heat = graph.add("Add", graph.add("Mul", graph.add("Log", positive), gain), offset)
    return graph.add("Relu", heat)


def distance_for(heat: float, evidence: Evidence, mean: float) -> float:
    """The distance that `add_heat` turns into `heat`, in a picture whose distances have this mean. Blur is ignored."""
    plain = heat if evidence.name == SURFACE else exp((heat - evidence.offset) / evidence.gain)
    return plain + evidence.discount * mean


def add_highest(graph: Graph, heat: str) -> str:
    """The highest heat of each picture, as [N, 1]."""
    return graph.add("Flatten", graph.add("GlobalMaxPool", heat))


def add_blurred(graph: Graph, cells: str, scoring: Scoring, grid: Grid) -> str:
    """A weighted mean over each cell's neighbours within the picture."""
    kernel, side = np.outer(scoring.blur, scoring.blur).astype(np.float32), len(scoring.blur)
    sums = graph.add("Conv", cells, graph.constant(kernel[None, None]), kernel_shape=[side] * 2, pads=[side // 2] * 4)
    within = np.outer(*(np.convolve(np.ones(cells), scoring.blur)[side // 2 :][:cells] for cells in grid))
    return graph.add("Div", sums, graph.constant(within.astype(np.float32)[None, None]))


def add_areas(graph: Graph, cells: Cells, window: Grid, stride: int) -> str:
    """The mean patch of each area: [N, rows, columns, width]."""
    planes = graph.add("Transpose", cells.patches, perm=[0, 3, 1, 2])
    means = graph.add("AveragePool", planes, kernel_shape=list(window), strides=[stride] * 2)
    return graph.add("Transpose", means, perm=[0, 2, 3, 1])


def add_amounts(graph: Graph, cells: Cells, sorts: Sorts) -> str:
    """The root of the share of each picture that each sort of patch covers, as [N, sorts]."""
    count, width = sorts.means.shape

    def offsets() -> np.ndarray:
        return -np.square(np.asarray(sorts.means, np.float32)).sum(1) / 2

    nearness = _add_linear(graph, add_reshaped(graph, cells.patches, width), sorts.means, offsets)
    shares = graph.add("Softmax", graph.add("Mul", nearness, graph.constant(np.float32(2 / sorts.softness))), axis=1)
    planes = graph.add("Transpose", add_reshaped(graph, shares, *cells.grid, count), perm=[0, 3, 1, 2])
    return graph.add("Sqrt", graph.add("Flatten", graph.add("GlobalAveragePool", planes)))


def _add_vectors(graph: Graph, cells: Cells, evidence: Evidence) -> str:
    if evidence.sorts:
        return add_amounts(graph, cells, evidence.sorts)
    vectors = cells.colours if cells.colours and evidence.name == COLOUR else cells.patches
    if areas := evidence.areas:
        means = add_reshaped(graph, add_areas(graph, cells, areas.window, areas.stride), prod(areas.usual.shape))
        usual = graph.constant(lambda: np.asarray(areas.usual, np.float32).reshape(1, -1))
        unusual = graph.add("Sub", means, usual)
        strengths = _add_linear(graph, unusual, areas.modes, np.zeros(areas.modes.shape[0], np.float32))
        modes = graph.add("Cast", graph.constant(lambda: np.asarray(areas.modes).T), to=TensorProto.FLOAT)
        vectors = graph.add("Sub", unusual, graph.add("Gemm", strengths, modes, transB=1))
    return add_reshaped(graph, vectors, evidence.projection.shape[1])


def _add_raised(graph: Graph, whitened: str, evidence: Evidence) -> str:
    def part(columns: slice | int) -> str:
        return graph.constant(lambda: np.ascontiguousarray(np.asarray(evidence.flaws)[:, columns]))

    one = graph.constant(np.float32(1))
    likeness = graph.add("Relu", graph.add("Gemm", whitened, part(slice(-2)), part(-2), transB=1))
    likeness = graph.add("Sub", likeness, graph.add("Relu", graph.add("Sub", likeness, one)))
    shares = graph.constant(lambda: np.diag(np.asarray(evidence.flaws)[:, -1]))
    return graph.add("Add", graph.add("ReduceMax", graph.add("Gemm", likeness, shares, transB=1), axes=[1]), one)


def _add_on_cells(graph: Graph, heat: str, evidence: Evidence, cells: Grid) -> str:
    """Each cell gets the value of the area whose middle is nearest."""
    assert evidence.areas is not None
    areas, (rows, columns) = evidence.areas, grid_of(evidence, cells)
    for axis, count, others in ((1, columns, rows), (0, rows, cells[1])):
        nearest = ((np.arange(cells[axis]) + 0.5 - areas.window[axis] / 2) / areas.stride).round().clip(0, count - 1)
        choice = graph.constant(np.eye(count, dtype=np.float32)[nearest.astype(int)])
        spread = graph.add("Gemm", add_reshaped(graph, heat, count), choice, transB=1)
        heat = graph.add("Transpose", add_reshaped(graph, spread, 1, others, cells[axis]), perm=[0, 1, 3, 2])
    return heat


def _add_greater(graph: Graph, one: str, other: str) -> str:
    return graph.add("Add", one, graph.add("Relu", graph.add("Sub", other, one)))


def _add_linear(graph: Graph, source: str, matrix: object, bias: object) -> str:
    weight = graph.constant(lambda: np.asarray(matrix))  # fp16, so the file stays small
    return graph.add("Gemm", source, graph.add("Cast", weight, to=TensorProto.FLOAT), graph.constant(bias), transB=1)
