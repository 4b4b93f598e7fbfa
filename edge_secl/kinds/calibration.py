"""Uses validation images to set a head's confidence, to blend two heads, and to find where "unknown" begins."""

import math

import numpy as np

from edge_secl.model.structure import Head, Tap

LEVELS = (0.5, 0.75, 0.9)  # the quantiles that are kept of the distances of a task's own pictures
DEVIATIONS = (0.0, 0.674, 1.282)  # the same quantiles of a standard normal distribution
KNOWN_DEVIATIONS, FARTHEST_DEVIATIONS = 2.3, 3.5
MOST_BEYOND = 2.0  # the reach is at most this many times the last quantile, in case the distances fit no such curve


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def spread(logits: np.ndarray) -> float:
    """How far apart an image's logits typically lie."""
    return max(float(logits.std(1).mean()), 1e-6)


def fit_scale(logits: np.ndarray, labels: np.ndarray) -> float:
    """The inverse temperature with the least log loss.

    Targets are smoothed as in Platt scaling: a few validation images, all right, do not prove certainty.
    """
    count, classes = logits.shape
    doubt = 1 / (count + 2)
    candidates = np.geomspace(0.05, 50, 120) / spread(logits)
    losses = []
    for scale in candidates:
        scores = log_softmax(logits * scale)
        right = scores[np.arange(count), labels]
        rival = np.logaddexp.reduce(np.where(np.arange(classes) == labels[:, None], -np.inf, scores), axis=1)
        losses.append(-((1 - doubt) * right + doubt * rival).mean())
    return float(candidates[np.argmin(losses)])


def reach(median: float, high: float) -> float:
    """The distance within which 99% of a task's pictures lie, given the median and the 90% quantile.

    It assumes a log-normal distribution through those two. Taking the farthest pictures instead would depend on luck,
    or on strays.
    """
    return float(min(median * (high / median) ** (KNOWN_DEVIATIONS / DEVIATIONS[2]), MOST_BEYOND * high))


def farthest(median: float, upper: float) -> float:
    """An upper limit for `reach`, from the median and the 75% quantile, which even many strays do not move."""
    return float(median * max(2.0, min(upper / median, 10.0) ** (FARTHEST_DEVIATIONS / DEVIATIONS[1])))


def blend(*parts: tuple[Head, float]) -> Head:
    """One head whose logits are the weighted sum of the heads' logits."""
    gains = [(head, np.float32(weight * head.scale)) for head, weight in parts]
    taps = (Tap(t.source, t.reduce, np.asarray(t.weight) * gain) for head, gain in gains for t in head.taps)
    return Head(tuple(taps), np.sum([np.asarray(head.bias) * gain for head, gain in gains], axis=0))


def clearly_worse(right: np.ndarray, rival_right: np.ndarray) -> bool:
    """McNemar's test on the images that two heads disagree about, one-sided, at about 10%."""
    lost, won = int((rival_right & ~right).sum()), int((right & ~rival_right).sum())
    return lost - won > 1.3 * math.sqrt(lost + won)
