"""A defect task's nodes in the graph. Fitting and teaching run these too, so the score is written nowhere else."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from edge_secl.kinds.defect import pass_mark
from edge_secl.kinds.defect.parameters import Detector, Scoring, detector_of
from edge_secl.kinds.defect.patches import add_patches
from edge_secl.model.graph import Graph
from edge_secl.model.nodes import add_reshaped
from edge_secl.model.structure import Task


def output_named(task: Task, what: str) -> str:
    return task.output.replace("logits", what, 1)


def worst_cell(task: Task) -> str:
    """The name of the score as [N, 1]."""
    return f"{task.output}.worst"


def add_outputs(graph: Graph, task: Task) -> list[str]:
    """The map is in units of the pass mark, and the score is its highest cell."""
    detector, score, heatmap = detector_of(task), output_named(task, "score"), output_named(task, "map")
    scoring, grid = detector.scoring, graph.types[detector.sources[-1]][1][1:]
    cells = add_distances(graph, add_patches(graph, detector.sources, scoring), detector, grid)
    heat = graph.add("Div", add_heat(graph, cells, scoring, grid), graph.constant(np.float32(detector.pass_mark)))
    add_reshaped(graph, heat, *grid, name=heatmap)
    worst = graph.add("Flatten", graph.add("GlobalMaxPool", heat), name=worst_cell(task))
    graph.add("Squeeze", worst, graph.constant(np.array([1], np.int64)), name=score)

    def weights() -> np.ndarray:
        gap = max(1 - pass_mark.typical(np.asarray(detector.good)) / detector.pass_mark, scoring.least_gap)
        return np.array([[-0.5], [0.5]], np.float32) * np.float32(np.log(scoring.typical_odds) / gap)

    excess = graph.add("Sub", worst, graph.constant(np.float32(1)))
    graph.add("Gemm", excess, graph.constant(weights), transB=1, name=task.output)
    return [graph.declare(task.output, [2]), graph.declare(score, []), graph.declare(heatmap, grid)]


def add_distances(graph: Graph, patches: str, detector: Detector, grid: Sequence[int]) -> str:
    """Each patch's distance to the nearest centre, [N, 1, rows, columns].

    With z the whitened patch, |z - c|² is |z|² - 2 (z · c - |c|² / 2). Each patch is a row, since OpenCV 4.8 reduces
    only a matrix rightly.
    """

    def linear(source: str, matrix: object, bias: object) -> str:
        weight = graph.constant(lambda: np.asarray(matrix))  # fp16, so the file stays small
        return graph.add(
            "Gemm", source, graph.add("Cast", weight, to=TensorProto.FLOAT), graph.constant(bias), transB=1
        )

    def shift() -> np.ndarray:
        return -(np.asarray(detector.projection, np.float32) * np.asarray(detector.mean)).sum(1)

    def offsets() -> np.ndarray:
        return (np.asarray(detector.slack) - np.square(np.asarray(detector.centres, np.float32)).sum(1)) / 2

    z = linear(add_reshaped(graph, patches, detector.projection.shape[1]), detector.projection, shift)
    nearness = graph.add("ReduceMax", linear(z, detector.centres, offsets), axes=[1])
    squared = graph.add("Sub", graph.add("ReduceSumSquare", z, axes=[1]), graph.add("Add", nearness, nearness))
    return add_reshaped(graph, graph.add("Sqrt", graph.add("Relu", squared)), 1, *grid)


def add_blurred(graph: Graph, cells: str, scoring: Scoring, grid: Sequence[int]) -> str:
    """A weighted mean over each cell's neighbours within the picture."""
    kernel, side = np.outer(scoring.blur, scoring.blur).astype(np.float32), len(scoring.blur)
    sums = graph.add("Conv", cells, graph.constant(kernel[None, None]), kernel_shape=[side] * 2, pads=[side // 2] * 4)
    within = np.outer(*(np.convolve(np.ones(cells), scoring.blur)[side // 2 :][:cells] for cells in grid))
    return graph.add("Div", sums, graph.constant(within.astype(np.float32)[None, None]))


def add_heat(graph: Graph, cells: str, scoring: Scoring, grid: Sequence[int]) -> str:
    """The map times the pass mark, from `add_distances`."""
    blurred = add_blurred(graph, cells, scoring, grid)
    usual = graph.add("Mul", graph.add("GlobalAveragePool", cells), graph.constant(np.float32(scoring.discount)))
    return graph.add("Relu", graph.add("Sub", blurred, usual))
