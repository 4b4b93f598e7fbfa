"""A defect task's nodes in the graph. They compute what `scoring` does in numpy."""

from typing import Any

import numpy as np
from onnx import TensorProto

from edge_secl.model.graph import Graph
from edge_secl.model.structure import Detector, Task
from edge_secl.tasks.defect import pass_mark
from edge_secl.tasks.defect.patches import add_patches
from edge_secl.tasks.defect.scoring import BLUR, DISCOUNT, blurred_sums, detector_of

TYPICAL_ODDS = 49  # that a part is good, at a typical good part's score
LEAST_GAP = 0.05  # between that score and 1, for those odds


def describe(task: Task) -> dict[str, Any]:
    """The names of its further outputs, for the file's metadata."""
    return {key: task.output.replace("logits", key, 1) for key in ("score", "map")}


def worst_cell(task: Task) -> str:
    """The name of the score as [N, 1]."""
    return f"{task.output}.worst"


def parameters(task: Task) -> list[Any]:
    x = detector_of(task)
    return [x.mean, x.projection, x.centres, x.slack, x.good, float(x.pass_mark)]


def add_outputs(graph: Graph, task: Task) -> list[str]:
    """The map is in units of the pass mark, and the score is its highest cell."""
    detector, names = detector_of(task), describe(task)
    grid = graph.types[detector.sources[-1]][1][1:]
    cells = graph.add("Reshape", _add_distances(graph, detector), graph.constant(np.array([-1, 1, *grid], np.int64)))
    sums = graph.add("Conv", cells, graph.constant(BLUR[None, None]), kernel_shape=[3, 3], pads=[1] * 4)
    blurred = graph.add("Div", sums, graph.constant(blurred_sums(np.ones(grid, np.float32))[None, None]))
    usual = graph.add("Mul", graph.add("GlobalAveragePool", cells), graph.constant(np.float32(DISCOUNT)))
    heat = graph.add("Relu", graph.add("Sub", blurred, usual))
    heat = graph.add("Div", heat, graph.constant(np.float32(detector.pass_mark)))
    graph.add("Reshape", heat, graph.constant(np.array([-1, *grid], np.int64)), name=names["map"])
    worst = graph.add("Flatten", graph.add("GlobalMaxPool", heat), name=worst_cell(task))
    graph.add("Squeeze", worst, graph.constant(np.array([1], np.int64)), name=names["score"])

    def weights() -> np.ndarray:
        gap = max(1 - pass_mark.typical(np.asarray(detector.good)) / detector.pass_mark, LEAST_GAP)
        return np.array([[-0.5], [0.5]], np.float32) * np.float32(np.log(TYPICAL_ODDS) / gap)

    excess = graph.add("Sub", worst, graph.constant(np.float32(1)))
    graph.add("Gemm", excess, graph.constant(weights), transB=1, name=task.output)
    return [graph.declare(task.output, [2]), graph.declare(names["score"], []), graph.declare(names["map"], grid)]


def _add_distances(graph: Graph, detector: Detector) -> str:
    """A row for each patch, since OpenCV 4.8 reduces only a matrix rightly.

    With z the whitened patch, |z - c|² is |z|² - 2 (z · c - |c|² / 2).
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

    patches = graph.add("Transpose", add_patches(graph, detector.sources), perm=[0, 2, 3, 1])
    rows = graph.add("Reshape", patches, graph.constant(np.array([-1, detector.projection.shape[1]], np.int64)))
    z = linear(rows, detector.projection, shift)
    nearness = graph.add("ReduceMax", linear(z, detector.centres, offsets), axes=[1])
    squared = graph.add("Sub", graph.add("ReduceSumSquare", z, axes=[1]), graph.add("Add", nearness, nearness))
    return graph.add("Sqrt", graph.add("Relu", squared))
