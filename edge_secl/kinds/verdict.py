"""Pass or fail, as nodes of the graph: an image fails when its score is above the pass mark, or it is unknown."""

import numpy as np
from onnx import TensorProto

from edge_secl.kinds.kind import kind_named
from edge_secl.model.graph import Graph
from edge_secl.model.structure import Task


def pass_output(task: Task) -> str | None:
    return "pass_" + task.output.removeprefix("logits_") if task.pass_mark else None


def score_value(task: Task) -> str:
    """The name of what is compared with the pass mark, float [N, 1]. It is no output of the file."""
    return f"{task.output}.score"


def add_verdict(graph: Graph, task: Task) -> str:
    """Add the task's pass output. Call it after `add_router`, which adds the novelty.

    The reasons to fail are added up as floats, because OpenCV 4.8 computes those correctly.
    """
    assert task.pass_mark is not None

    def above(value: str, limit: float) -> str:
        return graph.add("Cast", graph.add("Greater", value, graph.constant(np.float32(limit))), to=TensorProto.FLOAT)

    score = graph.declare(
        graph.add("Identity", kind_named(task.kind).add_score(graph, task), name=score_value(task)), [1]
    )
    faults = above(score, task.pass_mark.value)
    if task.gaussian:
        faults = graph.add("Add", faults, above(f"{task.output}.novelty", task.threshold))
    faults = graph.add("Squeeze", faults, graph.constant(np.array([1], np.int64)))
    passed = graph.add("Equal", faults, graph.constant(np.float32(0)), name=pass_output(task))
    return graph.declare(passed, [], TensorProto.BOOL)
