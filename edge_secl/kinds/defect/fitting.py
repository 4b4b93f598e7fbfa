"""Learns a defect task from cached features. Cross-validation sets the scale of each evidence, and the pass mark."""

from dataclasses import replace
from typing import Any

import numpy as np

from edge_secl.errors import InputError
from edge_secl.kinds import gaussian
from edge_secl.kinds.defect import novelty, pass_mark, screening
from edge_secl.kinds.defect.cached import CachedImages
from edge_secl.kinds.defect.evidence import DISCOUNT, GoodParts
from edge_secl.kinds.defect.parameters import CLASSES, SCORING, Detector, Evidence
from edge_secl.kinds.fitting import Fitted, Fitting
from edge_secl.kinds.metrics import score
from edge_secl.model.gaussian import Gaussian
from edge_secl.model.pass_mark import PassMark
from edge_secl.model.structure import Task

FEWEST_PARTS, FEW = 3, 24
# With few parts, leaving out a third of them would make the pass mark far too lenient. So they get more folds.
FOLDS, FOLDS_OF_FEW = 3, 6
# Neighbours in a folder are often much alike. So it is cut into this many runs, and each run stays in one fold.
STRETCHES = 12
ROUNDS = 2  # the most rounds of cross-validation. One bad picture can hide another until it has been left out
FEWEST_TWINS, MOST_TWINS = 24, 64


def twins(pictures: int, lesson: bool) -> int:
    """How many pictures are also learned with slightly other light and place: about half, within bounds."""
    return 0 if lesson else max(FEWEST_TWINS, min(pictures // 2, MOST_TWINS))


def fit(task: Task, job: Fitting) -> Fitted:
    """The training images are good parts. Validation images are not learned: they check and set the pass mark."""
    data, cached = job.data, CachedImages(job.features, SCORING)
    images = np.intersect1d(data.train, cached.rows(data.train))
    original = np.arange(job.features.images)
    original[images] = screening.originals(job.pixels, images)
    parts = np.unique(original[images])
    _require_enough(len(parts), len(images))

    # A near copy of another picture is not learned. Its twin is, and counts as a copy of that other picture.
    rows = cached.rows(images)
    rows = rows[np.isin(rows % job.features.images, parts) | np.isin(rows, job.features.twins(images))]
    part_of = original[rows % job.features.images]
    most = min(int(screening.MOST_SUSPECTS * len(parts)), len(parts) - FEWEST_PARTS)
    sound = ~np.isin(part_of, screening.strangers(cached, parts)[:most])
    evidence, unseen, sound = _cross_validated(cached, rows, part_of, sound, most, job)

    checked = [data.val[data.labels[data.val] == label] for label in (0, 1)]
    plain = np.concatenate([unseen[sound & (rows == part_of)], cached.distances(evidence, checked[0])])
    copies = np.setdiff1d(cached.rows(checked[0]), checked[0])
    changed = np.concatenate([unseen[sound & (rows != part_of)], cached.distances(evidence, copies)])
    good, bad = np.concatenate([plain, changed]), cached.distances(evidence, checked[1])
    levels, mark = pass_mark.summary(good), pass_mark.with_bad(pass_mark.from_good(plain, changed), good, bad)
    faintest = None
    if job.replaced and job.replaced.kind == task.kind:
        mark, faintest = pass_mark.inherited(mark, levels, job.replaced)
    detector = Detector(cached.sources, SCORING, evidence, levels, mark, faintest)

    record = replace(task.record, head="patches", validation=_validation(plain / mark, bad / mark))
    known = _known(cached, rows[sound], part_of[sound])
    task = replace(task, parameters=detector, gaussian=known, record=record, pass_mark=PassMark(good=(0,), value=1.0))
    left_out = images[~np.isin(original[images], part_of[sound])]
    found = sorted(zip((cached.distances(evidence, left_out) / mark).tolist(), left_out.tolist(), strict=True))
    notes = (*_repeats(len(parts), len(images)), *pass_mark.doubts(len(plain)))
    # The pictures that were left out but pass after all are not reported.
    suspects = {image: score for score, image in reversed(found) if score > 1}
    return Fitted(task, notes, suspects, kept_mark=faintest is not None)


def _cross_validated(
    cached: CachedImages, rows: np.ndarray, part_of: np.ndarray, sound: np.ndarray, most: int, job: Fitting
) -> tuple[tuple[Evidence, ...], np.ndarray, np.ndarray]:
    """Fit the evidence, leaving out up to `most` parts that look flawed.

    Returns the evidence, each row's distance from a fit that did not include it, and `sound`: which rows were kept.
    """
    good_parts, plain = GoodParts(cached, rows[sound], part_of[sound], job.trunk), rows == part_of
    for _ in range(ROUNDS):
        folds, each = _folds(part_of, sound), np.zeros((len(rows), len(DISCOUNT)))
        steps = int(folds.max()) + 2
        for fold in range(steps - 1):
            job.progress("Cross-validating", fold, steps)
            evidence = good_parts.fit(rows[sound & (folds != fold)])
            each[sound & (folds == fold)] = cached.each_distance(evidence, rows[sound & (folds == fold)])
        gains, offsets = good_parts.scales(evidence, each[sound], plain[sound])
        unseen = (each * gains + offsets).max(1)
        mark = pass_mark.from_good(unseen[sound & plain], unseen[sound & ~plain])
        found = screening.suspects(unseen[sound & plain], mark, most - int((plain & ~sound).sum()))
        if not len(found):
            break
        sound = sound & ~np.isin(part_of, rows[sound & plain][found])
    job.progress("Cross-validating", steps - 1, steps)
    fitted = zip(good_parts.fit(rows[sound]), gains.tolist(), offsets.tolist(), strict=True)
    job.progress("Cross-validating", steps, steps)
    return tuple(replace(x, gain=gain, offset=gain * x.offset + offset) for x, gain, offset in fitted), unseen, sound


def _folds(part_of: np.ndarray, sound: np.ndarray) -> np.ndarray:
    """Each row's fold. All rows of one part share a fold."""
    parts = np.unique(part_of[sound])
    stretches = np.searchsorted(parts, part_of).clip(max=len(parts) - 1) * min(STRETCHES, len(parts)) // len(parts)
    return stretches % (FOLDS_OF_FEW if len(parts) <= FEW else FOLDS)


def _known(cached: CachedImages, rows: np.ndarray, part_of: np.ndarray) -> Gaussian:
    def fitted(chosen: np.ndarray) -> Gaussian:
        return novelty.fit(cached.pooled(np.random.default_rng(0).permutation(chosen)))

    folds, unseen = _folds(part_of, np.ones(len(rows), bool)), []
    for fold in np.unique(folds):
        scorer = gaussian.NoveltyScorer(fitted(rows[folds != fold]))
        unseen += [scorer.distance(chunk) for chunk in cached.pooled(rows[folds == fold])]
    return novelty.calibrated(fitted(rows), np.concatenate(unseen))


def _require_enough(parts: int, pictures: int) -> None:
    if parts >= FEWEST_PARTS:
        return
    found = f"this has {parts}" if parts == pictures else f"these {pictures} pictures are near copies of {parts}"
    raise InputError(
        f"A defect task needs {FEWEST_PARTS} good parts or more to set its pass mark, and {found}. Take "
        "pictures of different parts, each put down anew. Ten make a start, and a hundred a firm pass mark."
    )


def _repeats(parts: int, pictures: int) -> list[str]:
    said = f"Some pictures are near copies of others, so the {pictures} count as {parts} different parts."
    return [said] if parts < pictures else []


def _validation(good: np.ndarray, bad: np.ndarray) -> dict[str, Any]:
    truth = np.repeat([0, 1], [len(good), len(bad)])
    return score(CLASSES, truth, (np.concatenate([good, bad]) > 1).astype(int))
