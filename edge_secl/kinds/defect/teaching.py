"""Lessons for a defect task, with no old images: a good part adds centres, and a bad one may lower the pass mark."""

from dataclasses import replace

import numpy as np

from edge_secl.features.frozen import batches
from edge_secl.kinds.defect import mixture, novelty, pass_mark
from edge_secl.kinds.defect.cached import CachedImages
from edge_secl.kinds.defect.parameters import Detector, detector_of
from edge_secl.kinds.lesson import Lesson, Outcome
from edge_secl.model.structure import Task

MOST_CENTRES = 1792  # the most redundant ones go, so that a task stays under 3 MB
BATCH = 8  # good parts whose patches may share a new centre
MOST_ADDED = 600  # centres, by one batch: a picture has no more patches than this at the default size
SAFE_SCORE = 0.9  # a good part that scores above this is taken in, and then scores no more than a typical one
COSTLY = 0.2  # of good parts rejected


def teach(task: Task, lesson: Lesson) -> Outcome:
    assert task.gaussian is not None
    cached, before, images = CachedImages(lesson.features, detector_of(task).scoring), task, lesson.images
    strangeness = np.concatenate([novelty.of(task.gaussian, pooled) for pooled in cached.pooled(images)])
    good = lesson.labels[images] == 0
    for rows in batches(cached.rows(images[good]), BATCH) if good.any() else ():
        task = _with_good(task, cached, rows)

    distances = cached.distances(detector_of(task), images)
    if not good.all():
        task = with_faintest(task, float(distances[~good].min()))
    answers = (distances > detector_of(task).pass_mark).astype(int)
    return Outcome(task, answers, strangeness, _cost(before, task))


def _with_good(task: Task, cached: CachedImages, rows: np.ndarray) -> Task:
    assert task.gaussian is not None
    detector, pooled = detector_of(task), next(cached.pooled(rows))
    covered = _covering(detector, cached, rows)
    if covered.centres.shape[0] > MOST_CENTRES:
        needed = min(2 * (covered.centres.shape[0] - detector.centres.shape[0]), MOST_ADDED)
        covered = thinned(_covering(thinned(detector, MOST_CENTRES - needed), cached, rows), MOST_CENTRES)
    return replace(task, parameters=covered, gaussian=novelty.with_variants(task.gaussian, pooled, task.threshold))


def with_faintest(task: Task, distance: float) -> Task:
    """A part at this distance then fails."""
    detector = detector_of(task)
    task = replace(task, parameters=replace(detector, faintest=min(distance, detector.faintest or distance)))
    return task if distance > detector.pass_mark else with_pass_mark(task, distance / pass_mark.MARGIN)


def with_pass_mark(task: Task, mark: float) -> Task:
    return replace(task, parameters=replace(detector_of(task), pass_mark=max(mark, pass_mark.LEAST_DISTANCE)))


def _cost(before: Task, after: Task) -> tuple[str, ...]:
    """What the user should know if the pass mark fell."""
    share = detector_of(after).pass_mark / detector_of(before).pass_mark
    if share >= 1:
        return ()
    was, now = (pass_mark.expected_rejected(detector_of(task)) for task in (before, after))
    note = (
        f"The pass mark fell by {1 - share:.0%}. Expect about {now:.0%} of good parts to be rejected, "
        f"where it was {was:.0%}."
    )
    if now > COSTLY:
        note += (
            " This flaw hardly shows to the task: `edge-secl rollback` undoes this, and a closer --region or a larger "
            "--size may show it."
        )
    return (note,)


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
