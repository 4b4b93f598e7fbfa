"""Lessons for a defect task, with no old images: a good part adds centres, and a bad one may lower the pass mark."""

from dataclasses import replace

import numpy as np

from edge_secl.features.frozen import batches
from edge_secl.model.structure import Detector, Task
from edge_secl.tasks.defect import mixture, novelty, pass_mark, scoring
from edge_secl.tasks.defect.cached import CachedImages
from edge_secl.tasks.lesson import Lesson, Outcome

MOST_CENTRES = 1792  # the most redundant ones go, so that a task stays under 3 MB
BATCH = 8  # good parts whose patches may share a new centre
MOST_ADDED = 600  # centres, by one batch: a picture has no more patches than this at the default size
SAFE_SCORE = 0.9  # a good part that scores above this is taken in, and then scores no more than a typical one
COSTLY = 0.2  # of good parts rejected


def teach(task: Task, lesson: Lesson) -> Outcome:
    assert task.gaussian is not None
    cached, before, images = CachedImages(lesson.features), task, lesson.images
    strangeness = np.concatenate([novelty.of(task.gaussian, pooled) for pooled in cached.pooled(images)])
    good = lesson.labels[images] == 0
    for rows in batches(cached.rows(images[good]), BATCH) if good.any() else ():
        task = _with_good(task, np.stack([cached.patches(row) for row in rows]), next(cached.pooled(rows)))

    detector = scoring.detector_of(task)
    distances = np.concatenate([_distances(detector, _whitened(detector, cached.patches(x)[None])) for x in images])
    if not good.all():
        task = with_faintest(task, float(distances[~good].min()))
    answers = (distances > scoring.detector_of(task).pass_mark).astype(int)
    return Outcome(task, answers, strangeness, _cost(before, task))


def _with_good(task: Task, patches: np.ndarray, pooled: np.ndarray) -> Task:
    """`patches` are a batch of images', [N, rows, columns, width]."""
    assert task.gaussian is not None
    detector = scoring.detector_of(task)
    images = _whitened(detector, patches)
    covered = _covering(detector, images)
    if covered.centres.shape[0] > MOST_CENTRES:
        needed = min(2 * (covered.centres.shape[0] - detector.centres.shape[0]), MOST_ADDED)
        covered = thinned(_covering(thinned(detector, MOST_CENTRES - needed), images), MOST_CENTRES)
    return replace(task, detector=covered, gaussian=novelty.with_variants(task.gaussian, pooled, task.threshold))


def with_faintest(task: Task, distance: float) -> Task:
    """A part at this distance then fails."""
    detector = scoring.detector_of(task)
    task = replace(task, detector=replace(detector, faintest=min(distance, detector.faintest or distance)))
    return task if distance > detector.pass_mark else with_pass_mark(task, distance / pass_mark.MARGIN)


def with_pass_mark(task: Task, mark: float) -> Task:
    return replace(task, detector=replace(scoring.detector_of(task), pass_mark=max(mark, pass_mark.LEAST_DISTANCE)))


def _cost(before: Task, after: Task) -> tuple[str, ...]:
    """What the user should know if the pass mark fell."""
    share = scoring.detector_of(after).pass_mark / scoring.detector_of(before).pass_mark
    if share >= 1:
        return ()
    was, now = (pass_mark.expected_rejected(task) or 0.0 for task in (before, after))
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


def _whitened(detector: Detector, patches: np.ndarray) -> np.ndarray:
    return scoring.whitened(patches, np.asarray(detector.mean), np.asarray(detector.projection, np.float32))


def _distances(detector: Detector, images: np.ndarray) -> np.ndarray:
    centres, slack = np.asarray(detector.centres, np.float32), np.asarray(detector.slack)
    return np.array([scoring.distance(image, centres, slack) for image in images])


def _covering(detector: Detector, images: np.ndarray) -> Detector:
    """Add a centre at the farthest patch, again and again, until the images that were at risk look typical."""
    level = min(SAFE_SCORE * detector.pass_mark, pass_mark.typical(np.asarray(detector.good)))
    at_risk = images[_distances(detector, images) > SAFE_SCORE * detector.pass_mark]
    if not len(at_risk):
        return detector
    pool, cells = images.reshape(-1, images.shape[-1]), at_risk.reshape(-1, images.shape[-1])
    centres, slack = list(np.asarray(detector.centres)), list(np.asarray(detector.slack))
    gaps = mixture.nearest_distances(cells, np.array(centres, np.float32), np.array(slack))
    for _ in range(MOST_ADDED):
        grids = gaps.reshape(at_risk.shape[:3])
        heat = scoring.heat(grids)
        if heat.max() <= level:
            break
        near_hot = scoring.blurred((heat > level).astype(np.float32)).ravel() > 0
        worst = int(np.where(near_hot, gaps, 0).argmax())
        centre = mixture.local_means(cells[worst : worst + 1], pool).astype(np.float16)
        squared = mixture.squared_distances(cells, centre.astype(np.float32))[:, 0]
        centres.append(centre[0])
        allowed = level + scoring.DISCOUNT * grids[worst // grids[0].size].mean()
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
