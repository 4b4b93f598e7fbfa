"""A task's logits, as nodes of the graph."""

import numpy as np

from edge_secl.features.cache import Rows
from edge_secl.features.frozen import batches
from edge_secl.kinds.classes.parameters import class_ids_of
from edge_secl.model.graph import Graph
from edge_secl.model.nodes import add_columns, add_reduced, add_sum, layer_graph
from edge_secl.model.session import Session
from edge_secl.model.structure import Head, Model, Task


def add_outputs(graph: Graph, task: Task) -> list[str]:
    return [graph.declare(graph.add("Identity", _logits(graph, task), name=task.output), [len(task.classes)])]


def _head(graph: Graph, head: Head) -> str:
    terms = [
        graph.add("Gemm", add_reduced(graph, tap.source, tap.reduce), graph.constant(tap.weight), transB=1)
        for tap in head.taps
    ]
    return graph.add("Mul", add_sum(graph, [*terms, graph.constant(head.bias)]), graph.constant(np.float32(head.scale)))


def _logits(graph: Graph, task: Task) -> str:
    """The task's logits.

    A later head decides between the old classes as a whole and the new; the old keep their odds.
    """
    logits, known = _head(graph, task.parameters.heads[0]), task.parameters.heads[0].bias.shape[0]
    for head in task.parameters.heads[1:]:
        scores, total = _head(graph, head), head.bias.shape[0]
        old, new = add_columns(graph, scores, 0, known), add_columns(graph, scores, known, total)
        share = graph.add("ReduceLogSumExp", old, axes=[1])
        divided = graph.add("Add", graph.add("LogSoftmax", logits, axis=1), share)
        logits, known = graph.add("Concat", divided, new, axis=1), total
    return logits if class_ids_of(task) == tuple(range(known)) else _joined(graph, logits, class_ids_of(task))


def _joined(graph: Graph, logits: str, class_ids: tuple[int, ...]) -> str:
    """A class with several rows gets the probability of them all."""
    by_class: list[list[str]] = [[] for _ in range(max(class_ids) + 1)]
    for row, class_id in enumerate(class_ids):
        by_class[class_id].append(add_columns(graph, logits, row, row + 1))
    sums = [graph.add("ReduceLogSumExp", graph.add("Concat", *rows, axis=1), axes=[1]) for rows in by_class]
    return graph.add("Concat", *sums, axis=1)


def task_logits(model: Model, task: Task, source: Rows, rows: np.ndarray) -> np.ndarray:
    """A task's logits from pixels or from cached maps, by the graph that will serve it."""
    graph = layer_graph(model)
    session = Session(graph.cut(list(source.read(rows[:1])), add_outputs(graph, task)))
    found: list[np.ndarray] = []
    for chosen in batches(rows, 2):
        values = {
            key: np.ascontiguousarray(value if key == "image" else value.transpose(0, 3, 1, 2).astype(np.float32))
            for key, value in source.read(chosen).items()
        }
        found += session(values).values()
    return np.concatenate(found)
