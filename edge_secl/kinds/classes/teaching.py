"""A lesson for a task of classes: its Gaussian takes the images in, and its heads follow. The block stays as it is."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_secl.features.frozen import batches
from edge_secl.kinds.classes import evidence, lineage
from edge_secl.kinds.classes.intake import is_settled, pooled, steps, take_in, with_classes
from edge_secl.kinds.classes.parameters import Classifier
from edge_secl.kinds.classes.refit import class_logits, ready, recalibrated, refitted, row_logits, slope
from edge_secl.kinds.gaussian import CHUNK, Discriminant
from edge_secl.kinds.lesson import Lesson, Outcome
from edge_secl.model.structure import Head, Task

MARGIN = 1.0  # the lead in logits that a taught image is given over one rival, so that later lessons do not undo it
MARGIN_GROWTH = 0.6  # and its growth with the logarithm of the number of rivals
MOST_MOVE = 0.5  # of the way between a mean and an image: one wrong label must not carry a class off
ROUNDS = 8


def teach(task: Task, lesson: Lesson) -> Outcome:
    known, labels = len(task.classes), lesson.labels[lesson.images]
    before = ready(task) if task.parameters else replace(task, parameters=Classifier())
    task = with_classes(before, lesson.classes)
    rows, only_new = _rows(task, lesson), labels.min() >= known
    kept = 0  # the heads whose rows keep their order
    if known > 1 and rows.min() >= task.parameters.heads[0].bias.shape[0]:
        kept = len(task.parameters.heads) if only_new else 1

    novelty, earlier = np.zeros(len(labels)), task.parameters.heads[:kept]
    for step in steps(lesson, known):
        if not (only_new and kept):  # a new temperature would change the order across two heads
            task = _with_answers(task, lesson, lesson.images[step], rows[step])
            earlier = task.parameters.heads[:kept]
        task, novelty[step] = take_in(task, lesson, lesson.images[step], rows[step])
        task = task.with_parameters(heads=refitted(task, earlier))
    task, answers = _held(task, lesson, rows, earlier)
    notes: tuple[str, ...] = ()
    if len(task.classes) == 1:
        notes = (f"{task.name!r} has one class so far, so every image gets that label or is unknown.",)
    return Outcome(lineage.with_lesson(task, before, lesson.place), answers, novelty, notes)


def _rows(task: Task, lesson: Lesson) -> np.ndarray:
    """The row that takes each image in. Of a joined class's rows it is the one that answers for the image most."""
    assert task.parameters.lessons is not None
    owners, labels = np.array(task.parameters.lessons.class_ids), lesson.labels[lesson.images]
    rows = np.unique(owners, return_index=True)[1][labels]
    joined = np.flatnonzero(np.bincount(owners)[labels] > 1)
    for places in batches(joined, CHUNK) if len(joined) else ():
        logits = row_logits(task.parameters.heads, lesson.features, lesson.images[places])
        rows[places] = np.where(owners[: logits.shape[1]] == labels[places, None], logits, -np.inf).argmax(1)
    return rows


def _with_answers(task: Task, lesson: Lesson, images: np.ndarray, rows: np.ndarray) -> Task:
    """Let the temperature follow how the task answers `images`, which it has not taken in yet."""
    images = images[is_settled(task.gaussian, rows)]
    if not len(images):
        return task
    assert task.parameters.lessons is not None and task.gaussian is not None
    met = lesson.features.as_met(images, sum(task.parameters.lessons.taught))
    logits = class_logits(row_logits(task.parameters.heads, lesson.features, met), task.parameters.lessons.class_ids)
    held = float(np.asarray(task.gaussian.counts).sum())
    seen = evidence.with_answers(task.parameters.lessons.evidence, logits, lesson.labels[images], held)
    return recalibrated(task.with_parameters(lessons=replace(task.parameters.lessons, evidence=seen)))


def _held(task: Task, lesson: Lesson, rows: np.ndarray, kept: Sequence[Head]) -> tuple[Task, np.ndarray]:
    """Make each image get its label by a margin. Also returns the class ids that they then get.

    Its class's mean moves toward the image, and its rival's away, by the least that does it. Most of an image's
    distance from a mean lies in directions that other images do not share, so they hardly notice.
    """
    moved = np.zeros(len(rows))
    margin = MARGIN + MARGIN_GROWTH * np.log(max(len(task.classes) - 1, 1))
    for _ in range(ROUNDS):
        leads, rivals, answers = _standing(task, lesson)
        short = np.flatnonzero((leads < 0.9 * margin) & (moved < MOST_MOVE))
        if not len(short):
            return task, answers
        assert task.gaussian is not None and task.parameters.lessons is not None
        means, head = np.asarray(task.gaussian.means), Discriminant.of(task.gaussian)
        shifts, totals = np.zeros_like(means), np.zeros(len(means))
        for places in batches(short, CHUNK):
            features, room = pooled(lesson, lesson.images[places]), MOST_MOVE - moved[places]
            wanted = 2 * (margin - leads[places]) / slope(task, head)  # in squared distance
            # A rival whose row is kept cannot give way, so there the image's own class goes the whole distance.
            for chosen, change in [(rows, -wanted)] if kept else [(rows, -wanted / 2), (rivals, wanted / 2)]:
                ways = features - means[chosen[places]]
                ratios = np.maximum(1 + change / np.maximum(head.squared_lengths(ways), 1e-6), 0)
                shares = np.clip(1 - np.sqrt(ratios), -room, room)
                np.add.at(shifts, chosen[places], (shares[:, None] * ways).astype(np.float32))
                np.add.at(totals, chosen[places], np.abs(shares))
                moved[places] = np.maximum(moved[places], MOST_MOVE - room + np.abs(shares))
        means = means + shifts / np.maximum(totals / MOST_MOVE, 1)[:, None].astype(np.float32)
        task = replace(task, gaussian=replace(task.gaussian, means=means))
        task = task.with_parameters(heads=refitted(task, kept))
    return task, _standing(task, lesson)[2]


def _standing(task: Task, lesson: Lesson) -> tuple[np.ndarray, ...]:
    """For each image: its class's lead over the best row of any other, that row, and the class id that it gets."""
    assert task.parameters.lessons is not None
    owners, parts = np.array(task.parameters.lessons.class_ids), []
    for images in batches(lesson.images, CHUNK):
        logits, labels = row_logits(task.parameters.heads, lesson.features, images), lesson.labels[images]
        others, classes = np.where(owners == labels[:, None], -np.inf, logits), class_logits(logits, owners.tolist())
        parts.append((classes[np.arange(len(images)), labels] - others.max(1), others.argmax(1), classes.argmax(1)))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
