"""Merges the approved parameters of two copies of a defect task."""

from dataclasses import replace

import numpy as np

from edge_secl.kinds.defect import growing, novelty, teaching
from edge_secl.kinds.defect.parameters import detector_of
from edge_secl.kinds.lesson import Parted
from edge_secl.model.structure import Task


def merged(ours: Task, theirs: Task, parted: Parted) -> Task:
    """Take the centres, flaws and variants of both.

    Our pass mark stays, unless it would pass a part they taught as bad.
    """
    if not (gained := parted.theirs - parted.ours):
        return ours
    mine, other = detector_of(ours), detector_of(theirs)
    assert ours.gaussian is not None and theirs.gaussian is not None
    pairs = zip(mine.evidence, other.evidence, strict=True)
    task = ours.with_parameters(evidence=tuple(growing.grown(here, [there]) for here, there in pairs))
    known = novelty.with_means(ours.gaussian, np.asarray(theirs.gaussian.means), np.asarray(theirs.gaussian.counts))
    if not np.array_equal(known.means, ours.gaussian.means):
        task = replace(task, gaussian=known)
    if other.faintest is not None and (mine.faintest is None or other.faintest < mine.faintest):
        task = teaching.with_faintest(task, other.faintest)
    taught = ours.record.taught + sum(sum(parted.counts.get(serial, {}).values()) for serial in gained)
    taught = max(taught, theirs.record.taught)  # release 0.2 did not list its lessons
    return replace(task, record=replace(ours.record, taught=taught))
