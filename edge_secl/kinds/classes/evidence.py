"""Keeps a task's confidence and its `unknown` calibrated while it is taught.

A picture is a fair test only until the task has learned it. So each lesson's pictures are first answered, and the
outcomes are added to tables of a fixed size. The tables start from `learn`'s validation, and old entries fade.
*Sharpness* is the factor on the logits, relative to the usual one.
"""

from dataclasses import replace

import numpy as np

from edge_secl.kinds.calibration import KNOWN_DEVIATIONS, LEVELS, farthest, log_softmax, reach
from edge_secl.kinds.classes.parameters import Evidence
from edge_secl.kinds.gaussian import LEAST_CHANGE, distance_of_change, nominal_distance
from edge_secl.model.gaussian import Gaussian

MEMORY = (8, 500)  # a table remembers about as many images as the task holds, within these bounds

LOG_DISTANCES = np.linspace(-24, 8, 641)  # the edges of a histogram's bins
LOG_DEVIATION = 0.25  # the standard deviation of the log distances of a task's own images, as seen on photographs
# A task that is not `lenient` calls this share of its own pictures known, and none that lies beyond this many times the
# median distance.
STRICT_SHARE, STRICT_FARTHEST = 0.94, 2.0
STRICT_DEVIATIONS = 1.555  # the quantile of a normal distribution at that share
LOG_DEVIATIONS = (0.15, 1.5)  # bounds for that deviation, where `learn` has measured it
USUAL_SCALE = 0.85  # the novelty scale of a task with very many photographs, in nominal distances
USUAL_CHANGE = 0.47  # with one image a class, an image is unknown if its features differ by this share

SHARPNESS = 2 ** np.linspace(-6, 6, 97)
WRONG_LABELS = 0.005  # the share of labels assumed wrong, so that one of them cannot flatten every answer
# People teach mistakes more than right answers, which makes any task look too sure of itself. So the chance that a
# right answer is taught, relative to a wrong one, is estimated along with the sharpness.
RIGHT_CHANCES = np.array([1, 0.3, 0.1, 0.03, 0.001])
SELECTION_COST = 2.0  # the log odds against assuming that right answers are taught less often

FULL_SAY = 20  # a row with this many images has its full weight in the novelty scale
MOST_VALIDATED = 100  # the most images that `learn`'s validation counts as, so that lessons can still move it
LEAST_VALIDATED = 3  # the fewest that it counts as in each row, so that two strays cannot become the median
MOST_DOUBT = 0.5  # the standard deviation of the log sharpness when no image was validated
FIRMNESS = 0.15  # what each validation image adds to the precision (1 / variance) of the log sharpness


def validated(gaussian: Gaussian, images: int, sharpness: float, typical: float | None) -> Evidence:
    """The starting tables of a task that `learn` validated on that many `images`.

    `typical` is the median novelty of their twins. Tasks of release 0.2 and earlier have none, and stay strict.
    """
    counts, images = np.asarray(gaussian.counts), min(images, MOST_VALIDATED)
    by_row = np.maximum(images * counts / counts.sum(), LEAST_VALIDATED)
    doubt = (MOST_DOUBT**-2 + FIRMNESS * images) ** -0.5
    if typical is None:
        return assumed(gaussian, by_row, sharpness, doubt, lenient=False)
    deviation = float(np.clip(-np.log(typical) / KNOWN_DEVIATIONS, *LOG_DEVIATIONS))
    return assumed(gaussian, by_row, sharpness, doubt, lenient=True, deviation=deviation)


def assumed(
    gaussian: Gaussian,
    images: np.ndarray,
    sharpness: float,
    doubt: float,
    lenient: bool,
    deviation: float = LOG_DEVIATION,
) -> Evidence:
    """Tables made up to agree with the Gaussian's novelty scale and with `sharpness`, where no answers were recorded.

    Each row weighs as much as its number in `images`. `doubt` is the standard deviation of the log sharpness.
    """
    centres = (LOG_DISTANCES[:-1] + LOG_DISTANCES[1:]) / 2
    median = (
        np.log(gaussian.novelty_scale / unit(gaussian))
        - (KNOWN_DEVIATIONS if lenient else STRICT_DEVIATIONS) * deviation
    )
    shape = np.exp(-0.5 * ((centres - np.clip(median, centres[0], centres[-1])) / deviation) ** 2)
    losses = 0.5 * (np.log(SHARPNESS / sharpness)[:, None] / doubt) ** 2 + np.where(
        RIGHT_CHANCES < 1, SELECTION_COST, 0
    )
    histograms = np.outer(images, shape / shape.sum()).astype(np.float32)
    return Evidence(histograms, losses.astype(np.float32), sharpness, lenient)


def trusted(sharpness: float, images: int) -> float:
    """A sharpness that was fitted to that many `images`, pulled towards 1 the fewer they were."""
    return float(sharpness ** (FIRMNESS * images / (FIRMNESS * images + MOST_DOUBT**-2)))


def says(counts: np.ndarray) -> np.ndarray:
    """Each row's weight in a lenient novelty scale. It is capped, so that rare classes such as bad parts count too."""
    return np.minimum(counts, FULL_SAY)


def usual_scale(gaussian: Gaussian, lenient: bool) -> float:
    """The novelty scale to expect where nothing has been measured."""
    wider = float(np.exp((KNOWN_DEVIATIONS - STRICT_DEVIATIONS) * LOG_DEVIATION)) if lenient else 1.0
    if not freedom(gaussian):
        return wider * distance_of_change(gaussian, USUAL_CHANGE)
    bias = float(np.asarray(gaussian.counts).sum()) / freedom(gaussian)
    return wider * USUAL_SCALE * nominal_distance(gaussian) * _youth(gaussian) * bias


def with_rows(evidence: Evidence, counts: np.ndarray, added: int) -> Evidence:
    """The tables with `added` new rows. Each starts as the average of the others, with the weight of one image."""
    new = np.tile(_histogram(evidence, counts), (added, 1))
    return replace(evidence, distances=np.concatenate([np.asarray(evidence.distances), new], dtype=np.float32))


def with_distances(evidence: Evidence, gaussian: Gaussian, distances: np.ndarray, rows: np.ndarray) -> Evidence:
    """Record these distances.

    Each row has its own histogram, so that many lessons on one class cannot swamp the rest.
    """
    histograms, counts = np.array(evidence.distances), np.asarray(gaussian.counts)
    logs = np.clip(np.log(np.maximum(distances / unit(gaussian), 1e-30)), LOG_DISTANCES[0], LOG_DISTANCES[-1])
    for row in np.unique(rows):
        histograms[row] *= _fading(int(np.count_nonzero(rows == row)), counts[row])
        histograms[row] += np.histogram(logs[rows == row], LOG_DISTANCES)[0]
    return replace(evidence, distances=histograms)


def with_answers(evidence: Evidence, logits: np.ndarray, labels: np.ndarray, held: float) -> Evidence:
    """Record how these answers would have scored at each sharpness.

    `logits` are the task's own, at its present sharpness. `held` is the number of images that the task holds.
    """
    images, best = np.arange(len(labels)), logits.argmax(1)
    chances = np.where((best == labels)[:, None], RIGHT_CHANCES, 1)
    losses = np.asarray(evidence.losses) * _fading(len(labels), held)
    for i, factor in enumerate(SHARPNESS / evidence.sharpness):
        shares = (1 - WRONG_LABELS) * np.exp(log_softmax(logits * factor)) + WRONG_LABELS / logits.shape[1]
        taught_at_all = 1 - shares[images, best, None] * (1 - RIGHT_CHANCES)
        losses[i] -= np.log(shares[images, labels, None] * chances / taught_at_all).sum(0)
    return replace(evidence, losses=losses)


def novelty_scale(evidence: Evidence, gaussian: Gaussian) -> float:
    """The distance at which novelty is 1. The most spread-out row caps it, so that strays cannot raise it for ever."""
    whole, rows = _histogram(evidence, np.asarray(gaussian.counts)), np.asarray(evidence.distances)
    if evidence.lenient:
        known = reach(_quantile(whole, LEVELS[0]), _quantile(whole, LEVELS[2]))
        most = max(farthest(_quantile(row, LEVELS[0]), _quantile(row, LEVELS[1])) for row in rows)
    else:
        known, most = _quantile(whole, STRICT_SHARE), STRICT_FARTHEST * max(_quantile(row, 0.5) for row in rows)
    return max(min(known, most) * unit(gaussian), distance_of_change(gaussian, LEAST_CHANGE))


def sharpness(evidence: Evidence) -> float:
    """The sharpness that the recorded answers call for: the geometric mean of the grid, weighted by likelihood."""
    losses = np.asarray(evidence.losses, np.float64)
    return float(np.exp(np.average(np.log(SHARPNESS), weights=np.exp(losses.min() - losses).sum(1))))


def freedom(gaussian: Gaussian) -> float:
    """The number of images that say something of the covariance: all but the first of each row."""
    counts = np.asarray(gaussian.counts)
    return float(counts.sum() - np.count_nonzero(counts))


def _youth(gaussian: Gaussian) -> float:
    """How much farther new images lie than they would from a Gaussian of very many. Fitted on photographs."""
    return 1 + 16 / max(freedom(gaussian), 1) ** 0.65


def unit(gaussian: Gaussian) -> float:
    """The unit in which distances are recorded. It changes with the Gaussian, so that old records stay comparable."""
    return distance_of_change(gaussian, 1) * _youth(gaussian)


def _histogram(evidence: Evidence, counts: np.ndarray) -> np.ndarray:
    """The weighted average of all rows' histograms. It sums to 1."""
    histograms = np.asarray(evidence.distances, np.float64)
    weights = says(counts) if evidence.lenient else counts
    return np.average(histograms / histograms.sum(1, keepdims=True), axis=0, weights=weights)


def _quantile(histogram: np.ndarray, share: float) -> float:
    below = np.concatenate([[0], np.cumsum(histogram, dtype=np.float64)])
    return float(np.exp(np.interp(share * below[-1], below, LOG_DISTANCES)))


def _fading(added: int, held: float) -> float:
    return float(np.exp(-added / np.clip(held, *MEMORY)))
