"""Joining two classes of a task, and forgetting one."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from edge_secl.errors import InputError
from edge_secl.kinds import gaussian, ledger
from edge_secl.kinds.classes.merging import with_bases
from edge_secl.kinds.classes.parameters import Rows, rows_of, with_rows
from edge_secl.kinds.classes.pictures import without_keys
from edge_secl.kinds.classes.refit import ready
from edge_secl.kinds.good import carried_over
from edge_secl.kinds.metrics import relabelled
from edge_secl.model.structure import POOLED, Head, Task
from edge_secl.model.usual import with_light_relabelled


def join(task: Task, old: str, new: str) -> Task:
    """Join `old` to `new`, which then gets the probability of both. Each keeps its row, so they need not look alike."""
    task = ready(task)
    names = {key: task.classes[class_id] for key, class_id in rows_of(task).owners.items()}
    return _with_owners(task, {key: new if name == old else name for key, name in names.items()}, new)


def _with_owners(task: Task, names: dict[str, str], heir: str | None = None) -> Task:
    """The task with each row given to the class in `names`. A lost class's validation images count for `heir`."""
    classes, scores = tuple(name for name in task.classes if name in names.values()), task.record.validation
    usual = task.record.usual
    for name in set(task.classes).difference(classes):
        scores, usual = relabelled(scores, name, heir), with_light_relabelled(usual, name, heir)
    record, mark = replace(task.record, validation=scores, usual=usual), carried_over(task, classes)
    task = replace(task, classes=classes, record=record, pass_mark=mark)
    return with_rows(task, owners={key: classes.index(name) for key, name in names.items()})


def forgetting(task: Task, label: str, current: Task) -> Callable[[Task], Task | None]:
    """A function that removes the class from any version of the task.

    In copies of `task` it removes the class's rows. A task that `--replace` has superseded has other rows, so there the
    class is found by its name.
    """
    keys = _keys_of(task, label)
    if label not in current.classes and ledger.is_copy(task, current) and keys & rows_of(ready(current)).owners.keys():
        known = ", ".join(current.classes)
        raise InputError(f"Task {current.name!r} has no class {label!r}. Its classes are: {known}.")
    return lambda old: _without(old, keys if ledger.is_copy(old, task) else _keys_of(old, label))


def _keys_of(task: Task, name: str) -> set[str]:
    """The keys of a class's rows. They are the same in every version and copy of the task."""
    return {key for key, owner in rows_of(ready(task)).owners.items() if task.classes[owner] == name}


def _without(task: Task, gone: Collection[str]) -> Task | None:
    """The task without these rows, their lessons, and any class left with no row. Pass the result to `applied`.

    Even a version from before the class existed notes it as forgotten, so that no merge brings it back after a
    rollback.
    """
    if not gone:
        return task
    task = ready(ledger.approved(task))
    old, lessons = rows_of(task), ledger.of(task)
    names = {key: task.classes[class_id] for key, class_id in old.owners.items() if key not in gone}
    if not names:
        return None
    listed = ledger.listing(without_keys(ledger.closed(task), gone))
    still_open = tuple(lesson for lesson in without_keys(lessons.open, gone) if lesson.images)
    task = replace(task, ledger=replace(lessons, open=still_open, closed=listed))
    task = with_rows(_with_owners(task, names), forgotten=tuple(dict.fromkeys([*old.forgotten, *sorted(gone)])))
    rows = np.flatnonzero([key not in gone for key in old.keys])
    return with_bases(task if len(rows) == len(old.keys) else _with_only(task, rows), ())


def _with_only(task: Task, rows: np.ndarray) -> Task:
    assert task.gaussian is not None
    old, heads = rows_of(task), list[Head]()
    for head in task.parameters.heads:
        if np.count_nonzero(rows < head.bias.shape[0]) > (heads[-1].bias.shape[0] if heads else 0):
            heads.append(_head_of(head, rows))
    blend = old.blend if (rows < task.parameters.heads[0].bias.shape[0]).any() else None
    left = Rows(
        keys=tuple(old.keys[row] for row in rows),
        owners=old.owners,
        taught=tuple(old.taught[row] for row in rows),
        learned=int(np.count_nonzero(rows < old.learned)),
        evidence=replace(old.evidence, distances=np.asarray(old.evidence.distances)[rows]),
        blend=blend and replace(blend, offset=_head_of(blend.offset, rows)),
        shifts=None if old.shifts is None else np.asarray(old.shifts)[rows],
        bases=old.bases,
        forgotten=old.forgotten,
    )
    record = replace(task.record, taught=sum(left.taught))
    sums = gaussian.with_only(task.gaussian, rows.tolist()) if len(rows) else None
    if blend is None:
        record = replace(record, head="gaussian", kept=(0,) * len(record.kept))
        task = replace(task, reads=(), importance={})
    return replace(task, gaussian=sums, record=record).with_parameters(heads=tuple(heads), rows=left)


def _head_of(head: Head, rows: np.ndarray) -> Head:
    """The head with only these rows. Its weights are centred anew, since the old centre would reveal the lost mean."""
    rows = rows[rows < head.bias.shape[0]]
    taps = []
    for tap in head.taps:
        weight = np.asarray(tap.weight)[rows]
        taps.append(replace(tap, weight=weight - weight.mean(0) if tap.source == POOLED else weight))
    return replace(head, taps=tuple(taps), bias=np.asarray(head.bias)[rows])
