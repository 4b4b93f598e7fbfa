"""`tune --expect`: a picture passes when it has the expected number of objects of each named class."""

import re
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from edge_secl.core.names import normal_name, some
from edge_secl.errors import InputError
from edge_secl.kinds.objects.answers import output_named
from edge_secl.model.graph import Graph
from edge_secl.model.pass_mark import Expected, PassMark
from edge_secl.model.structure import Task

ANY = "any"  # `--expect any` removes the pass mark
_RANGE = re.compile(r"(\d{1,6})?\s*(\.\.)?\s*(\d{1,6})?")


def expecting(task: Task, given: Sequence[str]) -> PassMark | None:
    """From LABEL=N, LABEL=N..M, LABEL=N.. and LABEL=..M."""
    if list(given) == [ANY]:
        return None
    expected: dict[str, Expected] = {}
    for text in given:
        label, equals, counts = map(normal_name, text.rpartition("="))
        found = _RANGE.fullmatch(counts)
        if not (equals and found and (found[1] or found[3])) or (found[3] and not found[2]):
            raise InputError(f"--expect cannot be {text!r}. Give a class and a count: screw=4, screw=3..5 or screw=1..")
        if label not in task.classes:
            raise InputError(f"{task.name!r} has no class {label!r}. Its classes are {some(task.classes, 20)}.")
        if label in expected:
            raise InputError(f"--expect names {label!r} twice. For a range, write {label}=3..5.")
        least = int(found[1] or 0)
        most = least if not found[2] else int(found[3]) if found[3] else None
        if most is not None and most < least:
            raise InputError(f"No count lies in {counts}. Put the lower one first.")
        expected[label] = Expected(label, least, most)
    return PassMark((), 0.5, expected=tuple(expected.values()))


def add_miscounts(graph: Graph, task: Task, marks: Sequence[float]) -> str:
    """By how many objects the counts lie outside what is expected, float [N, 1].

    A class that the task has lost, by `undo`, cannot be counted, so it fails every picture.
    """
    assert task.pass_mark is not None

    def constant(value: float) -> str:
        return graph.constant(np.float32(value))

    ids = graph.add("Cast", output_named(task, "class_ids"), to=TensorProto.FLOAT)
    along, total = graph.constant(np.array([1], np.int64)), None
    for label, least, most in ((x.label, x.least, x.most) for x in task.pass_mark.expected):
        class_id = task.classes.index(label) if label in task.classes else -1
        sure = graph.add("Not", graph.add("Less", task.output, constant(marks[class_id])))
        found = graph.add("And", graph.add("Equal", ids, constant(class_id)), sure)
        count = graph.add("ReduceSum", graph.add("Cast", found, to=TensorProto.FLOAT), along)
        off = graph.add("Relu", graph.add("Sub", constant(least if class_id >= 0 else 1), count))
        if most is not None:
            off = graph.add("Add", off, graph.add("Relu", graph.add("Sub", count, constant(most))))
        total = graph.add("Add", total, off) if total else off
    assert total is not None
    return total
