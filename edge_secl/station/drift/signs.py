"""The signs of drift. Each is a function of the latest parts and of what is usual, and is listed in `SIGNS`."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edge_secl.model.usual import LEVELS, Usual
from edge_secl.station.drift.parts import Part, values_of

FEWEST = 20  # the fewest parts on which any sign is judged
MOST = 0.5  # the share of parts that must be odd for an alarm
# Changes of light that are too small to count, as logarithms: of the exposure, of one colour, and of any single
# measure.
EXPOSURE, COLOUR, ALONE = 0.1, 0.04, 0.03
CHANCE = 30  # a chi-square of six degrees exceeds this once in 25,000 times
ODD_LIGHT = 3.0  # a part whose light is more standard deviations from the median weighs less
SMALL_STEP = 0.2  # frames that differ by less than this share of the usual spread may show the same part
NOVELTY_MARGIN = 1.2  # a novelty is odd beyond this many times the highest usual one
HIGH_SCORE = 0.85  # a score is odd beyond this quantile of the usual ones
_HARMLESS = EXPOSURE**2 + COLOUR**2 * np.tile(np.eye(3), (2, 2)) + ALONE**2 * np.eye(6)


class Sign(NamedTuple):
    strength: float = 0.0  # above 1 is an alarm
    words: str = ""


def light(parts: Sequence[Part], usual: Usual) -> Sign:
    """Hotelling's test on each part's light minus its class's usual light. The change must exceed the spread too."""
    means = usual["light"]["means"] if "light" in usual else {}
    if len(parts := [part for part in parts if part.group in means]) < FEWEST:
        return Sign()
    changes = np.stack([part.light - means[part.group] for part in parts])
    covariance = np.array(usual["light"]["covariance"])
    change = _robust_mean(changes, _HARMLESS + covariance)
    shares = {group: count / len(parts) for group, count in Counter(part.group for part in parts).items()}
    error = sum(share**2 / usual["light"]["pictures"][group] for group, share in shares.items())
    error += np.square(_runs(changes, np.sqrt(np.trace(covariance))) / len(parts)).sum()  # similar frames count once
    distance = change @ np.linalg.solve(_HARMLESS + (1 + CHANCE * error) * covariance, change)
    return Sign(float(np.sqrt(distance)), f"the pictures are {_light_in_words(change)}")


def _robust_mean(rows: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Huber's, in one step: a few parts of an odd colour must not pass for a change of the light."""
    apart = rows - np.median(rows, 0)
    distances = np.sqrt((apart * np.linalg.solve(covariance, apart.T).T).sum(1))
    return np.average(rows, 0, ODD_LIGHT / np.maximum(distances, ODD_LIGHT))


def _runs(rows: np.ndarray, spread: float) -> np.ndarray:
    """The lengths of the stretches in which each row is nearly the one before it."""
    steps = np.linalg.norm(np.diff(rows, axis=0), axis=1) > SMALL_STEP * spread
    return np.diff([-1, *np.flatnonzero(steps), len(rows) - 1])


def _light_in_words(change: np.ndarray) -> str:
    red, green, blue = change[:3]
    exposure, warmth, tint = np.exp(change[:3].mean()) - 1, red - blue, green - (red + blue) / 2
    found = [
        (exposure, f"{abs(exposure):.0%} brighter", f"{abs(exposure):.0%} darker"),
        (warmth, "warmer", "cooler"),
        (tint, "greener", "less green"),
    ]
    return " and ".join(more if x > 0 else less for x, more, less in found if abs(x) > COLOUR) or "lit differently"


def unknown(parts: Sequence[Part], _: Usual) -> Sign:
    """Too many parts are unknown. This sign needs no usual values."""
    count = sum(part.unknown for part in parts)
    return Sign(count / len(parts) / MOST, f"{count} of the last {len(parts)} parts are unknown")


def novelty(parts: Sequence[Part], usual: Usual) -> Sign:
    return _risen(parts, usual, "novelty", 1, NOVELTY_MARGIN)


def score(parts: Sequence[Part], usual: Usual) -> Sign:
    return _risen(parts, usual, "score", HIGH_SCORE, 1)


def _risen(parts: Sequence[Part], usual: Usual, measure: str, level: float, margin: float) -> Sign:
    """Whether most parts' `measure` has risen. Failing parts are left out, since drift moves the good ones too."""
    values = values_of([part for part in parts if not part.bad], measure)
    if measure not in usual or usual[measure]["pictures"] < FEWEST // 2 or len(values) < max(FEWEST, MOST * len(parts)):
        return Sign()
    low, middle, high, limit = np.interp([0.25, 0.5, 0.75, level], LEVELS, usual[measure]["quantiles"])
    odd = values[values > margin * limit]
    if len(_runs(odd[:, None], (high - low) / 2)) < FEWEST // 2:
        return Sign()
    words = f"the usual {measure} has risen from {middle:.2f} to {np.median(values):.2f}"
    return Sign(len(odd) / len(values) / MOST, words)


def bad_parts(parts: Sequence[Part]) -> Sign:
    count = sum(part.bad for part in parts)
    return Sign(count / len(parts) / MOST, f"{count} of the last {len(parts)} parts fail")


SIGNS: dict[str, Callable[[Sequence[Part], Usual], Sign]] = {x.__name__: x for x in (light, unknown, novelty, score)}
