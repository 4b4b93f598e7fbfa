"""The approved parameters of two copies of a defect task, made one."""

from dataclasses import replace

import numpy as np

from edge_secl.kinds.defect import novelty, teaching
from edge_secl.kinds.defect.parameters import detector_of
from edge_secl.kinds.lesson import Parted
from edge_secl.model.structure import Task


def merged(ours: Task, theirs: Task, parted: Parted) -> Task:
    """The centres and variants of both. Our pass mark stays, unless it would pass a bad part that they were taught."""
    if not (gained := parted.theirs - parted.ours):
        return ours
    mine, other = detector_of(ours), detector_of(theirs)
    assert ours.gaussian is not None and theirs.gaussian is not None
    task, here, there = ours, _centres(ours), _centres(theirs)
    if added := [centre for centre in there if centre not in here]:
        values, slack = zip(*here, *added, strict=True)
        centres = np.frombuffer(b"".join(values), np.float16).reshape(len(values), -1)
        detector = replace(mine, centres=centres, slack=np.array(slack, np.float32))
        task = replace(task, parameters=teaching.thinned(detector, teaching.MOST_CENTRES))
    known = novelty.with_means(ours.gaussian, np.asarray(theirs.gaussian.means), np.asarray(theirs.gaussian.counts))
    if not np.array_equal(known.means, ours.gaussian.means):
        task = replace(task, gaussian=known)
    if other.faintest is not None and (mine.faintest is None or other.faintest < mine.faintest):
        task = teaching.with_faintest(task, other.faintest)
    taught = ours.record.taught + sum(sum(parted.counts.get(serial, {}).values()) for serial in gained)
    taught = max(taught, theirs.record.taught)  # release 0.2 did not list its lessons
    return replace(task, record=replace(ours.record, taught=taught))


def _centres(task: Task) -> dict[tuple[bytes, float], None]:
    """Each centre's values and slack, as an ordered set."""
    detector = detector_of(task)
    values = map(bytes, np.asarray(detector.centres))
    return dict.fromkeys(zip(values, np.asarray(detector.slack).tolist(), strict=True))
