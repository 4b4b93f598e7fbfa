"""The pass mark of a task of classes, and the score that it applies to."""

from dataclasses import replace

import numpy as np

from edge_secl.model.graph import Graph
from edge_secl.model.structure import Task

LEFT_OUT = -1e30  # added to a log-probability, it takes that class out of a sum


def add_score(graph: Graph, task: Task) -> str:
    """The log-odds that the part is bad. Probabilities would round to 0 or 1, and tie."""
    assert task.pass_mark is not None
    good = np.isin(np.arange(len(task.classes)), task.pass_mark.good)
    logs = graph.add("LogSoftmax", task.output, axis=1)

    def total(chosen: np.ndarray) -> str:
        mask = graph.constant(np.where(chosen, 0, LEFT_OUT).astype(np.float32)[None])
        return graph.add("ReduceLogSumExp", graph.add("Add", logs, mask), axes=[1])

    return graph.add("Sub", total(~good), total(good))


def with_pass_mark(task: Task, score: float) -> Task:
    assert task.pass_mark is not None
    return replace(task, pass_mark=replace(task.pass_mark, value=score))
