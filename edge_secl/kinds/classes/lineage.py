"""Which lessons a task holds, so that its copies can be merged with none counted twice.

Counts, sums and scatter add, so two copies merge as ours + theirs - what both hold. A lesson's id is random, since a
cloned disk has its original's name, and a set of lessons is known by the sum of its ids. What both hold is looked up
by that sum among the *bases*: the totals as they stood whenever a copy set out on its own, or was merged.
"""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from edge_secl.kinds import gaussian
from edge_secl.kinds.classes.intake import lessons_of
from edge_secl.kinds.classes.parameters import Lineage, Totals
from edge_secl.model.structure import Gaussian, Task

KEPT_IDS = 16_384
KEPT_BASES = 24
RANDOM_BITS = 36  # of an id. The bits above them number the lesson, so the newest ids are the largest.
MODULUS = 1 << 64

Terms = list[tuple[int, Totals]]  # each with its sign


def totals_of(task: Task) -> Totals:
    assert task.gaussian is not None
    lessons = lessons_of(task)
    return Totals(lessons.lineage.checksum, lessons.keys, lessons.taught, task.gaussian)


def with_lesson(task: Task, before: Task, place: str) -> Task:
    """Note that a lesson made `task` of `before`, in the copy of the store that `place` stands for."""
    lessons = lessons_of(task)
    lineage, ids = lessons.lineage, np.asarray(lessons.lineage.ids)
    number = (int(ids[-1]) >> RANDOM_BITS) + 1 if len(ids) else 1
    lesson = number << RANDOM_BITS | secrets.randbits(RANDOM_BITS)
    stayed = bool(lineage.place) and place.startswith(lineage.place)  # a new store's place gains an ending
    parted = not stayed and before.gaussian is not None
    lineage = replace(
        lineage,
        ids=np.append(ids, np.uint64(lesson))[-KEPT_IDS:],
        checksum=(lineage.checksum + lesson) % MODULUS,
        place=place,
        bases=_newest([*lineage.bases, totals_of(before)]) if parted else lineage.bases,
    )
    return task.with_parameters(lessons=replace(lessons, lineage=lineage))


def differences(ours: Lineage, theirs: Lineage) -> tuple[list[int], list[int]] | None:
    """The ids of the lessons that only we hold, and that only they do. None if some are older than the ids kept."""
    logs = [np.asarray(lineage.ids) for lineage in (ours, theirs)]
    oldest = max((ids[0] for ids in logs if len(ids) == KEPT_IDS), default=np.uint64(0))
    here, there = (set(ids[ids >= oldest].tolist()) for ids in logs)
    if (ours.checksum - sum(here) - theirs.checksum + sum(there)) % MODULUS:
        return None
    return sorted(here - there), sorted(there - here)


def shared(checksum: int, known: Iterable[Totals]) -> Terms | None:
    """The totals of the lessons with this checksum: a base or, after merges in a ring, two bases less their overlap."""
    bases = {totals.checksum: totals for totals in known}
    if checksum in bases:
        return [(1, bases[checksum])]
    for first, second in combinations(bases.values(), 2):
        if overlap := bases.get((first.checksum + second.checksum - checksum) % MODULUS):
            return [(1, first), (1, second), (-1, overlap)]
    return None


def united(ours: Task, theirs: Task, gained: Sequence[int]) -> Lineage:
    """Our lineage once the lessons `gained` from them are in. Their copy may go on from where it is."""
    here, there = lessons_of(ours).lineage, lessons_of(theirs).lineage
    ids = np.union1d(np.asarray(here.ids), np.array(gained, np.uint64))[-KEPT_IDS:]
    bases = _newest([*there.bases, *here.bases, totals_of(theirs)])
    return replace(here, ids=ids, checksum=(here.checksum + sum(gained)) % MODULUS, place="", bases=bases)


def summed(terms: Terms, keys: Sequence[str]) -> tuple[Gaussian, tuple[int, ...]]:
    """The Gaussian and the images taught, with a row for each of `keys`."""
    places = [np.array([keys.index(key) for key in totals.keys]) for _, totals in terms]
    taught = np.zeros(len(keys), int)
    for (sign, totals), rows in zip(terms, places, strict=True):
        taught[rows] += sign * np.array(totals.taught)
    parts = [(sign, totals.gaussian, rows) for (sign, totals), rows in zip(terms, places, strict=True)]
    return gaussian.combined(parts, len(keys)), tuple(taught.tolist())


def without(totals: Totals, keys: Iterable[str]) -> Totals:
    """Less these rows. What their images said of the covariance cannot be taken out."""
    gone = set(keys)
    rows = [row for row, key in enumerate(totals.keys) if key not in gone]
    if len(rows) == len(totals.keys):
        return totals
    counts, means = (np.asarray(tensor)[rows] for tensor in (totals.gaussian.counts, totals.gaussian.means))
    return Totals(
        totals.checksum,
        tuple(totals.keys[row] for row in rows),
        tuple(totals.taught[row] for row in rows),
        replace(totals.gaussian, counts=counts, means=means),
    )


def _newest(bases: Sequence[Totals]) -> tuple[Totals, ...]:
    """The first stays too: it is the common copy of every device that was never merged."""
    first = min(bases, key=lambda totals: sum(totals.taught))
    distinct = {totals.checksum: totals for totals in reversed(bases) if totals.checksum != first.checksum}
    return (first, *list(distinct.values())[: KEPT_BASES - 1][::-1])
