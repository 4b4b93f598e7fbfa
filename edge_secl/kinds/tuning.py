"""Where to put a pass mark, from the scores of labelled parts, and how far the shares that it gives can be trusted."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from edge_secl.model.pass_mark import Goal

TAIL = 0.025  # the chance left out on each side of a confidence interval
BEYOND = 0.05  # a mark beyond all the scores lies this share further out than the last of them


class Choice(NamedTuple):
    mark: float
    missed: int
    rejected: int


def choose(bad: np.ndarray, good: np.ndarray, goal: Goal, share: float) -> Choice:
    """The pass mark that keeps one sort of error within `share`, with the fewest errors of the other sort.

    An unknown image's score is infinite. A new part falls beyond the k-th of n scores with a chance of k / (n + 1), so
    slightly fewer errors than share * n are allowed here.
    """
    scores = np.unique(np.concatenate([bad, good]).astype(np.float64))
    scores = scores[np.isfinite(scores)]
    low, high = (BEYOND * abs(end) + 1e-6 for end in (scores[0], scores[-1]))
    marks = np.concatenate([[scores[0] - low], (scores[:-1] + scores[1:]) / 2, [scores[-1] + high]])
    missed = np.searchsorted(np.sort(bad), marks, "right")
    rejected = len(good) - np.searchsorted(np.sort(good), marks, "right")

    limited, other, parts = (missed, rejected, len(bad)) if goal == "miss" else (rejected, missed, len(good))
    allowed = max(math.floor(share * (parts + 1) + 1e-9) - 1, limited.min())
    # Of marks that tie on the other sort of error, take the one with the fewest of this sort. If there are no parts of
    # the other sort to judge by, use the whole allowance instead.
    thrift = limited if len(bad) and len(good) else -limited
    best = min(np.flatnonzero(limited <= allowed), key=lambda i: (other[i], thrift[i]))
    return Choice(float(marks[best]), int(missed[best]), int(rejected[best]))


def interval(errors: int, parts: int) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval for a share. It holds for few parts, and for no error at all."""
    counts = np.arange(errors + 1)
    log_ways = np.concatenate([[0], np.cumsum(np.log((parts - counts[:-1]) / counts[1:]))])

    def chances(share: float) -> np.ndarray:
        return np.exp(log_ways + counts * math.log(share) + (parts - counts) * math.log1p(-share))

    low = _first_share(lambda share: chances(share)[:-1].sum() < 1 - TAIL) if errors else 0.0
    high = _first_share(lambda share: chances(share).sum() < TAIL) if errors < parts else 1.0
    return low, high


def parts_needed(share: float) -> int:
    """The fewest parts that can show an error rate below `share`, with 95% confidence, if none of them is an error."""
    return math.ceil(math.log(TAIL) / math.log1p(-share))


def _first_share(reached: Callable[[float], bool]) -> float:
    low, high = 0.0, 1.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (low, middle) if reached(middle) else (middle, high)
    return high
