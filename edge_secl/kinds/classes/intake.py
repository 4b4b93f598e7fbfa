"""How a task's Gaussian takes in the images of a lesson, a step at a time."""

import hashlib
import secrets
from dataclasses import replace

import numpy as np

from edge_secl.features.frozen import batches
from edge_secl.kinds import gaussian
from edge_secl.kinds.classes import evidence
from edge_secl.kinds.classes.parameters import Evidence, Lessons, Lineage
from edge_secl.kinds.gaussian import NoveltyScorer
from edge_secl.kinds.lesson import Lesson
from edge_secl.model.structure import POOLED, Gaussian, Task

MOST_VALIDATED = 100  # the images that `learn`'s novelty scale counts as, at most
LEAST_VALIDATED = 3  # and in each row at least, so that two strays cannot be its median
MOST_DOUBT = 0.5  # of a temperature's logarithm, where no image was validated
FIRMNESS = 0.15  # what a validation image adds to the inverse square of that
FEWEST_IN_ROW = 2  # images, before a new one's distance from that row says anything
LEAST_FREEDOM = 3  # the same, for the covariance


def lessons_of(task: Task, sharpness: float = 1.0) -> Lessons:
    """A task that was never taught has none stored. All its copies derive the same from what `learn` left."""
    if task.parameters.lessons:
        return task.parameters.lessons
    assert task.gaussian is not None
    counts, validated = np.asarray(task.gaussian.counts), task.record.validation.get("images", 0)
    rows = range(len(counts))
    origin = hashlib.sha256(np.asarray(task.gaussian.means).tobytes()).hexdigest()[:32]
    images = np.maximum(min(validated, MOST_VALIDATED) * counts / counts.sum(), LEAST_VALIDATED)
    doubt = (MOST_DOUBT**-2 + FIRMNESS * min(validated, MOST_VALIDATED)) ** -0.5
    seen = evidence.assumed(task.gaussian, images, sharpness, doubt)
    return Lessons(tuple(map(str, rows)), tuple(rows), (0,) * len(rows), len(rows), _lineage(origin), seen)


def is_copy(task: Task, other: Task) -> bool:
    """Whether the two go back to one `learn`, or to one first lesson."""
    return task.kind == other.kind and lessons_of(task).lineage.origin == lessons_of(other).lineage.origin


def with_classes(task: Task, classes: tuple[str, ...]) -> Task:
    """`task` with a row in its `Lessons` for each new class. Its Gaussian gets them with their first images."""
    if task.gaussian is None:
        blank = Evidence(np.zeros(0), np.zeros(0))
        lessons = Lessons((), (), (), 0, _lineage(secrets.token_hex(16)), blank)
    else:
        lessons = lessons_of(task)
        added = len(classes) - len(task.classes)
        lessons = replace(
            lessons, evidence=evidence.with_rows(lessons.evidence, np.asarray(task.gaussian.counts), added)
        )
    for class_id in range(len(task.classes), len(classes)):
        key = _key(classes[class_id])  # from the name, so that a class that two copies add is one class to `merge`
        while key in (*lessons.keys, *lessons.lineage.forgotten):
            key = _key(key)
        lessons = replace(
            lessons, keys=(*lessons.keys, key), class_ids=(*lessons.class_ids, class_id), taught=(*lessons.taught, 0)
        )
    return replace(task, classes=classes).with_parameters(lessons=lessons)


def steps(lesson: Lesson, known: int) -> list[np.ndarray]:
    """Places in `lesson.images`, shuffled, in steps that double: each image is judged by most of those before it.

    The first step has an image of each class beyond the `known` ones.
    """
    order = np.random.default_rng(0).permutation(len(lesson.images))
    classes, firsts = np.unique(lesson.labels[lesson.images[order]], return_index=True)
    found, rest, size = [order[firsts[classes >= known]]], np.delete(order, firsts[classes >= known]), 4
    while len(rest):
        found.append(rest[:size])
        rest, size = rest[size:], min(2 * size, gaussian.CHUNK)
    return [step for step in found if len(step)]


def pooled(lesson: Lesson, rows: np.ndarray) -> np.ndarray:
    return lesson.features.pooled.read(rows)[POOLED].astype(np.float32)


def can_judge(fitted: Gaussian | None) -> bool:
    return fitted is not None and evidence.freedom(fitted) >= LEAST_FREEDOM


def is_settled(fitted: Gaussian | None, rows: np.ndarray) -> np.ndarray:
    """True for the rows of which enough is known to judge a new image by."""
    if fitted is None or not can_judge(fitted):
        return np.zeros(len(rows), bool)
    return np.isin(rows, np.flatnonzero(np.asarray(fitted.counts) >= FEWEST_IN_ROW))


def take_in(task: Task, lesson: Lesson, images: np.ndarray, rows: np.ndarray) -> tuple[Task, np.ndarray]:
    """Add `images` to these `rows` of the Gaussian, and keep `unknown` true. Also returns their novelty beforehand."""
    assert task.parameters.lessons is not None
    old, lessons, seen = task.gaussian, task.parameters.lessons, task.parameters.lessons.evidence
    novelty, settled = np.full(len(images), np.nan), is_settled(old, rows)
    if old is not None and can_judge(old):
        scorer = NoveltyScorer(old)
        distances = scorer.distance(pooled(lesson, images))
        novelty = distances / old.novelty_scale
        if lesson.features.variation:
            distances = scorer.distance(pooled(lesson, lesson.features.as_met(images, sum(lessons.taught))))
        seen = evidence.with_distances(seen, old, distances[settled], rows[settled])

    features, count = lesson.features, len(lessons.keys)
    copies = features.learned(images)
    each = len(copies) // len(images)
    labels = np.tile(rows, each)
    chunks = ((pooled(lesson, copies[i]), labels[i]) for i in batches(np.arange(len(copies)), gaussian.CHUNK))
    fitted = gaussian.fit(chunks, count, old and replace(old, counts=np.asarray(old.counts) * each))
    fitted = replace(fitted, counts=np.asarray(fitted.counts) / each)

    if not (lessons.learned_rows or can_judge(old)):
        guessed = replace(fitted, novelty_scale=evidence.usual_scale(fitted))
        seen = evidence.assumed(guessed, np.ones(count), seen.sharpness, MOST_DOUBT)
    taught = tuple((lessons.taught + np.bincount(rows, minlength=count)).tolist())
    fitted = replace(fitted, novelty_scale=evidence.novelty_scale(seen, fitted))
    lessons = replace(lessons, taught=taught, evidence=seen)
    return replace(task, gaussian=fitted).with_parameters(lessons=lessons), novelty


def _lineage(origin: str) -> Lineage:
    return Lineage(origin, np.zeros(0, np.uint64))


def _key(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:12]
