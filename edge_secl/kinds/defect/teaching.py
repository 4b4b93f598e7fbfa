"""Lessons for a defect task, with no old images. A good part adds centres, and a bad one a flaw to look for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_secl.features.frozen import batches
from edge_secl.kinds.defect import growing, novelty, pass_mark
from edge_secl.kinds.defect.cached import CachedImages
from edge_secl.kinds.defect.parameters import GOOD, Added, Change, Detector, Further, detector_of
from edge_secl.kinds.lesson import Given
from edge_secl.model.ledger import Lesson
from edge_secl.model.structure import Task

BATCH = 8  # good parts whose patches may share a new centre
SAFE_SCORE = 0.9  # a taught good part that scores above this gets new centres, until it scores like a typical one
FLAW_SCORE = 1.1  # a taught bad part is raised to this score, so that it still fails in a slightly other position
GROSS = 1.3  # a part that scores above this is plainly flawed: false alarms seldom do
MOST_RISE = 2.0  # a lesson is refused if it multiplies the expected share of rejected good parts by more than this


def lesson(approved: Task, current: Task, given: Given) -> tuple[Any, dict[str, int]]:
    assert approved.gaussian is not None
    start, known = detector_of(approved), approved.gaussian
    cached, labels = CachedImages(given.features, start.scoring), [sample.label for sample in given.samples]
    good = given.images[np.array(labels) == GOOD]
    bad = given.images[(np.array(labels) != GOOD) & ~np.array([bool(answer.unknown) for answer in given.was])]
    for rows in batches(cached.rows(good), BATCH) if len(good) else ():
        known = novelty.with_variants(known, next(cached.pooled(rows)), approved.threshold)
    old_means = {bytes(mean) for mean in np.asarray(approved.gaussian.means)}
    variants = [mean for mean in np.asarray(known.means) if bytes(mean) not in old_means]

    worst = float(cached.distances(start.evidence, good).max(initial=0))
    mildest = float(cached.distances(start.evidence, bad).min()) if len(bad) else None
    added = Added(_change(start, cached, good, bad), np.array(variants) if variants else None, worst, mildest)
    if others := [x.serial for x in (approved.ledger.open if approved.ledger else ()) if _has_rows(x.added.alone)]:
        now = detector_of(with_faintest(_grown(current, [added.alone]), added.alone.faintest))
        good_fails = (cached.distances(now.evidence, good) > now.pass_mark).any()
        if good_fails or not (cached.distances(now.evidence, bad) > now.pass_mark).all():
            added = replace(added, among=(_change(now, cached, good, bad), tuple(others)))
    return added, dict(Counter(labels))


def _change(detector: Detector, cached: CachedImages, good: np.ndarray, bad: np.ndarray) -> Change:
    """The centres and flaws that make these good parts pass, and these bad ones fail."""
    evidence, further = list(detector.evidence), [Further()] * len(detector.evidence)

    def add(place: int, rows: Further) -> None:
        further[place] = growing.joined(evidence[place].name, [further[place], rows])
        evidence[place] = growing.grown(evidence[place], [rows])

    risk = SAFE_SCORE * detector.pass_mark
    level = min(risk, pass_mark.typical(np.asarray(detector.good)))
    for rows in batches(cached.rows(good), BATCH) if len(good) else ():
        for place in np.flatnonzero(cached.each_distance(evidence, rows).max(0) > risk):
            add(int(place), growing.covering(evidence[place], cached, rows, risk, level))
    for row in bad[cached.distances(evidence, bad) <= detector.pass_mark]:
        (each,) = cached.each_distance(evidence, np.array([row]))
        # A flaw that was added for an earlier row may have made this one fail already.
        for place in np.argsort(-each) if each.max() <= detector.pass_mark else ():
            found = growing.flaw(evidence[place], cached, row, FLAW_SCORE * detector.pass_mark)
            if found.flaws is not None:
                add(int(place), found)
                break
    return Change(tuple(further), float(cached.distances(evidence, bad).min()) if len(bad) else None)


def _has_rows(change: Change) -> bool:
    return any(rows.centres is not None or rows.flaws is not None for rows in change.further)


def taught(approved: Task, lessons: Sequence[Lesson]) -> Task:
    assert approved.gaussian is not None
    known, serials, changes = approved.gaussian, {lesson.serial for lesson in lessons}, []
    for each in lessons:
        added: Added = each.added
        if added.variants is not None:
            known = novelty.with_means(known, np.asarray(added.variants), np.ones(added.variants.shape[0], np.float32))
        changes.append((each.serial, added.alone))
        if added.among and serials.issuperset(added.among[1]):
            changes.append((each.serial, added.among[0]))
    task = _grown(approved, [change for _, change in changes])
    for serial, change in changes:
        if serial not in detector_of(approved).overruled:
            task = with_faintest(task, change.faintest)
    return replace(task, gaussian=known)


def _grown(task: Task, changes: Sequence[Change]) -> Task:
    each = enumerate(detector_of(task).evidence)
    return task.with_parameters(evidence=tuple(growing.grown(x, [c.further[i] for c in changes]) for i, x in each))


def with_faintest(task: Task, distance: float | None) -> Task:
    """Lower the pass mark so that a part at this distance fails. If it fails already, the mark stays."""
    if distance is None:
        return task
    detector = detector_of(task)
    mark = detector.pass_mark if distance > detector.pass_mark else distance / pass_mark.MARGIN
    faintest = min(distance, detector.faintest or distance)
    return task.with_parameters(faintest=faintest, pass_mark=max(mark, pass_mark.LEAST_DISTANCE))


def tuned(task: Task, mark: float) -> Task:
    """Set the pass mark. The approved task gets it too, so that it stays when open lessons are taken back."""
    lessons = task.ledger.open if task.ledger else ()
    change = {"pass_mark": max(mark, pass_mark.LEAST_DISTANCE), "overruled": tuple(x.serial for x in lessons)}
    if task.ledger and (state := task.ledger.approved):
        state = replace(state, parameters=replace(state.parameters, **change))
        task = replace(task, ledger=replace(task.ledger, approved=state))
    return task.with_parameters(**change)


def harm(approved: Task, before: Task, after: Task, given: Given, added: Added) -> str | None:
    """Why the lesson would do plain harm, or None.

    The share of rejects is also compared with the approved task's, so that several small lessons cannot add up to harm.
    """
    start, remedy = detector_of(approved), "a closer region or a larger size may show it"
    first, was, now = (pass_mark.expected_rejected(detector_of(task)) for task in (approved, before, after))
    if now > was and now > MOST_RISE * min(first, was):
        return (
            f"About {now:.0%} of good parts would then be rejected, where it is {was:.0%}. If this part is flawed, the "
            f"flaw hardly shows to the task: {remedy}."
        )
    if added.mildest is not None and added.mildest < pass_mark.MARGIN * pass_mark.typical(np.asarray(start.good)):
        return (
            f"About {pass_mark.share_above(start, added.mildest):.0%} of good parts look worse than this one, so good "
            f"parts that are like it would be rejected. If it is flawed, the flaw hardly shows to the task: {remedy}."
        )
    scores = [vars(was)["score"] for x, was in zip(given.samples, given.was, strict=True) if x.label == GOOD]
    if (score := min(max(scores, default=0), added.worst / start.pass_mark)) > GROSS:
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
