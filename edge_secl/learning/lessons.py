"""The route that `teach` and `learn --extend` share: from labelled features to a task with one more open lesson."""

import getpass
import hashlib
import secrets
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timezone

import numpy as np

from edge_secl.core.names import near_names, some
from edge_secl.errors import HarmError, InputError
from edge_secl.features.frozen import Features, batches
from edge_secl.kinds import ledger
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.courses import Trained
from edge_secl.kinds.kind import kind_named
from edge_secl.kinds.lesson import Given
from edge_secl.learning.cached_answers import answers
from edge_secl.learning.run import Run
from edge_secl.model.ledger import Lesson
from edge_secl.model.structure import Model, Task

SURE = 0.9  # a lesson is doubtful if it contradicts an answer with this confidence
MOST_NAMED = 100  # the most pictures whose names a lesson keeps
LONGEST_NAME = 255  # of a longer name, only the end is kept
RANDOM_BITS = 12  # a serial is a time in microseconds, followed by so many random bits
FORCE = "Nothing was changed. To go ahead all the same, give --force (force=true)."


@dataclass(frozen=True)
class Request:
    id: str | None = None
    by: str | None = None
    force: bool = False
    check: Callable[[Task, Task], str | None] = lambda before, after: None  # what the change costs, if too much
    names: Sequence[str | None] = ()  # to list the pictures under, in place of their paths
    trained: Trained | None = None  # on these pictures, by the kind's own trainer


@dataclass(frozen=True)
class Outcome:
    """The lists have an entry for each picture."""

    task: Task  # unchanged if it had this lesson already
    lesson: Lesson
    replaced: list[str]  # the ids of lessons that gave the same pictures another label
    paths: list[str]
    now: list[str | None]  # the label that it gets
    right: list[bool]
    novelty: list[float | None]  # beforehand; None where the task knew too little to tell
    unlike: list[bool]  # the task called it unknown, and its class is not new
    notes: list[str]


def give(model: Model, task: Task, run: Run, features: Features, request: Request) -> Outcome:
    """Labels that the task lacks become classes. Where the disk is short, only a sample of pictures has its maps."""
    kind = kind_named(task.kind)
    images = np.intersect1d(run.dataset.train, features.maps.rows) if features.maps else run.dataset.train
    samples = list(map(run.samples().__getitem__, images))
    labels, paths = [sample.label for sample in samples], [str(sample.source) for sample in samples]
    label, added_classes = kind.lesson_label(task, samples, bool(request.trained)), new_classes(task, labels)

    def answered(version: Task) -> list[Prediction]:
        return [_brief(answer) for answer in answers(model, version, features, images)] if version.classes else []

    # A lesson that gave the same pictures another label is taken back first; but one picture may add several classes.
    digest = _digest(run, images, label if request.trained else None)
    before = kind.teachable(replace(task, ledger=ledger.of(task)))
    same = [lesson for lesson in ledger.of(before).open if lesson.digest == digest]
    replaced = [lesson for lesson in same if lesson.label != label or samples[0].truth is not None]
    if replaced:
        before = ledger.without(before, [lesson.serial for lesson in replaced])
        before = ledger.applied(before) or kind.taught(before, ())  # the latter has no class left
    given = Given(samples, images, features, answered(before), request.trained)
    was = answered(task) if replaced else given.was
    judged: Sequence[Prediction | None] = given.was if given.was and kind.knows_enough(before) else [None] * len(images)
    unlike = [bool(x and x.unknown) and wanted in before.classes for x, wanted in zip(judged, labels, strict=True)]

    if same and not replaced:
        after, lesson = task, same[-1]
        notes = [f"The lesson {lesson.id} has taught just this already, so nothing was added."]
    else:
        added, counts = kind.lesson(ledger.approved(before), before, given)
        lesson = Lesson(
            id=request.id or secrets.token_hex(4),
            serial=_serial(task),
            time=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            by=request.by or _user(),
            label=label,
            images=len(images),
            names=tuple(_name(run, request, row) for row in images[:MOST_NAMED]),
            was=tuple(map(kind.said, was[:MOST_NAMED])) or (None,) * len(paths[:MOST_NAMED]),
            doubt=_doubt(before, labels, judged, unlike),
            counts=counts,
            digest=digest,
            added=added,
        )
        after = ledger.with_lesson(before, lesson)
        cost = kind.harm(ledger.approved(before), before, after, given, added) if given.was else None
        if not request.force and (cost := cost or (request.check(task, after) if was else None)):
            raise HarmError(f"{cost} {FORCE}")
        if cost:
            after = with_newest(after, lesson := replace(lesson, doubt=f"It was forced. {cost}"))
        notes = [*_notes(task, lesson, added_classes), *kind.remarks(task if was else after, after)]

    answers_now, new = answered(after), [name for name in after.classes if name not in task.classes]
    now, view = list(map(kind.said, answers_now)), model.view.framing.size
    right = [not kind.mistakes(*pair, view, new) for pair in zip(samples, answers_now, strict=True)]
    novelty = [answer.novelty if answer else None for answer in judged]
    return Outcome(after, lesson, [old.id for old in replaced], paths, now, right, novelty, unlike, notes)


def with_newest(task: Task, lesson: Lesson) -> Task:
    """Replace the newest lesson with `lesson`, which differs from it only in its description."""
    return replace(task, ledger=replace(ledger.of(task), open=(*ledger.of(task).open[:-1], lesson)))


def new_classes(task: Task, names: Sequence[str]) -> list[str]:
    kind = kind_named(task.kind)
    added = [name for name in dict.fromkeys(names) if name not in (kind.classes or task.classes)]
    if kind.added is None:
        raise InputError(f"{task.name!r} is a {task.kind} task, which takes no lessons. Use `learn --replace`.")
    if added and kind.classes:
        raise InputError(
            f"{task.name!r} is a {task.kind} task, so the label is one of {some(task.classes)}, not {some(added)}."
        )
    return added


def _name(run: Run, request: Request, row: int) -> str:
    given = request.names[row] if request.names else None
    return given[-LONGEST_NAME:] if given else str(run.listing.samples[row].source)


def _brief(answer: Prediction) -> Prediction:
    """The answer with only the probabilities that matter. All of them would fill the memory in a large lesson."""
    return replace(answer, probabilities={name: share for name, share in answer.probabilities.items() if share > 1e-3})


def _digest(run: Run, images: np.ndarray, subject: str | None) -> str:
    digest = hashlib.sha256((subject or "").encode())
    for rows in batches(images, 8):
        digest.update(run.pixels.read(rows)["image"].tobytes())
    labels = [run.listing.samples[row].label for row in images]
    digest.update(repr(labels).encode() if len(set(labels)) > 1 else b"")
    return digest.hexdigest()[:32]


def _serial(task: Task) -> int:
    """A new lesson's serial. It follows the task's others even if the clock is behind, and no other device gets it."""
    lessons = ledger.of(task)
    last = max([0, *(lesson.serial for lesson in lessons.open), *ledger.serials(lessons.folded)]) >> RANDOM_BITS
    now = time.time_ns() // 1000
    return (now if now > last else last + 1 + secrets.randbelow(10**6)) << RANDOM_BITS | secrets.randbits(RANDOM_BITS)


def _user() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()


def _doubt(task: Task, labels: Sequence[str], was: Sequence[Prediction | None], unlike: Sequence[bool]) -> str | None:
    """Why the lesson may be a slip, or None. In a lesson of many pictures, a third of them must speak against it."""
    known = [(label, x) for label, x in zip(labels, was, strict=True) if x and label in task.classes]
    against = [x for label, x in known if x.label != label and (x.confidence or 0) >= SURE]
    if against and 3 * len(against) >= len(known):
        surest = max(against, key=lambda answer: answer.confidence or 0)
        which = "the picture" if len(labels) == 1 else f"{len(against)} of its pictures"
        return f"The task was {surest.confidence:.0%} sure of another label for {which}: {surest.label!r}."
    if any(unlike) and 3 * sum(unlike) >= len(known):
        which = "The picture is" if len(labels) == 1 else f"{sum(unlike)} of its pictures are"
        return f"{which} unlike the other images of the task."
    return None


def _notes(task: Task, lesson: Lesson, added: Sequence[str]) -> Iterator[str]:
    if lesson.doubt:
        yield f"{lesson.doubt} If this lesson is a slip, take it back with `edge-secl undo {lesson.id}`."
    for name in added:
        if near := near_names(name, task.classes):
            yield (
                f"{name!r} is a new class, beside {near[0]!r}. If they are one, join them with "
                "`edge-secl rename NEW OLD --join`."
            )
    if task.pass_mark and task.pass_mark.tuning:
        yield f"The pass mark of {task.name!r} is due to be checked again. Run `edge-secl tune`."
