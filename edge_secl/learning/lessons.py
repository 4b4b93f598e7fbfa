"""The route that `teach` and `learn --extend` share: from labelled features to a changed task."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_secl.core.names import near_names, some
from edge_secl.errors import InputError
from edge_secl.features.frozen import Features
from edge_secl.kinds.kind import kind_named
from edge_secl.kinds.lesson import Lesson, Outcome
from edge_secl.kinds.metrics import tallied
from edge_secl.model.structure import Task
from edge_secl.store import Store


def give_lesson(
    task: Task, names: Sequence[str], labels: np.ndarray, images: np.ndarray, features: Features, place: str
) -> Outcome:
    """`labels` has a place in `names` for each image of `features`. Names that the task lacks become classes."""
    added = new_classes(task, names)
    classes = (*task.classes, *added)
    class_ids = np.array([classes.index(name) for name in names])[labels]
    outcome = kind_named(task.kind).teach(task, Lesson(classes, class_ids, images, features, place))

    record = outcome.task.record
    validation = {**record.validation, **tallied(classes, record.validation.get("confusion", {}))}
    record = replace(record, validation=validation, taught=record.taught + len(images))
    notes = (*_near_warnings(task, added), *outcome.notes)
    if task.pass_mark and task.pass_mark.tuning:
        notes += (f"The pass mark of {task.name!r} is due to be checked again. Run `edge-secl tune`.",)
    return replace(outcome, task=replace(outcome.task, record=record), notes=notes)


def new_classes(task: Task, names: Sequence[str]) -> list[str]:
    added = [name for name in names if name not in task.classes]
    if added and kind_named(task.kind).classes:
        raise InputError(
            f"{task.name!r} is a {task.kind} task, so the label is one of {some(task.classes)}, not {some(added)}."
        )
    return added


def unlike(outcome: Outcome, before: Task, names: Sequence[str]) -> np.ndarray:
    """True for the images that `before` called unknown. `names` are their labels: a new class is expected to differ."""
    return (np.nan_to_num(outcome.novelty) > before.threshold) & np.isin(names, before.classes)


def unlike_warning(task: str, paths: Sequence[str]) -> str:
    return (
        f"Unlike the other images of {task!r}, but taught all the same: {some(paths)}. If that was a slip, "
        "`edge-secl rollback` undoes the lesson."
    )


def _near_warnings(task: Task, added: Sequence[str]) -> Iterator[str]:
    for name in added:
        if near := near_names(name, task.classes):
            yield (
                f"{name!r} is a new class, beside {near[0]!r}. If they are one, join them with "
                "`edge-secl rename NEW OLD --join`."
            )


def place_of(store: Store) -> str:
    """Differs between the copies of a store, which is how one notices that it has parted from the others.

    A cloned disk sits in a board with other network addresses; a container shows none, so there each boot counts as a
    board. A copied folder may get the inode of a deleted one, so the age of its files follows, once it has any.
    """
    addresses = sorted((port.parent / "address").read_text() for port in Path("/sys/class/net").glob("*/device"))
    board = addresses or Path("/proc/sys/kernel/random/boot_id").read_text()
    folder = hashlib.sha256(repr((board, str(store.path), store.path.stat().st_ino)).encode()).hexdigest()[:16]
    ages = [path.stat().st_ctime_ns for path in store.path.glob("tensors/*")]
    return f"{folder}:{min(ages) if ages else ''}"
