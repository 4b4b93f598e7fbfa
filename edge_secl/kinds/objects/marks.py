"""Chooses the confidence mark, the score from which a find counts, on pictures that the block did not train on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

USUAL_MARK, USUAL_SLOPE = 0.4, 2.0  # where no picture could be held out
MARKS, SLOPES = np.arange(0.1, 0.805, 0.01), np.arange(1.0, 4.1, 0.25)
BLUR = 0.04  # mistakes are smoothed over this range of marks, since a wide valley is safer than a narrow one
PULL = 30.0  # a penalty, in mistakes, on the squared distance from the usual mark: a few objects must not move it far
DOUBT = 0.02  # the share of labels that are assumed to be wrong


class Tried(NamedTuple):
    """The finds in one picture, whether each was right, and how many objects it really has."""

    scores: np.ndarray  # before calibration
    right: np.ndarray
    objects: int


def chosen(pictures: Sequence[Tried]) -> tuple[float, float]:
    """The mark with the fewest wrong boxes and wrong counts, and the slope that makes scores likeliest."""
    if not pictures:
        return USUAL_MARK, USUAL_SLOPE
    mistakes = np.zeros(len(MARKS))
    for scores, right, objects in pictures:
        found, hits = (scores[:, None] >= MARKS).sum(0), (scores[right, None] >= MARKS).sum(0)
        mistakes += (found + objects) / 2 - hits + np.abs(found - objects) / 2
    bells = np.exp(-0.5 * ((MARKS[:, None] - MARKS) / BLUR) ** 2)
    mark = float(MARKS[(bells @ mistakes / bells.sum(1) + PULL * (MARKS - USUAL_MARK) ** 2).argmin()])

    scores, right = (np.concatenate([picture[i] for picture in pictures]) for i in (0, 1))
    chances = DOUBT + (1 - 2 * DOUBT) * calibrated(scores[:, None], mark, SLOPES)
    surprise = -np.log(np.where(right[:, None], chances, 1 - chances))[scores > MARKS[0]].sum(0)
    return round(mark, 2), float(SLOPES[(surprise + (SLOPES - USUAL_SLOPE) ** 2).argmin()])


def calibrated(raw: np.ndarray, mark: float, slope: float | np.ndarray) -> np.ndarray:
    odds = (raw / (1 + 1e-4 - raw) * (1 - mark) / mark) ** slope
    return odds / (1 + odds)
