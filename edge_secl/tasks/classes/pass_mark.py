"""The pass mark of a task of classes: the score that it applies to, and how it follows the classes."""

from dataclasses import replace

import numpy as np

from edge_secl.core.names import some
from edge_secl.errors import InputError
from edge_secl.model.graph import Graph
from edge_secl.model.pass_mark import PassMark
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


def carried_over(task: Task, classes: tuple[str, ...]) -> PassMark | None:
    """The task's pass mark once it has only `classes`. So a class that is joined to another takes that one's side."""
    if task.pass_mark is None:
        return None
    names = [task.classes[class_id] for class_id in task.pass_mark.good]
    good = tuple(class_id for class_id, name in enumerate(classes) if name in names)
    return replace(task.pass_mark, good=good)


def require_both_sides(task: Task) -> None:
    """Refuse a change that leaves a pass mark with nothing to tell apart."""
    if task.pass_mark and not 0 < len(task.pass_mark.good) < len(task.classes):
        raise InputError(
            f"This would leave the pass mark of {task.name!r} with no {'bad' if task.pass_mark.good else 'good'} class "
            f"among {some(task.classes)}, so nothing was changed. First choose other good classes with `edge-secl tune "
            "--good`, or `rename` a class, or `forget` the task and learn it again."
        )
