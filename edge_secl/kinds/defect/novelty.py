"""The Gaussian by which a defect task tells its product from others. It is lenient, so flawed parts stay known."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from edge_secl.kinds import gaussian
from edge_secl.kinds.gaussian import NoveltyScorer
from edge_secl.model.gaussian import Gaussian

FACTOR_BYTES = 700_000  # the covariance keeps as many directions as fit in this
LENIENCE = 1.5  # a part is unknown beyond this many times the distance within which nearly all good parts lie
# A large flaw moves the pooled features by less than this share of their mean square. Another product moves them by
# more.
FLAW_ENERGY = 0.025
FAMILIAR = 0.7  # the novelty above which a part that is taught as good counts as a new variant
MOST_MEANS = 8  # one mean for the product, and the others for its newest variants


def fit(chunks: Iterable[np.ndarray]) -> Gaussian:
    fitted = gaussian.fit(((chunk, np.zeros(len(chunk), int)) for chunk in chunks), 1)
    factor = np.asarray(fitted.factor)  # weakest direction first
    return replace(fitted, factor=factor[-max(1, FACTOR_BYTES // factor[0].nbytes) :])


def calibrated(fitted: Gaussian, unseen: np.ndarray) -> Gaussian:
    """Set the distance from which a picture is unknown.

    `unseen` are the distances of good parts from Gaussians that were fitted without them. Under a fixed camera those
    are so small that a broken part would be unknown, so the limit is never less than what a large flaw causes.
    """
    mean = np.asarray(fitted.means)[0]
    step = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), len(mean))
    flawed = mean + step * np.sqrt(FLAW_ENERGY * np.square(mean).mean())
    least = float(NoveltyScorer(fitted).distance(flawed[None])[0])
    return replace(fitted, novelty_scale=max(LENIENCE * float(np.quantile(unseen, 0.95)), least, 1e-3))


def of(fitted: Gaussian, pooled: np.ndarray) -> np.ndarray:
    return NoveltyScorer(fitted).distance(pooled) / fitted.novelty_scale


def with_variants(fitted: Gaussian, pooled: np.ndarray, threshold: float) -> Gaussian:
    """Add a mean for taught images that lie far from the others. The limit stays, so a slip lets no strangers in."""
    for _ in range(MOST_MEANS - 1):
        far = pooled[of(fitted, pooled) > FAMILIAR * min(threshold, 1)]
        if not len(far):
            break
        around_first = replace(fitted, means=far[:1], counts=np.ones(1, np.float32))
        alike = far[of(around_first, far) <= FAMILIAR * min(threshold, 1)]
        alike = alike if len(alike) else far[:1]
        fitted = with_means(fitted, alike.mean(0, keepdims=True), np.array([len(alike)], np.float32))
    return fitted


def with_means(fitted: Gaussian, means: np.ndarray, counts: np.ndarray) -> Gaussian:
    """`fitted` with these further means, except those that it has already."""
    known = {row.tobytes() for row in np.asarray(fitted.means)}
    new = [row.tobytes() not in known for row in means]
    means, counts = np.concatenate([fitted.means, means[new]]), np.concatenate([fitted.counts, counts[new]])
    kept = [0, *range(1, len(means))[1 - MOST_MEANS :]]
    return replace(fitted, means=means[kept], counts=counts[kept])
