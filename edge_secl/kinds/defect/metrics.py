"""How well scores tell bad parts from good ones, and flawed pixels from sound ones."""

import numpy as np

BINS = 4096
LOG_SCORES = (-4.0, 6.0)  # the range of the bins


def auroc(good: np.ndarray, bad: np.ndarray) -> float | None:
    """The chance that a bad part scores above a good one; a tie counts half. None without both."""
    if not len(good) or not len(bad):
        return None
    ordered = np.sort(good)
    below, up_to = np.searchsorted(ordered, bad, "left"), np.searchsorted(ordered, bad, "right")
    return float((below + up_to).mean() / (2 * len(good)))


class PixelScores:
    """Histograms of the scores of sound and of flawed pixels, so that memory does not grow with the images."""

    def __init__(self) -> None:
        self._sound, self._flawed = np.zeros(BINS), np.zeros(BINS)

    def add(self, scores: np.ndarray, mask: np.ndarray) -> None:
        low, high = LOG_SCORES
        bins = ((np.log(np.maximum(scores, 1e-9)) - low) * (BINS / (high - low))).clip(0, BINS - 1).astype(np.intp)
        self._sound += np.bincount(bins[~mask], minlength=BINS)
        self._flawed += np.bincount(bins[mask], minlength=BINS)

    def auroc(self) -> float | None:
        pairs = self._sound.sum() * self._flawed.sum()
        return float(self._flawed @ (np.cumsum(self._sound) - self._sound / 2) / pairs) if pairs else None
