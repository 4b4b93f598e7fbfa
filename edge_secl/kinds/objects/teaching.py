"""Lessons: a block for new classes, or corrections to the blocks that there are. And the merging of two copies."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edge_secl.core.framing import Size
from edge_secl.core.names import nearest, some
from edge_secl.data.labels.boxes.marks import PICTURE, marks_of
from edge_secl.data.labels.samples import Sample
from edge_secl.errors import InputError
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.lesson import Given, Parted
from edge_secl.kinds.objects import fitting
from edge_secl.kinds.objects.answers import ObjectsPrediction
from edge_secl.kinds.objects.corrections import MOST_KEYS, corrections, newest
from edge_secl.kinds.objects.finds import boxes_of, matched, overlaps, view_of
from edge_secl.kinds.objects.parameters import Added, Block, Corrections, finder_of
from edge_secl.model.ledger import Lesson
from edge_secl.model.structure import Task

SURE, FEWEST_DENIED = 0.8, 3  # a lesson is refused if it leaves out this many finds of this confidence
NOTHING = "no objects"


def in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count) or NOTHING


def label(task: Task, samples: Sequence[Sample], extends: bool) -> str:
    counts = Counter(mark.label for sample in samples for mark in marks_of(sample))
    new = [name for name in counts if name not in task.classes]
    if new and not extends:
        raise InputError(
            f"Task {task.name!r} has no class {new[0]!r}. The nearest are {some(nearest(new[0], task.classes))}. Give "
            "one of those, or add the class from pictures of its own with `edge-secl learn --extend`."
        )
    return in_words({name: counts[name] for name in sorted(new or counts)})


def lesson(approved: Task, current: Task, given: Given) -> tuple[Added, dict[str, int]]:
    """What a lesson adds: a trained block, or corrections. Those to an open lesson's block go if that is undone."""
    if given.trained:
        block, _ = fitting.calibrated(given.trained, given.features)
        return Added(block), {PICTURE: len(given.images)}
    assert given.features.maps and len(given.images) == 1
    maps, folded = given.features.maps.read(given.images), {block.name: block for block in finder_of(approved).blocks}
    made = {}
    for block in finder_of(current).blocks:
        true = boxes_of(marks_of(given.samples[0]), block.labels, view_of(maps))
        made[block.name] = corrections(folded.get(block.name) or replace(block, corrections=()), maps, true)
    return Added(None, {name: own for name, own in made.items() if own}), {PICTURE: 1}


def taught(approved: Task, lessons: Sequence[Lesson]) -> Task:
    blocks = [replace(x.added.block, serial=x.serial) for x in lessons if x.added.block]
    more = [(name, replace(own, serial=x.serial)) for x in lessons for name, own in x.added.corrections.items()]
    return _with(approved, blocks, more)


def merged(ours: Task, theirs: Task, parted: Parted) -> Task:
    """Each block and correction knows its lesson, so a merge is their union."""
    blocks = finder_of(theirs).blocks
    task = _with(ours, blocks, [(block.name, own) for block in blocks for own in block.corrections])
    gained = sum(sum(parted.counts.get(serial, {PICTURE: 1}).values()) for serial in parted.theirs - parted.ours)
    return replace(task, record=replace(task.record, taught=task.record.taught + gained))


def _with(task: Task, blocks: Iterable[Block], more: Sequence[tuple[str, Corrections]]) -> Task:
    """The task with these further blocks and corrections. Its classes keep the ids that they have in this copy."""
    named = {block.name: block for block in (*blocks, *finder_of(task).blocks)}
    joined = tuple(
        replace(block, corrections=newest([*block.corrections, *(own for name, own in more if name == block.name)]))
        for block in sorted(named.values(), key=lambda block: block.serial)
    )
    known = dict.fromkeys(name for block in joined for name in block.labels if name)
    classes = (*(name for name in task.classes if name in known), *(x for x in known if x not in task.classes))
    return replace(task, classes=classes).with_parameters(blocks=joined)


def mistakes(sample: Sample, answer: Prediction, view: Size, only: Sequence[str] = ()) -> int:
    """Misses and false finds, in an answer that is in the view's pixels."""
    assert isinstance(answer, ObjectsPrediction)
    classes = list(only or answer.counts)
    true = boxes_of(marks_of(sample), classes, view)
    matches = matched(_boxes(answer, classes), true)
    return len(true) + len(matches) - 2 * int((matches >= 0).sum())


def _boxes(answer: ObjectsPrediction, classes: list[str], least: float = 0) -> np.ndarray:
    found = [x for x in answer.objects if x["label"] in classes and x["confidence"] >= least]
    rows = [(x["x"], x["y"], x["x"] + x["width"], x["y"] + x["height"], classes.index(x["label"])) for x in found]
    return np.reshape(rows, (-1, 5)).astype(float)


def harm(approved: Task, before: Task, after: Task, given: Given, added: Added) -> str | None:
    """Catches the likeliest slip, which is to give a box only for the object that was missed."""
    answer, classes = given.was[0], list(before.classes)
    if added.block:
        return None
    assert given.features.maps and isinstance(answer, ObjectsPrediction)
    true = boxes_of(marks_of(given.samples[0]), classes, view_of(given.features.maps.read(given.images)))
    denied = int((overlaps(_boxes(answer, classes, SURE), true).max(1, initial=0) < 0.1).sum())
    if denied < max(FEWEST_DENIED, len(true)):
        return None
    return (
        f"The task is sure of {denied} objects in this picture that have no box, and would learn to pass them over. "
        "A lesson gives all the objects in its picture, also those that are found already."
    )


def remarks(before: Task, after: Task) -> list[str]:
    def serials(task: Task) -> set[tuple[str, int]]:
        return {(block.name, own.serial) for block in finder_of(task).blocks for own in block.corrections}

    lapsed = {serial for _, serial in serials(before) - serials(after)}
    if not lapsed or max(lapsed) > min((serial for _, serial in serials(after)), default=0):
        return []
    return [
        f"A task keeps {MOST_KEYS:,} corrections, so its oldest have lapsed. With so "
        "many, add those pictures to the task's folder and run `edge-secl learn --replace`."
    ]
