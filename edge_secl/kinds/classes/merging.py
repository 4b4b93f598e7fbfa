"""Two copies of a task of classes, made one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_secl.errors import InputError
from edge_secl.kinds.classes import evidence, lineage
from edge_secl.kinds.classes.intake import is_copy, lessons_of
from edge_secl.kinds.classes.parameters import Evidence, Lessons
from edge_secl.kinds.classes.refit import ready, recalibrated, refitted
from edge_secl.kinds.metrics import tallied
from edge_secl.model.structure import Task

REMEDY = "Give --name to keep both, or `forget` one and merge the other in its place."


def merge(ours: Task, theirs: Task, earlier: Sequence[Task]) -> Task:
    """`ours`, with the lessons that only `theirs` holds; itself if there are none.

    `earlier` are other versions of either, any of which may be the one that they parted from. Names, the threshold,
    and the classes that were joined or forgotten are ours.
    """
    if not is_copy(theirs, ours):
        raise InputError(
            f"This store already has a task {ours.name!r}, and the two were learned separately, not taught from one "
            "copy. Give --name to keep both, or `forget` one first."
        )
    found = lineage.differences(lessons_of(ours).lineage, lessons_of(theirs).lineage)
    if found is None:
        raise InputError(f"The two copies of {ours.name!r} parted more than {lineage.KEPT_IDS:,} lessons ago. {REMEDY}")
    only_ours, only_theirs = found
    if not only_theirs:
        return ours

    ours = ready(ours)
    here, there = lessons_of(ours), lessons_of(theirs)
    versions = [task for task in (*earlier, theirs, ours) if is_copy(task, ours)]
    known = [base for task in versions for base in (*lessons_of(task).lineage.bases, lineage.totals_of(task))]
    common = lineage.shared((here.lineage.checksum - sum(only_ours)) % lineage.MODULUS, known)
    if common is None:
        raise InputError(
            f"Neither store still has {ours.name!r} as it was where the two copies parted, so the lessons that both "
            f"hold would count twice. {REMEDY}"
        )
    forgotten = (*here.lineage.forgotten, *there.lineage.forgotten)
    others = [(1, lineage.totals_of(theirs)), *((-sign, totals) for sign, totals in common)]
    others = [(sign, lineage.without(totals, forgotten)) for sign, totals in others]

    task = _with_their_classes(ours, theirs, others[0][1].keys)
    lessons = lessons_of(task)
    united = lineage.united(ours, theirs, only_theirs)
    bases = (lineage.without(base, here.lineage.forgotten) for base in united.bases)
    lessons = replace(lessons, lineage=replace(united, bases=tuple(base for base in bases if base.keys)))
    if not only_ours and lessons.keys == there.keys and not forgotten:  # they are ahead: answer exactly as they do
        lessons = replace(lessons, taught=there.taught, evidence=there.evidence)
        return _recorded(
            replace(task, gaussian=theirs.gaussian, parameters=replace(theirs.parameters, lessons=lessons))
        )

    terms = [(1, lineage.totals_of(ours)), *((sign, totals) for sign, totals in others if totals.keys)]
    gaussian, taught = lineage.summed(terms, lessons.keys)
    seen = _mixed(here, there, lessons.keys, len(only_ours) / (len(only_ours) + len(only_theirs)))
    gaussian = replace(gaussian, novelty_scale=evidence.novelty_scale(seen, gaussian))
    lessons = replace(lessons, taught=taught, evidence=seen)
    task = recalibrated(replace(task, gaussian=gaussian).with_parameters(lessons=lessons))
    return _recorded(task.with_parameters(heads=refitted(task)))


def _recorded(task: Task) -> Task:
    validation = {**task.record.validation, **tallied(task.classes, task.record.validation["confusion"])}
    return replace(task, record=replace(task.record, validation=validation, taught=sum(lessons_of(task).taught)))


def _with_their_classes(ours: Task, theirs: Task, keys: Sequence[str]) -> Task:
    """With a row for each of `keys` that we lack. It goes to our class of the same name, or to a new one."""
    here, there = lessons_of(ours), lessons_of(theirs)
    added = [key for key in keys if key not in here.keys]
    names = [theirs.classes[there.class_ids[there.keys.index(key)]] for key in added]
    classes = tuple(dict.fromkeys([*ours.classes, *names]))
    lessons = replace(here, keys=(*here.keys, *added), class_ids=(*here.class_ids, *map(classes.index, names)))
    return replace(ours, classes=classes).with_parameters(lessons=lessons)


def _mixed(ours: Lessons, theirs: Lessons, keys: Sequence[str], share: float) -> Evidence:
    """The tables are averaged, with `share` of ours, and not added: much of each is in the other too."""
    mine, other = (dict(zip(x.keys, np.asarray(x.evidence.distances), strict=True)) for x in (ours, theirs))
    mine, other = other | mine, mine | other
    distances = np.stack([share * mine[key] + (1 - share) * other[key] for key in keys])
    losses = share * np.asarray(ours.evidence.losses) + (1 - share) * np.asarray(theirs.evidence.losses)
    return replace(ours.evidence, distances=distances, losses=losses)
