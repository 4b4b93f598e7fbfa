"""A task's heads once training is over: the Gaussian head, its blend with the block, and their calibration."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edge_secl.data.splits.scan import Dataset
from edge_secl.features.frozen import Features, batches
from edge_secl.kinds import calibration, gaussian
from edge_secl.kinds.calibration import clearly_worse, fit_scale, spread
from edge_secl.kinds.classes.parameters import Classifier
from edge_secl.kinds.gaussian import Discriminant, NoveltyScorer
from edge_secl.kinds.metrics import score
from edge_secl.model.gaussian import Gaussian
from edge_secl.model.structure import POOLED, Model, Task

TURNED_SHRINKAGE = 0.1  # turning moves the features far along a few directions, which have to be discounted more fully
SCRATCH_SAY = 0.2  # a trunk's pooled features serve other tasks poorly if it has seen only one


def with_gaussian(task: Task, block_logits: np.ndarray | None, features: Features, data: Dataset) -> Task:
    """Give a new task its Gaussian, and the head that validation favours.

    That is the block and the Gaussian head together, unless one of them alone is clearly better. On a pretrained
    trunk they have an equal say.
    """
    checked, originals = features.checked(data.val), slice(len(data.val))
    truth, classes = data.labels[checked % features.images], len(task.classes)
    fitted = fit_copies(features, data.train, data.labels, classes)
    if features.variation and "rotate" in features.variation.ways:
        fitted = replace(fitted, metric=replace(fitted.metric, shrinkage=TURNED_SHRINKAGE))
    logits, distances = scored(fitted, features, checked)
    alone, gaussian_scale = logits.argmax(1) == truth, fit_scale(logits, truth)
    share, block_share = 1 / spread(logits), 0.0
    if block_logits is not None:
        share, block_share = share * (1 if features.pretrained else SCRATCH_SAY), 1 / spread(block_logits)
        blended = (share * logits + block_share * block_logits).argmax(1) == truth
        if clearly_worse(blended, block_logits.argmax(1) == truth):
            share = 0.0
        elif clearly_worse(blended, alone):
            block_share = 0.0
        logits = share * logits + block_share * block_logits
    else:
        logits = share * logits

    if data.split_here:  # a validation folder of the user's stays unlearned, so that `eval` on it means something
        fitted = (fit_copies if features.variation else fit)(features, data.val, data.labels, classes, fitted)
    parts = [(task.parameters.heads[0], block_share)] if block_share else []
    parts += [(Discriminant.of(fitted).head(), share)] if share else []
    record = replace(
        task.record,
        head="block" if block_share else "gaussian",
        validation=score(task.classes, truth[originals], logits[originals].argmax(1)),
        gaussian_accuracy=float(alone[originals].mean()),
        gaussian_scale=gaussian_scale,
    )
    least = gaussian.distance_of_change(fitted, gaussian.LEAST_CHANGE)
    if not block_share:
        task = replace(task, reads=(), importance={})
    return replace(
        task,
        parameters=Classifier((replace(calibration.blend(*parts), scale=fit_scale(logits, truth)),)),
        gaussian=replace(fitted, novelty_scale=max(calibration.fit_novelty_scale(distances), least)),
        record=record,
    )


def calibrated(model: Model, name: str, logits: np.ndarray, data: Dataset) -> Model:
    """Calibrate the head of a method that has no Gaussians, for every task that shares it.

    `logits` are for the validation images, and then for any copies of them.
    """
    task = model.task(name)
    truth = np.array([task.classes.index(label) for label in data.classes])[data.labels[data.val]]
    head = replace(
        task.parameters.heads[0],
        scale=task.parameters.heads[0].scale * fit_scale(logits, np.resize(truth, len(logits))),
    )
    record = replace(task.record, head="block", validation=score(task.classes, truth, logits[: len(truth)].argmax(1)))
    model = model.with_task(replace(task, record=record))
    tasks = (other.with_parameters(heads=(head,)) if other.output == task.output else other for other in model.tasks)
    return replace(model, tasks=tuple(tasks))


def fit_copies(
    features: Features, images: np.ndarray, labels: np.ndarray, classes: int, start: Gaussian | None = None
) -> Gaussian:
    """`fit` on all copies of `images`. An image's copies together count as one image."""
    rows = features.learned(images)
    each = len(rows) // len(images)
    start = start and replace(start, counts=np.asarray(start.counts) * each)
    fitted = fit(features, rows, labels, classes, start)
    return replace(fitted, counts=np.asarray(fitted.counts) / each)


def fit(
    features: Features, rows: np.ndarray, labels: np.ndarray, classes: int, start: Gaussian | None = None
) -> Gaussian:
    """Shuffled, because each step keeps only the strongest directions of what it has seen so far."""
    shuffled = np.random.default_rng(0).permutation(rows)
    return gaussian.fit(((x, labels[r % features.images]) for r, x in _chunks(features, shuffled)), classes, start)


def scored(fitted: Gaussian, features: Features, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Gaussian head's logits for `rows`, and their distances."""
    ready = NoveltyScorer(fitted)
    logits, distances = zip(
        *((ready.whole.logits(x), ready.distance(x)) for _, x in _chunks(features, rows)), strict=True
    )
    return np.concatenate(logits), np.concatenate(distances)


def _chunks(features: Features, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for chunk in batches(rows, gaussian.CHUNK):
        yield chunk, features.pooled.read(chunk)[POOLED]
