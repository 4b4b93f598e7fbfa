"""A task as a function of its approved parameters and its open lessons, for every kind.

A lesson is open, folded or undone. Where two copies disagree, folded beats undone, and undone beats open.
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

MOST_CLOSED, MOST_CLOSED_BYTES = 1000, 1_000_000  # the lessons that a task lists beside its open ones


def of(task: Task) -> Ledger:
    """A task that was never taught has none stored. All its copies derive the same."""
    if task.ledger:
        return task.ledger
    kind = kind_named(task.kind)
    if not task.record.taught:
        return Ledger(kind.origin(task))
    return Ledger(kind.origin(task), folded=packed([int(parameters_digest(kind.weights(task))[:12], 16)]))  # by 0.2


def is_copy(task: Task, other: Task) -> bool:
    """Whether the two go back to one `learn`, or to one first lesson."""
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
    """What `closed` reads. Nothing that could stand for a picture is in it."""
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
    """With its open lessons still in its ledger, but out of its parameters. `applied` puts them in."""
    ledger = of(task)
    if state := ledger.approved:
        task = kind_named(task.kind).unapplied(task, state)
        task = replace(task, record=replace(task.record, taught=state.taught))
    return replace(task, ledger=replace(ledger, approved=None))


def applied(task: Task) -> Task | None:
    """A task that `approved` gave, as it answers. Any other is left as it is. None if no class is left."""
    if not task.ledger or task.ledger.approved:
        return task
    ledger, taught = task.ledger, kind_named(task.kind).taught(task, task.ledger.open)
    record = replace(taught.record, taught=task.record.taught + sum(lesson.images for lesson in ledger.open))
    ledger = replace(ledger, approved=_state(task) if ledger.open else None)
    return replace(taught, record=record, ledger=ledger) if taught.classes else None


def _state(task: Task) -> Approved:
    return Approved(task.gaussian, task.parameters, task.record.taught)


def with_lesson(task: Task, lesson: Lesson) -> Task:
    """`lesson` is the newest."""
    ledger = replace(of(task), open=(*of(task).open, lesson))
    if ledger.approved and (further := kind_named(task.kind).taught_further(task, lesson)):
        record = replace(further.record, taught=task.record.taught + lesson.images)
        return replace(further, record=record, ledger=ledger)
    taught = applied(approved(replace(task, ledger=ledger)))
    assert taught is not None
    return taught


def without(task: Task, undone: Collection[int]) -> Task:
    """With those of its open lessons taken back. It must then be `applied`."""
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
    """`without`, for any version. Lessons that are left open are applied again only if the store goes back to it."""
    rest = without(task, undone)
    return rest if rest is task or of(rest).open else applied(rest)


def relabelled(task: Task, old: str, new: str) -> Task:
    """Its open lessons follow a class that is renamed or joined, so that a picture taught again is known."""
    if not task.ledger:
        return task
    lessons = tuple(replace(lesson, label=new) if lesson.label == old else lesson for lesson in task.ledger.open)
    return replace(task, ledger=replace(task.ledger, open=lessons))


class Folding:
    """Folds lessons into each task that it is called with. The task answers as it did."""

    def __init__(self, lessons: Collection[int]) -> None:
        self._serials = lessons
        self._done: dict[str, Approved] = {}  # a store's versions mostly have the same approved parameters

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
    """An earlier version of the `current` task, to go back to. The lessons since count as undone."""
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
    gained: int  # lessons
    undone: list[Lesson]  # our open ones that the other copy had taken back
    returned: list[str]  # the ids of those that one copy had taken back, and the other has folded in


def merged(ours: Task, theirs: Task, earlier: Sequence[Task]) -> Merged:
    """`earlier` are other versions of either copy."""
    kind, here, there = kind_named(ours.kind), of(ours), of(theirs)
    listed = {lesson.serial: lesson for lesson in (*closed(theirs), *closed(ours))}
    listed |= {lesson.serial: lesson for lesson in closed(theirs) if lesson.serial not in serials(here.folded)}
    folded = serials(here.folded) | serials(there.folded)
    taken_back = serials(here.undone) | serials(there.undone)
    either = sorted({x.serial: x for x in (*there.open, *here.open)}.values(), key=lambda lesson: lesson.serial)
    standing = [lesson for lesson in either if lesson.serial not in folded and lesson.serial not in taken_back]
    lessons = tuple(sorted({x.digest: x for x in standing}.values(), key=lambda x: x.serial))  # a picture's last label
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
