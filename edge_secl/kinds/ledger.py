"""Keeps track of a task's lessons, for every kind of task.

A task is computed from its approved parameters and its open lessons. An open lesson can be undone. A folded one has
become part of the approved parameters for good. Where two copies of a task disagree about a lesson, folded wins over
undone, and undone over open.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge_secl.kinds.kind import kind_named
from edge_secl.kinds.lesson import Parted
from edge_secl.model.ledger import Approved, Ledger, Lesson
from edge_secl.model.structure import Task
from edge_secl.model.tensors import Tensor, parameters_digest

MOST_CLOSED, MOST_CLOSED_BYTES = 1000, 1_000_000  # limits on the list of a task's folded and undone lessons


def of(task: Task) -> Ledger:
    """The task's ledger. A task that was never taught stores none, and all its copies derive the same one."""
    if task.ledger:
        return task.ledger
    kind = kind_named(task.kind)
    if not task.record.taught:
        return Ledger(kind.origin(task))
    # Release 0.2 taught it. Those lessons count as one folded lesson, whose serial comes from the weights.
    return Ledger(kind.origin(task), folded=packed([int(parameters_digest(kind.weights(task))[:12], 16)]))


def is_copy(task: Task, other: Task) -> bool:
    """Whether the two are copies of one task: they go back to the same `learn`, or the same first lesson."""
    return task.kind == other.kind and of(task).origin == of(other).origin


def serials(tensor: Tensor | None) -> frozenset[int]:
    return frozenset(() if tensor is None else np.asarray(tensor).tolist())


def packed(numbers: Collection[int]) -> Tensor | None:
    return np.array(sorted(numbers), np.uint64) if numbers else None


def closed(task: Task) -> list[Lesson]:
    """The newest lessons that are folded or undone, oldest first."""
    stored = task.ledger and task.ledger.closed
    return [] if stored is None else [Lesson(**entry) for entry in json.loads(np.asarray(stored).tobytes())]


def listing(lessons: Iterable[Lesson]) -> Tensor | None:
    """The lessons packed as JSON in a tensor, for `closed` to read. Nothing derived from their pictures is kept."""
    entries, size = [], 0
    for _, lesson in sorted({lesson.serial: lesson for lesson in lessons}.items(), reverse=True)[:MOST_CLOSED]:
        entries.append(json.dumps(vars(replace(lesson, digest="", added=None))))
        if (size := size + len(entries[-1])) > MOST_CLOSED_BYTES:
            break
    return np.frombuffer(f"[{','.join(reversed(entries))}]".encode(), np.uint8) if entries else None


def counted(task: Task) -> list[Lesson]:
    """The listed lessons that the task's answers rest on, oldest first."""
    if not task.ledger:
        return []
    folded = serials(task.ledger.folded)
    return sorted(
        [*(x for x in closed(task) if x.serial in folded and x.images), *task.ledger.open], key=lambda x: x.serial
    )


def approved(task: Task) -> Task:
    """The task with only its approved parameters. Its ledger still has the open lessons, which `applied` puts back."""
    ledger = of(task)
    if state := ledger.approved:
        task = kind_named(task.kind).unapplied(task, state)
        task = replace(task, record=replace(task.record, taught=state.taught))
    return replace(task, ledger=replace(ledger, approved=None))


def applied(task: Task) -> Task | None:
    """The task with its open lessons applied, ready to answer. None if it is left with no class.

    A task whose lessons are already applied is returned as it is.
    """
    if not task.ledger or task.ledger.approved:
        return task
    ledger, taught = task.ledger, kind_named(task.kind).taught(task, task.ledger.open)
    record = replace(taught.record, taught=task.record.taught + sum(lesson.images for lesson in ledger.open))
    ledger = replace(ledger, approved=_state(task) if ledger.open else None)
    return replace(taught, record=record, ledger=ledger) if taught.classes else None


def _state(task: Task) -> Approved:
    return Approved(task.gaussian, task.parameters, task.record.taught)


def with_lesson(task: Task, lesson: Lesson) -> Task:
    """The task with one more lesson, applied after all the others."""
    ledger = replace(of(task), open=(*of(task).open, lesson))
    if ledger.approved and (further := kind_named(task.kind).taught_further(task, lesson)):
        record = replace(further.record, taught=task.record.taught + lesson.images)
        return replace(further, record=record, ledger=ledger)
    taught = applied(approved(replace(task, ledger=ledger)))
    assert taught is not None
    return taught


def without(task: Task, undone: Collection[int]) -> Task:
    """The task without the open lessons that have these serials. Pass the result to `applied`."""
    gone = [lesson for lesson in (task.ledger.open if task.ledger else ()) if lesson.serial in undone]
    if not gone:
        return task
    task, ledger = approved(task), of(task)
    asked_again = [replace(lesson, names=(), was=()) for lesson in gone if lesson.reply]
    ledger = replace(
        ledger,
        approved=None,
        open=tuple(lesson for lesson in ledger.open if lesson not in gone),
        undone=packed(serials(ledger.undone).union(lesson.serial for lesson in gone)),
        closed=listing([*closed(task), *asked_again]) if asked_again else ledger.closed,
    )
    return replace(task, ledger=ledger)


def erased(task: Task, undone: Collection[int]) -> Task | None:
    """Like `without`, for any stored version. Its other open lessons are applied again only if it is restored."""
    rest = without(task, undone)
    return rest if rest is task or of(rest).open else applied(rest)


def relabelled(task: Task, old: str, new: str) -> Task:
    """The task with the label `old` changed to `new` in its open lessons, so that a repeated lesson
    is still noticed.
    """
    if not task.ledger:
        return task
    lessons = tuple(replace(lesson, label=new) if lesson.label == old else lesson for lesson in task.ledger.open)
    return replace(task, ledger=replace(task.ledger, open=lessons))


class Folding:
    """Folds these lessons into each task that it is called with. No answer changes."""

    def __init__(self, lessons: Collection[int]) -> None:
        self._serials = lessons
        self._done: dict[str, Approved] = {}  # a cache, since most versions have the same approved parameters

    def __call__(self, task: Task) -> Task:
        gone = [lesson for lesson in (task.ledger.open if task.ledger else ()) if lesson.serial in self._serials]
        if not gone:
            return task
        kind, ledger, before = kind_named(task.kind), of(task), approved(task)
        left, folded = tuple(lesson for lesson in ledger.open if lesson not in gone), serials(ledger.folded)

        def after() -> Task:
            taught = task if ledger.approved and not left else kind.taught(before, gone)
            record = replace(taught.record, taught=before.record.taught + sum(lesson.images for lesson in gone))
            return kind.folding(replace(taught, record=record), before, folded)

        now = folded.union(lesson.serial for lesson in gone)
        rest = replace(ledger, approved=None, open=left, folded=packed(now), closed=listing([*closed(task), *gone]))
        if not left:
            return replace(after(), ledger=rest)
        key = repr((ledger.approved or _state(task), sorted(now)))
        state = self._done[key] = self._done.get(key) or _state(after())
        task = replace(task, ledger=replace(rest, approved=state))
        return task if ledger.approved else approved(task)


def restored(task: Task, current: Task | None) -> Task:
    """An earlier version of the `current` task, ready to be restored. The lessons given since count as undone."""
    task = (applied(task) or task) if task.ledger and task.ledger.open else task
    if not (current and current.ledger and is_copy(task, current)):
        return task
    ledger, since = of(task), current.ledger
    undone = serials(ledger.undone).union(_held(since), serials(since.undone)) - _held(ledger)
    if undone == serials(ledger.undone):
        return task
    replies = [replace(x, names=(), was=()) for x in (*closed(current), *since.open) if x.reply and x.serial in undone]
    listed = listing([*replies, *closed(task)]) if replies else ledger.closed
    return replace(task, ledger=replace(ledger, undone=packed(undone), closed=listed))


def _held(ledger: Ledger) -> frozenset[int]:
    return serials(ledger.folded).union(lesson.serial for lesson in ledger.open)


class Merged(NamedTuple):
    task: Task | None  # ours itself, if the other copy had nothing new
    gained: int  # how many lessons it gained
    undone: list[Lesson]  # our open ones that the other copy had taken back
    returned: list[str]  # the ids of those that one copy had taken back, and the other has folded in


def merged(ours: Task, theirs: Task, earlier: Sequence[Task]) -> Merged:
    """Merge the lessons of two copies of a task. `earlier` are other versions of either copy."""
    kind, here, there = kind_named(ours.kind), of(ours), of(theirs)
    listed = {lesson.serial: lesson for lesson in (*closed(theirs), *closed(ours))}
    listed |= {lesson.serial: lesson for lesson in closed(theirs) if lesson.serial not in serials(here.folded)}
    folded = serials(here.folded) | serials(there.folded)
    taken_back = serials(here.undone) | serials(there.undone)
    either = sorted({x.serial: x for x in (*there.open, *here.open)}.values(), key=lambda lesson: lesson.serial)
    standing = [lesson for lesson in either if lesson.serial not in folded and lesson.serial not in taken_back]
    # Of several lessons on the same pictures, only the last one stays.
    lessons = tuple(sorted({x.digest: x for x in standing}.values(), key=lambda x: x.serial))
    undone = taken_back.union(lesson.serial for lesson in standing if lesson not in lessons) - folded
    lessons = tuple(lesson for lesson in kind.admitted(ours, lessons) if lesson.images)
    returned = [listed[serial].id if serial in listed else str(serial) for serial in sorted(taken_back & folded)]
    entries = listing(kind.admitted(ours, tuple(listed.values())))
    ledger = Ledger(here.origin, None, lessons, packed(folded), packed(undone), entries)
    if (lessons, folded) == (here.open, serials(here.folded)):
        same = undone == serials(here.undone)
        return Merged(ours if same else replace(ours, ledger=replace(ledger, approved=here.approved)), 0, [], returned)

    copies = [(approved(task), serials(of(task).folded)) for task in earlier if is_copy(task, ours)]
    counts = {serial: lesson.counts for serial, lesson in listed.items()}
    parted = Parted(serials(here.folded), serials(there.folded), counts, copies)
    task = kind.merged(kind.teachable(approved(ours)), kind.teachable(approved(theirs)), parted)
    lost = [lesson for lesson in here.open if lesson.serial in undone]
    return Merged(applied(replace(task, ledger=ledger)), len(_held(ledger) - _held(here)), lost, returned)
