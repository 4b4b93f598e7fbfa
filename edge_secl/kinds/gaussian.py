"""The Gaussian head: linear discriminant analysis with a factor-analysis covariance, fitted in one streaming pass.

The pooled features outnumber a task's images, so the covariance is kept as its strongest directions plus a
diagonal. That bounds its size, and lets it take in new images with the old ones gone.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from edge_secl.model.gaussian import Gaussian, Metric
from edge_secl.model.structure import POOLED, Head, Tap

RANK = 192
SHRINKAGE, VARIANCE_FLOOR, LEAST_ENERGY = 0.5, 0.1, 1e-6  # the settings of a new Gaussian's `Metric`
# A floor for the variance, as a share of the features' mean square. Identical pictures have no variance, and rounding
# errors must not make one unknown.
LEAST_VARIANCE = 1e-5
LEAST_CHANGE = 0.01  # an image whose features differ from a known one's by less than this share is never unknown
DEEP_SHARE = Fraction(1, 6)  # the last features, which count as deep: late layers describe content, early ones texture
CHUNK = 320  # images taken in at a time; the cost of a step is cubic in CHUNK + RANK


def fit(
    chunks: Iterable[tuple[np.ndarray, np.ndarray]],
    classes: int,
    start: Gaussian | None = None,
    moves: np.ndarray | None = None,
) -> Gaussian:
    """Fit a Gaussian to chunks of (features, class ids), adding to what `start` has seen.

    Each row of `moves` is an extra deviation from a class mean. It widens the covariance, and belongs to no class.
    """
    for features, labels in chunks:
        start, moves = _take_in(start, features.astype(np.float32), labels, classes, moves), None
    if start is None:
        raise ValueError("a Gaussian head needs at least one image")
    return start


def widened(gaussian: Gaussian, moves: np.ndarray) -> Gaussian:
    """The Gaussian with its covariance widened by `moves`, as in `fit`."""
    return _take_in(gaussian, moves[:0], np.zeros(0, int), gaussian.counts.shape[0], moves)


def _take_in(
    old: Gaussian | None, features: np.ndarray, labels: np.ndarray, classes: int, moves: np.ndarray | None
) -> Gaussian:
    width = features.shape[1]
    metric = old.metric if old else Metric(SHRINKAGE, VARIANCE_FLOOR, LEAST_ENERGY, int(width * (1 - DEEP_SHARE)))
    counts, means = np.zeros(classes, np.float32), np.zeros((classes, width), np.float32)
    scatter, earlier = np.zeros(width, np.float32), np.zeros((0, width), np.float32)
    if old is not None:
        known = old.counts.shape[0]
        counts[:known], means[:known] = np.asarray(old.counts), np.asarray(old.means)
        scatter = np.asarray(old.variance) * counts.sum()
        earlier = _scatter_rows(old)

    # Chan's update: the new scatter is that of the chunk about its own means, plus one row for each mean's shift.
    rows = [] if moves is None else [moves.astype(np.float32)]
    for label in np.unique(labels):
        members = features[labels == label]
        mean, total = members.mean(0), counts[label] + len(members)
        rows.append(members - mean)
        if counts[label]:
            rows.append((mean - means[label])[None] * np.sqrt(counts[label] * len(members) / total))
        means[label] += (mean - means[label]) * (len(members) / total)
        counts[label] = total
    variance = _floored((scatter + sum(np.square(r).sum(0) for r in rows)) / counts.sum(), means)

    stacked = np.concatenate([earlier, *rows], dtype=np.float32)
    stacked /= _spread(variance, metric) * np.sqrt(counts.sum())
    directions = np.linalg.eigh(stacked @ stacked.T)[1][:, -min(RANK, width) :]
    factor = np.ascontiguousarray(directions.T) @ stacked
    scale = old.novelty_scale if old else 1.0
    return Gaussian(counts, means, variance.astype(np.float32), factor.astype(np.float16), metric, scale)


def combined(parts: Sequence[tuple[int, Gaussian, np.ndarray]], classes: int) -> Gaussian:
    """The Gaussian of all the parts' images together.

    A part is a sign, a Gaussian, and the ids that its classes have in the result. A sign of -1 subtracts images that
    two other parts both hold.
    """
    counts, sums = np.zeros(classes), np.zeros((classes, parts[0][1].variance.shape[0]))
    for sign, part, places in parts:
        counts[places] += sign * np.asarray(part.counts)
        sums[places] += sign * np.asarray(part.counts, np.float64)[:, None] * np.asarray(part.means)
    means = (sums / counts[:, None]).astype(np.float32)

    scatter, rows, signs = np.zeros(means.shape[1]), [], []
    for sign, part, places in parts:
        weights = np.asarray(part.counts)
        shifts = (np.asarray(part.means) - means[places]) * np.sqrt(weights)[:, None]
        scatter += sign * (np.asarray(part.variance) * weights.sum() + np.square(shifts).sum(0))
        rows += [_scatter_rows(part), shifts]
        signs += [sign] * (part.factor.shape[0] + len(shifts))
    variance = _floored(np.maximum(scatter, 0) / counts.sum(), means).astype(np.float32)

    metric = parts[0][1].metric
    stacked = np.concatenate(rows, dtype=np.float32) / (_spread(variance, metric) * np.float32(np.sqrt(counts.sum())))
    basis, triangle = np.linalg.qr(stacked.T)
    strengths, directions = np.linalg.eigh((triangle * signs) @ triangle.T)
    strongest = directions[:, -RANK:] * np.sqrt(np.maximum(strengths[-RANK:], 0))
    factor = (strongest.T @ basis.T).astype(np.float16, order="C")
    return Gaussian(counts.astype(np.float32), means, variance, factor, metric)


def with_only(gaussian: Gaussian, rows: Sequence[int]) -> Gaussian:
    """The Gaussian with only these classes. The other classes' share in the covariance cannot be taken out."""
    return replace(
        gaussian, counts=np.asarray(gaussian.counts)[list(rows)], means=np.asarray(gaussian.means)[list(rows)]
    )


def nominal_distance(gaussian: Gaussian) -> float:
    """The relative distance of an image that is one standard deviation off in every feature."""
    return float(1 / (np.square(np.asarray(gaussian.means)).mean() + gaussian.metric.least_energy))


def distance_of_change(gaussian: Gaussian, share: float) -> float:
    """The relative distance of an image whose features each differ from a class's by this share."""
    return float(share**2 / np.exp(2 * np.log(_spread(np.asarray(gaussian.variance), gaussian.metric)).mean()))


def _scatter_rows(gaussian: Gaussian) -> np.ndarray:
    """Rows whose outer products sum to the strongest directions of the scatter within classes."""
    units = _spread(np.asarray(gaussian.variance), gaussian.metric) * np.sqrt(np.asarray(gaussian.counts).sum())
    return np.asarray(gaussian.factor, np.float32) * units


def _floored(variance: np.ndarray, means: np.ndarray) -> np.ndarray:
    return variance + max(0, LEAST_VARIANCE * np.square(means).mean() - variance.mean())


def _spread(variance: np.ndarray, metric: Metric) -> np.ndarray:
    return np.sqrt(variance + metric.variance_floor * variance.mean() + 1e-8, dtype=np.float32)


def from_format_2(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A stored Gaussian of release 0.2 or earlier, with the metric that those releases had in their code."""
    width = stored["variance"]["shape"][0]
    metric = Metric(stored.get("shrinkage", 0.5), 0.1, 1e-6, width * 5 // 6)
    return {**stored, "metric": vars(metric), "novelty_scale": stored["reach"]}


@dataclass(frozen=True)
class Discriminant:
    """A Gaussian made ready to score. With z = (x - centre) * gain, the squared distance to class c is

    |z|² - |mix @ factor @ (z * regain)|² - 2 * (weight[c] @ z + bias[c]).
    """

    centre: np.ndarray
    gain: np.ndarray
    regain: np.ndarray
    factor: np.ndarray  # the Gaussian's own, still fp16, so that a graph stays as small as the store
    mix: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    log_det: float

    @classmethod
    def of(cls, gaussian: Gaussian, start: int = 0) -> "Discriminant":
        """Invert diagonal + low rank by Woodbury's identity, over the features from `start` on."""
        means, variance, stored = (
            np.ascontiguousarray(np.asarray(tensor)[..., start:])
            for tensor in (gaussian.means, gaussian.variance, gaussian.factor)
        )
        factor = stored.astype(np.float32)
        noise = np.sqrt(1 - (1 - gaussian.metric.shrinkage) * np.minimum(np.square(factor).sum(0), 1))
        regain = np.float32(np.sqrt(1 - gaussian.metric.shrinkage)) / noise
        gain = 1 / (_spread(variance, gaussian.metric) * noise)
        factor *= regain
        lower = np.linalg.cholesky(np.eye(len(factor)) + factor @ factor.T)
        mix = np.linalg.inv(lower).astype(np.float32)
        centre = means.mean(0)
        targets = (means - centre) * gain
        weight = targets - targets @ factor.T @ mix.T @ mix @ factor
        log_det = 2 * float(np.log(np.diag(lower)).sum() - np.log(gain, dtype=np.float64).sum())
        return cls(centre, gain, regain, stored, mix, weight, -0.5 * (weight * targets).sum(1), log_det)

    def around(self, means: np.ndarray) -> "Discriminant":
        """The same covariance, for classes with other means."""
        centre = means.mean(0)
        solved = self.solved(means - centre)
        return replace(self, centre=centre, weight=solved / self.gain, bias=-0.5 * (solved * (means - centre)).sum(1))

    def solved(self, differences: np.ndarray) -> np.ndarray:
        """Each row, times the inverse of the covariance."""
        z = differences * self.gain
        return (z - (z @ self._explained.T) @ self._explained) * self.gain

    @cached_property
    def _explained(self) -> np.ndarray:
        return self.mix @ (self.factor * self.regain)

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Every class has the same prior, so a rare class weighs as much as a common one."""
        return (features - self.centre) * self.gain @ self.weight.T + self.bias

    def squared_lengths(self, differences: np.ndarray) -> np.ndarray:
        """In the Mahalanobis metric."""
        z = differences * self.gain
        explained = (z * self.regain) @ self.factor.astype(np.float32).T @ self.mix.T
        return np.square(z).sum(1) - np.square(explained).sum(1)

    def distance(self, features: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance to the nearest class."""
        return self.squared_lengths(features - self.centre) - 2 * self.logits(features).max(1)

    def head(self, scale: float = 1.0) -> Head:
        """The same logits as a linear head, which no later update of the Gaussian changes."""
        weight = self.weight * self.gain
        return Head((Tap(POOLED, "flat", weight),), self.bias - weight @ self.centre, scale)


class NoveltyScorer:
    """A Gaussian made ready to tell how far an image lies from all its classes."""

    def __init__(self, gaussian: Gaussian) -> None:
        self._start, self._least = gaussian.metric.first_deep, gaussian.metric.least_energy
        self.whole, self.deep = Discriminant.of(gaussian), Discriminant.of(gaussian, self._start)

    def distance(self, features: np.ndarray) -> np.ndarray:
        """How far each image is from the nearest class.

        It is the geometric mean of the distance over all features and that over the deep ones alone, which the others
        would drown out.
        """
        product = self._relative(self.whole, features) * self._relative(self.deep, features[:, self._start :])
        return np.sqrt(np.maximum(product, 0))

    def _relative(self, head: Discriminant, features: np.ndarray) -> np.ndarray:
        """The distance divided by the features' energy.

        Otherwise a blank image, which excites little, is near anything.
        """
        return head.distance(features) / (np.square(features, dtype=np.float32).sum(1) + self._least)
