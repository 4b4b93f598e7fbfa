"""What a store keeps: which versions, and which lessons stay open."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from edge_secl.kinds import ledger
from edge_secl.model.ledger import Lesson
from edge_secl.model.structure import Task
from edge_secl.store.tensors import tensors_in
from edge_secl.store.versions import Verb, Version

KEPT_VERSIONS = 10
OPEN_FOR = timedelta(days=30)
FEWEST_OPEN = 200  # a task's newest lessons of one picture, up to this many, stay open until they are too old
# Past this many open lessons, the oldest are folded in as one batch, because every folding rewrites all versions.
MOST_OPEN = 240
MOST_OPEN_BYTES = 20_000_000  # the most that one task's open lessons may hold


def kept(versions: Sequence[Version]) -> list[Version]:
    """The versions to keep: the newest few, those with a name, and those made by the last `learn` and `tune`."""
    groups = (Verb.LEARN, Verb.REPLACE), (Verb.TUNE,)
    last = [max((i for i, version in enumerate(versions) if version.verb in verbs), default=-1) for verbs in groups]
    return [x for i, x in enumerate(versions) if x.name or i in last or i >= len(versions) - KEPT_VERSIONS]


def due(versions: Sequence[Version]) -> set[int]:
    """The serials of the lessons to fold in: those that are too old, and those over the current version's limits."""
    oldest = (datetime.now(timezone.utc) - OPEN_FOR).isoformat(timespec="seconds")
    found = {lesson.serial for lesson in open_in(versions) if lesson.time < oldest}
    for task in (task for version in versions[-1:] for task in version.contents.tasks if task.ledger):
        found.update(lesson.serial for lesson in _surplus(ledger.of(task).open))
    return found


def open_in(versions: Sequence[Version]) -> set[Lesson]:
    tasks = {task for version in versions for task in version.contents.tasks}
    return {lesson for task in tasks if task.ledger for lesson in task.ledger.open}


def _surplus(lessons: Sequence[Lesson]) -> list[Lesson]:
    """The lessons over the limits, oldest first. The newest is never among them, so it can always be undone."""
    sizes = {lesson: sum(tensor.nbytes for tensor in tensors_in(lesson.added)) for lesson in lessons}
    spared = {*[lesson for lesson in lessons if lesson.images == 1][-FEWEST_OPEN:], *lessons[-1:]}
    count, size, surplus = len(lessons), sum(sizes.values()), []
    most = FEWEST_OPEN if count > MOST_OPEN else MOST_OPEN
    for lesson in lessons:
        recent_batch = lesson.images > 1 and lesson in lessons[-FEWEST_OPEN:]
        if lesson not in spared and (size > MOST_OPEN_BYTES or (count > most and not recent_batch)):
            surplus.append(lesson)
            count, size = count - 1, size - sizes[lesson]
    return surplus


def within_bounds(versions: Sequence[Version]) -> list[Version]:
    return with_folded(versions, due(versions))


def with_folded(versions: Sequence[Version], serials: Collection[int]) -> list[Version]:
    """The versions with these lessons folded in, so that their own data is gone. No version's answers change."""
    return rewritten(versions, ledger.Folding(serials), same_answers=True) if serials else list(versions)


def rewritten(
    versions: Sequence[Version], change: Callable[[Task], Task | None], same_answers: bool = False
) -> list[Version]:
    """The versions with `change` applied to every task in them."""
    changed = {task: change(task) for task in {task: None for version in versions for task in version.contents.tasks}}
    return [replace(x, contents=x.contents.with_each(changed.__getitem__, same_answers)) for x in versions]
