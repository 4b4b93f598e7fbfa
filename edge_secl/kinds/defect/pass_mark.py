"""The point between pass and fail, from the distances of good parts that the evidence had not seen."""

from math import sqrt

import numpy as np

from edge_secl.kinds.defect.parameters import Detector
from edge_secl.model.structure import Task

REJECTED = 0.05  # of good parts, at the default pass mark
FARTHEST = 2.0  # standard deviations above the median, which the default pass mark never exceeds
LEAST_SPREAD = 0.05  # of the median, for that deviation: a few parts may be alike by chance
MOST_REJECTED = 0.2  # what bad parts in the folder may raise that to
UNSEEN_FLAWS = 10  # a folder's bad parts are weighed as if this many more were caught, so that a few cannot decide
LIKE_A_FLAW = 0.05  # of good parts have a place like one that was wrongly taught as a flaw, by trials of wrong taps
MARGIN = 1.02  # a bad part that sets the pass mark scores this much
FIRM = 40  # good parts; with fewer, one or two of them decide the pass mark
QUARTILE_GAP = 1.349  # between the quartiles of a normal distribution, in standard deviations
LEAST_DISTANCE = 1e-3
LEVELS = np.linspace(0, 1, 201)  # at which good parts' distances are kept


def from_good(*groups: np.ndarray) -> float:
    """A new good part lies above it with a chance of `REJECTED`, unless that is far out from every group.

    Those that do lie far out may be bad parts that were not noticed. Plain and nudged pictures are a group each.
    """
    worst = summary(np.concatenate(groups))[round((1 - REJECTED) * (len(LEVELS) - 1))]
    low, median, high = np.transpose([np.quantile(group, [0.25, 0.5, 0.75]) for group in groups if len(group)])
    spread = np.maximum((high - low) / QUARTILE_GAP, LEAST_SPREAD * median)
    return max(float(min(worst, (median + FARTHEST * spread).max())), LEAST_DISTANCE)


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
    Taught flaws cannot be kept, so the mark falls as far as they were raised.
    """
    before = np.maximum(np.asarray(old.parameters.good), LEAST_DISTANCE)

    def moved(distance: float) -> float:
        return max(distance * float(np.interp(distance, before, levels / before)), LEAST_DISTANCE)

    faintest = old.parameters.faintest and moved(old.parameters.faintest / (1 + max(_rises(old.parameters), default=0)))
    if old.pass_mark and old.pass_mark.tuning:
        return moved(old.parameters.pass_mark), faintest
    return faintest / MARGIN if faintest and faintest <= mark else mark, faintest


def summary(good: np.ndarray) -> np.ndarray:
    """The k-th of n stands at k / (n + 1), which is the chance that a new part lies below it."""
    return np.quantile(good, LEVELS, method="weibull").astype(np.float32)


def expected_rejected(detector: Detector) -> float:
    """The share of good parts that should fail: by `learn`'s cross-validation, and a rough one for each taught flaw."""
    at_mark = share_above(detector, detector.pass_mark)
    exposed = sum(share_above(detector, detector.pass_mark / (1 + rise)) - at_mark for rise in _rises(detector))
    return round(min(at_mark + LIKE_A_FLAW * exposed, 1), 3)


def _rises(detector: Detector) -> list[float]:
    """The share by which each taught flaw raises a distance."""
    return [rise for x in detector.evidence if x.flaws is not None for rise in np.asarray(x.flaws)[:, -1].tolist()]


def share_above(detector: Detector, distance: float) -> float:
    """Of good parts."""
    place = int(np.searchsorted(np.asarray(detector.good), np.float32(distance)))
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
