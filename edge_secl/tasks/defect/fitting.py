"""Learn a defect task from cached features: the centres, and by cross-validation the pass mark."""

from dataclasses import replace
from typing import Any

import numpy as np

from edge_secl.core.progress import Progress
from edge_secl.data.scan import Dataset
from edge_secl.errors import InputError
from edge_secl.features.frozen import Features
from edge_secl.model.pass_mark import PassMark
from edge_secl.model.structure import Detector, Gaussian, Model, Task
from edge_secl.tasks import gaussian
from edge_secl.tasks.defect import mixture, novelty, pass_mark, scoring
from edge_secl.tasks.defect.cached import CachedImages
from edge_secl.tasks.defect.patches import patch_shape, patch_sources
from edge_secl.tasks.fitted import Fitted
from edge_secl.tasks.metrics import score

SAMPLE = 40_000  # patches that the centres are fitted to
FEWEST_AN_IMAGE = 16  # patches; with too many images for that, an even share of the images is sampled
FOLDS = 3
STRETCHES = 12  # neighbours in a folder are often near copies, so folds are dealt whole stretches of it


def fit(task: Task, features: Features, data: Dataset, progress: Progress) -> Fitted:
    """The training images are good parts. Validation images are not learned: they check and set the pass mark.

    Nor are the training images that look defective. A `task` that replaces another has that one's detector.
    """
    if len(data.train) < FOLDS:
        raise InputError(
            f"A defect task needs {FOLDS} good parts or more to set its pass mark, and this has {len(data.train)}. Ten "
            "make a start, and a hundred a firm pass mark."
        )
    cached = CachedImages(features)
    rows = cached.rows(data.train)
    images, image_of = np.unique(rows % features.images, return_inverse=True)
    stretches = min(STRETCHES, len(images))
    folds = (np.arange(len(images)) * stretches // len(images) % FOLDS)[image_of]

    sample, origins = _sample(cached, rows)
    mean, projection = mixture.whitening(sample[:: 1 + len(sample) // 15_000])
    matrix = projection.astype(np.float32)
    for chunk in np.array_split(sample, 16):
        chunk[:] = scoring.whitened(chunk, mean, matrix)

    def distances(chosen: np.ndarray, centres: np.ndarray) -> np.ndarray:
        wide = centres.astype(np.float32)
        return np.array([scoring.distance(scoring.whitened(cached.patches(x), mean, matrix), wide) for x in chosen])

    unseen, strangeness = np.zeros(len(rows)), np.zeros(len(rows))
    for fold in np.unique(folds):
        progress("Cross-validating", int(fold), FOLDS + 1)
        held = folds == fold
        unseen[held] = distances(rows[held], mixture.fit_centres(sample[~held[origins]]))
        scorer = gaussian.NoveltyScorer(_gaussian(cached, rows[~held]))
        strangeness[held] = np.concatenate([scorer.distance(chunk) for chunk in cached.pooled(rows[held])])

    progress("Cross-validating", FOLDS, FOLDS + 1)
    originals = unseen[: len(images)]  # rows are in order of copy
    suspects = pass_mark.suspects(originals)
    sound = ~np.isin(image_of, suspects)
    centres = mixture.fit_centres(sample[sound[origins]] if len(suspects) else sample)
    del sample
    checked = [data.val[data.labels[data.val] == label] for label in (0, 1)]
    good = np.concatenate([unseen[sound], distances(cached.rows(checked[0]), centres)])
    bad = distances(checked[1], centres)
    levels = pass_mark.summary(good)
    mark, faintest = pass_mark.inherited(pass_mark.with_bad(pass_mark.from_good(good), good, bad), levels, task)
    progress("Cross-validating", FOLDS + 1, FOLDS + 1)

    slack = np.zeros(len(centres), np.float32)
    detector = Detector(cached.sources, mean, projection, centres, slack, levels, mark, faintest)
    known = novelty.calibrated(_gaussian(cached, rows[sound]), strangeness[sound])
    parts = np.concatenate([np.delete(originals, suspects), distances(checked[0], centres)])
    record = replace(task.record, head="patches", validation=_validation(parts / mark, bad / mark))
    found = {int(images[place]): float(originals[place] / mark) for place in suspects}
    task = replace(task, detector=detector, gaussian=known, record=record, pass_mark=PassMark(good=(0,), value=1.0))
    return Fitted(task, pass_mark.doubts(len(parts)), found)


def sample_bytes(model: Model, rows: int) -> int:
    """Of the patches that are held while a task of this many images is fitted."""
    shapes = model.shapes()
    down, across, width = patch_shape({name: shapes[name] for name in patch_sources(model)})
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
    return score(scoring.CLASSES, truth, (np.concatenate([good, bad]) > 1).astype(int))
