"""Renaming, joining and forgetting classes. A block keeps its weights, and only says other names for what it finds."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from edge_secl.errors import InputError
from edge_secl.kinds import ledger
from edge_secl.kinds.objects.parameters import Block, Finder, finder_of
from edge_secl.model.ledger import Lesson
from edge_secl.model.pass_mark import Expected, PassMark
from edge_secl.model.structure import Task


def relabelled(task: Task, old: str, new: str) -> Task:
    """With `old` called `new`. If the task has `new` already, that now counts the objects of both."""
    changed = _with_blocks(task, lambda block: [new if name == old else name for name in block.labels])
    joins = new in task.classes
    classes = tuple(new if name == old else name for name in task.classes if not (joins and name == old))
    record = replace(task.record, validation=_figures(task.record.validation, old, None if joins else new))
    return replace(changed, classes=classes, record=record, pass_mark=_expected(task.pass_mark, old, new, joins))


def forgetting(task: Task, label: str, current: Task) -> Callable[[Task], Task | None]:
    """A function that removes the class from any version of the task, even one in which it had another name."""
    if current.pass_mark and any(x.label == label for x in current.pass_mark.expected):
        raise InputError(
            f"The pass mark of {current.name!r} expects a count of {label!r}, so nothing was changed. Take that "
            "count out of the pass mark first. `edge-secl tune --expect` sets the counts."
        )
    gone = {(x.name, i) for x in finder_of(task).blocks for i, name in enumerate(x.labels) if name == label}

    def without(old: Task) -> Task | None:
        copy = ledger.is_copy(old, task)

        def labels(block: Block) -> list[str | None]:
            lost = [(block.name, i) in gone if copy else name == label for i, name in enumerate(block.labels)]
            return [None if is_lost else name for name, is_lost in zip(block.labels, lost, strict=True)]

        left = {name for block in finder_of(old).blocks for name in labels(block)}
        classes = tuple(name for name in old.classes if name in left)
        record = replace(old.record, validation=_figures(old.record.validation, label, None))
        return replace(_with_blocks(old, labels), classes=classes, record=record) if classes else None

    return without


def _with_blocks(task: Task, labels: Callable[[Block], list[str | None]]) -> Task:
    """The task with new `labels` in every block, also in approved ones and open lessons, so that no undo reverts it."""

    def edited(block: Block) -> Block:
        return replace(block, renamed=tuple(labels(block)))

    def finder(old: Finder) -> Finder:
        return replace(old, blocks=tuple(map(edited, old.blocks)))

    def lesson(old: Lesson) -> Lesson:
        return replace(old, added=replace(old.added, block=edited(old.added.block))) if old.added.block else old

    if lessons := task.ledger:
        approved = lessons.approved and replace(lessons.approved, parameters=finder(lessons.approved.parameters))
        task = replace(task, ledger=replace(lessons, approved=approved, open=tuple(map(lesson, lessons.open))))
    return replace(task, parameters=finder(finder_of(task)))


def _figures(measured: Mapping[str, Any], old: str, new: str | None) -> Mapping[str, Any]:
    """The measured figures, with the class `old` renamed to `new`, or removed if that is None."""
    if "per_class" not in measured:
        return measured
    rows = {new if name == old else name: row for name, row in measured["per_class"].items() if new or name != old}
    return {**measured, "per_class": rows}


def _expected(mark: PassMark | None, old: str, new: str, joins: bool) -> PassMark | None:
    """The pass mark after a rename or a join. Joined counts are added; if one had no upper limit, the sum has none."""
    both = [x for x in mark.expected if x.label == old or (joins and x.label == new)] if mark else []
    if not (mark and both):
        return mark
    limits = [x.most for x in both if x.most is not None]
    summed = Expected(new, sum(x.least for x in both), sum(limits) if len(limits) == 1 + joins else None)
    return replace(mark, expected=tuple(dict.fromkeys(summed if x in both else x for x in mark.expected)))
