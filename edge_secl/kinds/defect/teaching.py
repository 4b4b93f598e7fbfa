"""Lessons for a defect task, with no old images: a good part adds centres, and a bad one may lower the pass mark."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_secl.features.frozen import batches
from edge_secl.kinds.defect import mixture, novelty, pass_mark
from edge_secl.kinds.defect.cached import CachedImages
from edge_secl.kinds.defect.parameters import GOOD, Added, Detector, detector_of
from edge_secl.kinds.lesson import Given
from edge_secl.model.ledger import Lesson
from edge_secl.model.structure import Task

MOST_CENTRES = 1792  # the most redundant ones go, so that a task stays under 3 MB
BATCH = 8  # good parts whose patches may share a new centre
MOST_ADDED = 600  # centres, by one batch: a picture has no more patches than this at the default size
SAFE_SCORE = 0.9  # a good part that scores above this is taken in, and then scores no more than a typical one
GROSS = 2.0  # a part that scores above this is plainly flawed: false alarms stay well below it
MOST_RISE = 2.0  # of the share of good parts that are expected to fail


def lesson(approved: Task, current: Task, given: Given) -> tuple[Any, dict[str, int]]:
    assert approved.gaussian is not None
    start, known = detector_of(approved), approved.gaussian
    cached, labels = CachedImages(given.features, start.scoring), [sample.label for sample in given.samples]
    good = given.images[np.array(labels) == GOOD]
    bad = given.images[(np.array(labels) != GOOD) & ~np.array([bool(answer.unknown) for answer in given.was])]
    grown, own = start, start.centres.shape[0]
    for rows in batches(cached.rows(good), BATCH) if len(good) else ():
        grown = _covering(grown, cached, rows)
        known = novelty.with_variants(known, next(cached.pooled(rows)), approved.threshold)
        if grown.centres.shape[0] > own + MOST_CENTRES:
            grown = _with_centres(start, [thinned(_beyond(grown, own), MOST_CENTRES)])

    new, old_means = _beyond(grown, own), {bytes(mean) for mean in np.asarray(approved.gaussian.means)}
    variants = [mean for mean in np.asarray(known.means) if bytes(mean) not in old_means]
    centres, slack = (new.centres, new.slack) if new.centres.shape[0] else (None, None)
    worst = float(cached.distances(start, good).max(initial=0))
    faintest = float(cached.distances(grown, bad).min()) if len(bad) else None
    added = Added(centres, slack, np.array(variants) if variants else None, worst, faintest)
    others = [x.serial for x in (approved.ledger.open if approved.ledger else ()) if x.added.centres is not None]
    if faintest is not None and others:
        among = float(cached.distances(detector_of(current), bad).min())
        if among <= detector_of(with_faintest(current, faintest)).pass_mark:
            added = replace(added, hidden=(among, tuple(others)))
    return added, dict(Counter(labels))


def taught(approved: Task, lessons: Sequence[Lesson]) -> Task:
    assert approved.gaussian is not None
    detector, known, serials = detector_of(approved), approved.gaussian, {lesson.serial for lesson in lessons}
    further = [
        replace(detector, centres=x.added.centres, slack=x.added.slack) for x in lessons if x.added.centres is not None
    ]
    task = replace(approved, parameters=thinned(_with_centres(detector, further), MOST_CENTRES))
    for each in lessons:
        added: Added = each.added
        if added.variants is not None:
            known = novelty.with_means(known, np.asarray(added.variants), np.ones(added.variants.shape[0], np.float32))
        if added.faintest is not None and each.serial not in detector.overruled:
            hidden = added.hidden and serials.issuperset(added.hidden[1]) and added.hidden[0]
            task = with_faintest(task, hidden or added.faintest)
    return replace(task, gaussian=known)


def _beyond(detector: Detector, count: int) -> Detector:
    return replace(detector, centres=np.asarray(detector.centres)[count:], slack=np.asarray(detector.slack)[count:])


def _with_centres(detector: Detector, further: Sequence[Detector]) -> Detector:
    if not further:
        return detector
    centres, slack = zip(*((x.centres, x.slack) for x in (detector, *further)), strict=True)
    return replace(detector, centres=np.concatenate(centres), slack=np.concatenate(slack))


def with_faintest(task: Task, distance: float) -> Task:
    """A part at this distance then fails. If it did already, the pass mark stays."""
    detector = detector_of(task)
    mark = detector.pass_mark if distance > detector.pass_mark else distance / pass_mark.MARGIN
    faintest = min(distance, detector.faintest or distance)
    return task.with_parameters(faintest=faintest, pass_mark=max(mark, pass_mark.LEAST_DISTANCE))


def tuned(task: Task, mark: float) -> Task:
    """The mark is the approved task's too, so that it stays whichever open lessons are taken back."""
    lessons = task.ledger.open if task.ledger else ()
    change = {"pass_mark": max(mark, pass_mark.LEAST_DISTANCE), "overruled": tuple(x.serial for x in lessons)}
    if task.ledger and (state := task.ledger.approved):
        state = replace(state, parameters=replace(state.parameters, **change))
        task = replace(task, ledger=replace(task.ledger, approved=state))
    return task.with_parameters(**change)


def harm(approved: Task, before: Task, after: Task, given: Given, added: Any) -> str | None:
    """Rejects are compared with the approved task's too, so that several lessons cannot add up to the harm."""
    first, was, now = (pass_mark.expected_rejected(detector_of(task)) for task in (approved, before, after))
    if now > was and now > MOST_RISE * min(first, was):
        return (
            f"About {now:.0%} of good parts would then be rejected, where it is {was:.0%}. If this part is flawed, the "
            "flaw hardly shows to the task: a closer region or a larger size may show it."
        )
    scores = [vars(was)["score"] for x, was in zip(given.samples, given.was, strict=True) if x.label == GOOD]
    if (score := min(max(scores, default=0), added.worst / detector_of(approved).pass_mark)) > GROSS:
        return f"A part that scores {score:.1f}, where 1 is the pass mark, would pass, and so would flaws like it."
    return None


def remarks(before: Task, after: Task) -> list[str]:
    old, new = detector_of(before), detector_of(after)
    if new.pass_mark >= old.pass_mark:
        return []
    return [
        f"The pass mark fell by {1 - new.pass_mark / old.pass_mark:.0%}. Expect about "
        f"{pass_mark.expected_rejected(new):.0%} of good parts to be rejected, where it was "
        f"{pass_mark.expected_rejected(old):.0%}."
    ]


def _covering(detector: Detector, cached: CachedImages, rows: np.ndarray) -> Detector:
    """Add a centre at the farthest patch, again and again, until the images that were at risk look typical."""
    level = min(SAFE_SCORE * detector.pass_mark, pass_mark.typical(np.asarray(detector.good)))
    grids = np.concatenate(list(cached.cells(detector, rows)))
    at_risk = cached.heat(grids).max((1, 2, 3)) > SAFE_SCORE * detector.pass_mark
    if not at_risk.any():
        return detector
    images = np.stack([cached.patches(row) for row in rows])
    images = mixture.whitened(images, np.asarray(detector.mean), np.asarray(detector.projection, np.float32))
    pool, cells = images.reshape(-1, images.shape[-1]), images[at_risk].reshape(-1, images.shape[-1])
    centres, slack = list(np.asarray(detector.centres)), list(np.asarray(detector.slack))
    gaps = grids[at_risk].ravel()
    for _ in range(MOST_ADDED):
        grids = gaps.reshape(-1, *grids.shape[1:])
        heat = cached.heat(grids)
        if heat.max() <= level:
            break
        near_hot = cached.blurred(heat > level).ravel() > 0
        worst = int(np.where(near_hot, gaps, 0).argmax())
        centre = mixture.local_means(cells[worst : worst + 1], pool).astype(np.float16)
        squared = mixture.squared_distances(cells, centre.astype(np.float32))[:, 0]
        centres.append(centre[0])
        allowed = level + detector.scoring.discount * grids[worst // grids[0].size].mean()
        slack.append(np.float32(max(0.0, squared[worst] - (0.95 * allowed) ** 2)))
        gaps = np.minimum(gaps, np.sqrt(np.maximum(squared - slack[-1], 0)))
    return replace(detector, centres=np.array(centres), slack=np.array(slack, np.float32))


def thinned(detector: Detector, count: int) -> Detector:
    """Keep `count` centres: the newest of those with slack, which no other stands in for, then those far apart."""
    centres, slack = np.asarray(detector.centres), np.asarray(detector.slack)
    if len(centres) <= count:
        return detector
    needed = np.flatnonzero(slack)[::-1][: count // 4]
    spread = mixture.farthest_first(centres.astype(np.float32), count)
    kept = np.sort(np.concatenate([needed, spread[~np.isin(spread, needed)]])[:count])
    return replace(detector, centres=centres[kept], slack=slack[kept])
