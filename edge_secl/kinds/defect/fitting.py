"""Learn a defect task from cached features: the centres, and by cross-validation the pass mark."""

from dataclasses import replace
from typing import Any

import numpy as np

from edge_secl.errors import InputError
from edge_secl.kinds import gaussian
from edge_secl.kinds.defect import mixture, novelty, pass_mark
from edge_secl.kinds.defect.cached import CachedImages
from edge_secl.kinds.defect.parameters import CLASSES, SCORING, Detector
from edge_secl.kinds.defect.patches import patch_shape, patch_sources
from edge_secl.kinds.fitting import Fitted, Fitting
from edge_secl.kinds.metrics import score
from edge_secl.model.gaussian import Gaussian
from edge_secl.model.pass_mark import PassMark
from edge_secl.model.structure import Model, Task

SAMPLE = 40_000  # patches that the centres are fitted to
FEWEST_AN_IMAGE = 16  # patches; with too many images for that, an even share of the images is sampled
FOLDS = 3
STRETCHES = 12  # neighbours in a folder are often near copies, so folds are dealt whole stretches of it


def fit(task: Task, job: Fitting) -> Fitted:
    """The training images are good parts. Validation images are not learned: they check and set the pass mark.

    Nor are the training images that look defective.
    """
    data, features, progress = job.data, job.features, job.progress
    if len(data.train) < FOLDS:
        raise InputError(
            f"A defect task needs {FOLDS} good parts or more to set its pass mark, and this has {len(data.train)}. Ten "
            "make a start, and a hundred a firm pass mark."
        )
    cached = CachedImages(features, SCORING)
    rows = cached.rows(data.train)
    images, image_of = np.unique(rows % features.images, return_inverse=True)
    stretches = min(STRETCHES, len(images))
    folds = (np.arange(len(images)) * stretches // len(images) % FOLDS)[image_of]

    sample, origins = _sample(cached, rows)
    mean, projection = mixture.whitening(sample[:: 1 + len(sample) // 15_000])
    matrix = projection.astype(np.float32)
    for chunk in np.array_split(sample, 16):
        chunk[:] = mixture.whitened(chunk, mean, matrix)

    def detector_from(whitened: np.ndarray) -> Detector:
        """With no pass mark yet."""
        centres = mixture.fit_centres(whitened)
        slack = np.zeros(len(centres), np.float32)
        return Detector(cached.sources, SCORING, mean, projection, centres, slack, good=slack[:0], pass_mark=1.0)

    unseen, strangeness = np.zeros(len(rows)), np.zeros(len(rows))
    for fold in np.unique(folds):
        progress("Cross-validating", int(fold), FOLDS + 1)
        held = folds == fold
        unseen[held] = cached.distances(detector_from(sample[~held[origins]]), rows[held])
        scorer = gaussian.NoveltyScorer(_gaussian(cached, rows[~held]))
        strangeness[held] = np.concatenate([scorer.distance(chunk) for chunk in cached.pooled(rows[held])])

    progress("Cross-validating", FOLDS, FOLDS + 1)
    originals = unseen[: len(images)]  # rows are in order of copy
    suspects = pass_mark.suspects(originals)
    sound = ~np.isin(image_of, suspects)
    detector = detector_from(sample[sound[origins]] if len(suspects) else sample)
    del sample
    checked = [data.val[data.labels[data.val] == label] for label in (0, 1)]
    good = np.concatenate([unseen[sound], cached.distances(detector, cached.rows(checked[0]))])
    bad, levels = cached.distances(detector, checked[1]), pass_mark.summary(good)
    mark, faintest = pass_mark.with_bad(pass_mark.from_good(good), good, bad), None
    if job.replaced and job.replaced.kind == task.kind:
        mark, faintest = pass_mark.inherited(mark, levels, job.replaced)
    progress("Cross-validating", FOLDS + 1, FOLDS + 1)

    detector = replace(detector, good=levels, pass_mark=mark, faintest=faintest)
    known = novelty.calibrated(_gaussian(cached, rows[sound]), strangeness[sound])
    parts = np.concatenate([np.delete(originals, suspects), cached.distances(detector, checked[0])])
    record = replace(task.record, head="patches", validation=_validation(parts / mark, bad / mark))
    found = {int(images[place]): float(originals[place] / mark) for place in suspects}
    task = replace(task, parameters=detector, gaussian=known, record=record, pass_mark=PassMark(good=(0,), value=1.0))
    return Fitted(task, pass_mark.doubts(len(parts)), found, kept_mark=faintest is not None)


def sample_bytes(model: Model, rows: int) -> int:
    """Of the patches that are held while a task of this many images is fitted."""
    shapes = model.shapes()
    down, across, width = patch_shape({name: shapes[name] for name in patch_sources(model)}, SCORING)
    return 4 * width * min(SAMPLE, rows * down * across)


def _sample(cached: CachedImages, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At most `SAMPLE` patches, and for each the place in `rows` of its image."""
    down, across, width = cached.shape
    each = min(down * across, max(FEWEST_AN_IMAGE, SAMPLE // len(rows)))
    places = np.linspace(0, len(rows) - 1, min(len(rows), SAMPLE // each)).astype(int)
    sample, random = np.empty((len(places), each, width), np.float32), np.random.default_rng(0)
    for target, row in zip(sample, rows[places], strict=True):
        target[:] = cached.patches(row).reshape(-1, width)[random.permutation(down * across)[:each]]
    return sample.reshape(-1, width), np.repeat(places, each)


def _gaussian(cached: CachedImages, rows: np.ndarray) -> Gaussian:
    return novelty.fit(cached.pooled(np.random.default_rng(0).permutation(rows)))


def _validation(good: np.ndarray, bad: np.ndarray) -> dict[str, Any]:
    truth = np.repeat([0, 1], [len(good), len(bad)])
    return score(CLASSES, truth, (np.concatenate([good, bad]) > 1).astype(int))
