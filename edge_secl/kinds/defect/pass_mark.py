"""The point between pass and fail, from the distances of good parts that the centres had not seen."""

from math import sqrt

import numpy as np

from edge_secl.kinds.defect.parameters import Detector
from edge_secl.model.structure import Task

REJECTED = 0.05  # of good parts, at the default pass mark
MOST_REJECTED = 0.2  # what bad parts in the folder may raise that to
UNSEEN_FLAWS = 10  # a folder's bad parts are weighed as if this many more were caught, so that a few cannot decide
MARGIN = 1.02  # a bad part that sets the pass mark scores this much
FENCE = 2.0  # a suspect lies this many interquartile ranges above the upper quartile, on a log scale
LEAST_RANGE = 0.04  # of that range: among near copies of one picture, any other would be a suspect
MOST_SUSPECTS = 0.1  # of the images
FIRM = 40  # good parts; with fewer, one or two of them decide the pass mark
LEAST_DISTANCE = 1e-3
LEVELS = np.linspace(0, 1, 201)  # at which good parts' distances are kept


def from_good(good: np.ndarray) -> float:
    """A new good part lies above it with a chance of `REJECTED`. Of under 20 parts, it is the worst."""
    return max(float(summary(good)[round((1 - REJECTED) * (len(LEVELS) - 1))]), LEAST_DISTANCE)


def with_bad(mark: float, good: np.ndarray, bad: np.ndarray) -> float:
    """Lower `mark` where the bad parts that this catches outweigh the good ones that it rejects.

    It is never raised: tomorrow's flaw may be fainter than any in the folder.
    """
    lower = [float(distance) / MARGIN for distance in bad if distance <= mark]
    options = [mark, *(option for option in lower if (good > option).mean() <= MOST_REJECTED)]
    return min(options, key=lambda option: (good > option).mean() + (bad <= option).sum() / (len(bad) + UNSEEN_FLAWS))


def inherited(mark: float, levels: np.ndarray, old: Task) -> tuple[float, float | None]:
    """The pass mark and the faintest flaw of a task that replaces `old`, given its own mark and `summary`.

    What `tune` or a lesson set stays. Each task has its own scale, so a distance keeps its place among the good parts.
    """
    before = np.maximum(np.asarray(old.parameters.good), LEAST_DISTANCE)

    def moved(distance: float) -> float:
        return max(distance * float(np.interp(distance, before, levels / before)), LEAST_DISTANCE)

    faintest = old.parameters.faintest and moved(old.parameters.faintest)
    if old.pass_mark and old.pass_mark.tuning:
        return moved(old.parameters.pass_mark), faintest
    return faintest / MARGIN if faintest and faintest <= mark else mark, faintest


def suspects(good: np.ndarray) -> np.ndarray:
    """The places of the parts that lie far out from the rest, worst first."""
    logs = np.log(np.maximum(good, LEAST_DISTANCE))
    low, high = np.quantile(logs, [0.25, 0.75])
    worst = np.argsort(-logs)[: int(MOST_SUSPECTS * len(good))]
    return worst[logs[worst] > high + FENCE * max(high - low, LEAST_RANGE)]


def summary(good: np.ndarray) -> np.ndarray:
    """The k-th of n stands at k / (n + 1), which is the chance that a new part lies below it."""
    return np.quantile(good, LEVELS, method="weibull").astype(np.float32)


def expected_rejected(detector: Detector) -> float:
    """The share of good parts that the pass mark should reject, by `learn`'s cross-validation."""
    place = int(np.searchsorted(np.asarray(detector.good), np.float32(detector.pass_mark)))
    return round(1 - float(LEVELS[min(place, len(LEVELS) - 1)]), 3)


def doubts(good: int) -> tuple[str, ...]:
    """What the user should know of a pass mark from this many good parts."""
    if good >= FIRM:
        return ()
    share = max(REJECTED, 1 / (good + 1))
    most = share + 1.3 * sqrt(share * (1 - share) / (good + 2))  # nine times in ten, it is less
    return (
        f"With {good} good parts, there are too few to know how many the pass mark will reject: it may be as many as "
        f"{most:.0%}. Learn again with --replace once you have {FIRM} or more.",
    )


def typical(quantiles: np.ndarray) -> float:
    return float(quantiles[len(quantiles) // 2])
