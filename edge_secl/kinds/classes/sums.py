"""Fits a Gaussian to the cached features of a task's pictures, and scores other pictures with it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edge_secl.features.frozen import Features, batches
from edge_secl.kinds import gaussian
from edge_secl.kinds.gaussian import NoveltyScorer
from edge_secl.model.gaussian import Gaussian
from edge_secl.model.structure import POOLED

MOVE_SHARE = 0.1  # a Gaussian is as wide as if this share of its pictures had been nudged


def moves_of(features: Features, images: np.ndarray) -> np.ndarray:
    """How a nudge moved the pooled features of each image; zeros for one that has no twin.

    Moves widen the covariance and leave the means alone, so classes that differ in light keep their places.
    """
    plain = features.pooled.read(images)[POOLED].astype(np.float32)
    nudged = plain.copy()
    nudged[np.isin(images, features.twinned)] = features.pooled.read(features.twins(images))[POOLED]
    return nudged - plain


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
    """Fit a Gaussian to these rows. They are shuffled, since each step keeps only the strongest directions so far."""
    shuffled = np.random.default_rng(0).permutation(rows)
    return gaussian.fit(((x, labels[r % features.images]) for r, x in _chunks(features, shuffled)), classes, start)


def scored(ready: NoveltyScorer, features: Features, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Gaussian head's logits for `rows`, and their distances."""
    logits, distances = zip(
        *((ready.whole.logits(x), ready.distance(x)) for _, x in _chunks(features, rows)), strict=True
    )
    return np.concatenate(logits), np.concatenate(distances)


def _chunks(features: Features, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for chunk in batches(rows, gaussian.CHUNK):
        yield chunk, features.pooled.read(chunk)[POOLED]
