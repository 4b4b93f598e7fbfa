"""Sets the distance at which a part fails, from the distances of good parts that were left out of the fit."""

from math import sqrt

import numpy as np

from edge_secl.kinds.defect.parameters import Detector
from edge_secl.model.structure import Task

REJECTED = 0.05  # the share of good parts that the default pass mark rejects
FARTHEST = 2.0  # the default pass mark lies at most this many standard deviations above the median
LEAST_SPREAD = 0.05  # that deviation is at least this share of the median, since a few parts may be alike by chance
MOST_REJECTED = 0.2  # bad parts in the folder may lower the mark until this share of good parts is rejected
UNSEEN_FLAWS = 10  # a folder's bad parts are weighed as if this many more were caught, so that a few cannot decide
# The share of good parts that have a place like one that was wrongly taught as a flaw. It comes from trials with wrong
# lessons.
LIKE_A_FLAW = 0.05
MARGIN = 1.02  # a bad part that sets the pass mark scores this much
FIRM = 40  # with fewer good parts than this, one or two of them decide the pass mark
QUARTILE_GAP = 1.349  # between the quartiles of a normal distribution, in standard deviations
LEAST_DISTANCE = 1e-3
LEVELS = np.linspace(0, 1, 201)  # the quantiles of the good parts' distances that a task stores


def from_good(*groups: np.ndarray) -> float:
    """The distance that a new good part exceeds with a chance of `REJECTED`.

    It is capped at `FARTHEST` deviations above the median, since parts that lie further out may be bad ones that nobody
    noticed. Plain and nudged pictures are a group each, and the group with the higher cap counts.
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
    """The pass mark and the faintest taught flaw for a task that replaces `old`.

    `mark` and `levels` are the new task's own pass mark and `summary`. A mark that `tune` or a lesson set is carried
    over. Each task has its own scale, so a distance is moved to the same quantile of the good parts. Taught flaws
    cannot be carried over, so the mark falls by as much as they raised distances.
    """
    before = np.maximum(np.asarray(old.parameters.good), LEAST_DISTANCE)

    def moved(distance: float) -> float:
        return max(distance * float(np.interp(distance, before, levels / before)), LEAST_DISTANCE)

    faintest = old.parameters.faintest and moved(old.parameters.faintest / (1 + max(_rises(old.parameters), default=0)))
    if old.pass_mark and old.pass_mark.tuning:
        return moved(old.parameters.pass_mark), faintest
    return faintest / MARGIN if faintest and faintest <= mark else mark, faintest


def summary(good: np.ndarray) -> np.ndarray:
    """The quantiles `LEVELS` of these distances. The k-th of n counts as k / (n + 1), as suits a prediction."""
    return np.quantile(good, LEVELS, method="weibull").astype(np.float32)


def expected_rejected(detector: Detector) -> float:
    """The share of good parts expected to fail: that from cross-validation, plus a rough share for each taught flaw."""
    at_mark = share_above(detector, detector.pass_mark)
    exposed = sum(share_above(detector, detector.pass_mark / (1 + rise)) - at_mark for rise in _rises(detector))
    return round(min(at_mark + LIKE_A_FLAW * exposed, 1), 3)


def _rises(detector: Detector) -> list[float]:
    """The share by which each taught flaw raises a distance."""
    return [rise for x in detector.evidence if x.flaws is not None for rise in np.asarray(x.flaws)[:, -1].tolist()]


def share_above(detector: Detector, distance: float) -> float:
    """The share of good parts whose distance is greater than this one."""
    place = int(np.searchsorted(np.asarray(detector.good), np.float32(distance)))
    return round(1 - float(LEVELS[min(place, len(LEVELS) - 1)]), 3)


def doubts(good: int) -> tuple[str, ...]:
    """What the user should know of a pass mark from this many good parts."""
    if good >= FIRM:
        return ()
    share = max(REJECTED, 1 / (good + 1))
    most = share + 1.3 * sqrt(share * (1 - share) / (good + 2))  # an upper bound that holds nine times in ten
    return (
        f"With {good} good parts, there are too few to know how many the pass mark will reject: it may be as many as "
        f"{most:.0%}. Learn again with --replace once you have {FIRM} or more.",
    )


def typical(quantiles: np.ndarray) -> float:
    return float(quantiles[len(quantiles) // 2])
