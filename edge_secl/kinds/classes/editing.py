"""Joining two classes of a task, and forgetting one."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from edge_secl.errors import InputError
from edge_secl.kinds.classes import lineage
from edge_secl.kinds.classes.intake import is_copy, lessons_of
from edge_secl.kinds.classes.parameters import Lessons, class_ids_of
from edge_secl.kinds.classes.refit import ready
from edge_secl.kinds.good import carried_over
from edge_secl.kinds.metrics import relabelled
from edge_secl.model.structure import POOLED, Head, Task


def join(task: Task, old: str, new: str) -> Task:
    """`new` gets the probability of both. Each keeps its row, so classes that look nothing alike can be joined."""
    task = ready(task)
    lessons, classes = lessons_of(task), tuple(name for name in task.classes if name != old)
    names = (task.classes[class_id] for class_id in lessons.class_ids)
    class_ids = tuple(classes.index(new if name == old else name) for name in names)
    record = replace(task.record, validation=relabelled(task.record.validation, old, new))
    task = replace(task, pass_mark=carried_over(task, classes))
    return replace(task, classes=classes, record=record).with_parameters(lessons=replace(lessons, class_ids=class_ids))


def forgetting(task: Task, label: str, current: Task) -> Callable[[Task], Task | None]:
    """A task that `--replace` ended has rows of its own, so there the class goes by its name."""
    keys = keys_of(task, label)
    if label not in current.classes and is_copy(task, current) and set(keys) & set(lessons_of(current).keys):
        raise InputError(
            f"Task {current.name!r} has no class {label!r}. Its classes are: {', '.join(current.classes)}."
        )
    return lambda old: without_rows(old, keys if is_copy(old, task) else keys_of(old, label))


def keys_of(task: Task, name: str) -> list[str]:
    """The rows of a class, which go by the same keys in every version and copy of the task."""
    lessons = lessons_of(task)
    return [key for key, owner in zip(lessons.keys, lessons.class_ids, strict=True) if task.classes[owner] == name]


def without_rows(task: Task, gone: Collection[str]) -> Task | None:
    """The task without these rows, and without the classes that have no other. None if nothing is left."""
    rows = np.flatnonzero([key not in gone for key in lessons_of(task).keys])
    if len(rows) == len(class_ids_of(task)):
        return task
    if not len(rows):
        return None
    task = ready(task)
    lessons, owners = lessons_of(task), [task.classes[class_ids_of(task)[row]] for row in rows]
    classes = tuple(name for name in task.classes if name in owners)

    heads: list[Head] = []
    for head in task.parameters.heads:
        if np.count_nonzero(rows < head.bias.shape[0]) > (heads[-1].bias.shape[0] if heads else 0):
            heads.append(_with_rows(head, rows))
    blend = lessons.blend if rows[0] < task.parameters.heads[0].bias.shape[0] else None
    totals = lineage.without(lineage.totals_of(task), gone)
    bases = tuple(base for base in (lineage.without(base, gone) for base in lessons.lineage.bases) if base.keys)
    forgotten = tuple(dict.fromkeys([*lessons.lineage.forgotten, *gone]))
    lessons = Lessons(
        totals.keys,
        tuple(map(classes.index, owners)),
        totals.taught,
        int(np.count_nonzero(rows < lessons.learned_rows)),
        replace(lessons.lineage, bases=bases, forgotten=forgotten),
        replace(lessons.evidence, distances=np.asarray(lessons.evidence.distances)[rows]),
        blend and replace(blend, offset=_with_rows(blend.offset, rows)),
    )
    record = replace(task.record, taught=sum(totals.taught))
    for name in set(task.classes).difference(classes):
        record = replace(record, validation=relabelled(record.validation, name, None))
    if blend is None:
        record = replace(record, head="gaussian", kept=(0,) * len(record.kept))
        task = replace(task, reads=(), importance={})
    task = replace(task, pass_mark=carried_over(task, classes))
    task = replace(task, classes=classes, gaussian=totals.gaussian, record=record)
    return task.with_parameters(heads=tuple(heads), lessons=lessons)


def _with_rows(head: Head, rows: np.ndarray) -> Head:
    """Weights on the pooled features are centred anew: their old centre would give the missing row's mean away."""
    rows = rows[rows < head.bias.shape[0]]
    taps = []
    for tap in head.taps:
        weight = np.asarray(tap.weight)[rows]
        taps.append(replace(tap, weight=weight - weight.mean(0) if tap.source == POOLED else weight))
    return replace(head, taps=tuple(taps), bias=np.asarray(head.bias)[rows])
