"""What validation images decide: how sure a head may be, how two heads mix, and how far is too far."""

import math

import numpy as np

from edge_secl.model.structure import Head, Tap

KNOWN_SHARE = 0.94  # of images like the validation ones, the share that is not called unknown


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


def fit_novelty_scale(distances: np.ndarray) -> float:
    """The conformal quantile: a new image of the same kind falls within it with a chance of `KNOWN_SHARE`."""
    rank = math.ceil(KNOWN_SHARE * (len(distances) + 1))
    return max(float(np.sort(distances)[min(rank, len(distances)) - 1]), 1e-3)


def blend(*parts: tuple[Head, float]) -> Head:
    """One head whose logits are the weighted sum of the heads' logits."""
    gains = [(head, np.float32(weight * head.scale)) for head, weight in parts]
    taps = (Tap(t.source, t.reduce, np.asarray(t.weight) * gain) for head, gain in gains for t in head.taps)
    return Head(tuple(taps), np.sum([np.asarray(head.bias) * gain for head, gain in gains], axis=0))


def clearly_worse(right: np.ndarray, rival_right: np.ndarray) -> bool:
    """McNemar's test on the images that two heads disagree about, one-sided, at about 10%."""
    lost, won = int((rival_right & ~right).sum()), int((right & ~rival_right).sum())
    return lost - won > 1.3 * math.sqrt(lost + won)
