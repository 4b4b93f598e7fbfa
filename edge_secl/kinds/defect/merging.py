"""Two copies of one defect task, which have had different lessons, made one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_secl.errors import InputError
from edge_secl.kinds.defect import novelty, teaching
from edge_secl.kinds.defect.parameters import detector_of
from edge_secl.model.structure import Task


def merge(ours: Task, theirs: Task, earlier: Sequence[Task]) -> Task:
    """The centres and variants of both. Our pass mark stays, unless it would pass a bad part that they were taught."""
    mine, other = detector_of(ours), detector_of(theirs)
    assert ours.gaussian is not None and theirs.gaussian is not None
    if not np.array_equal(mine.projection, other.projection) or not np.array_equal(mine.mean, other.mean):
        raise InputError(
            f"The two tasks called {ours.name!r} were learned separately, and each measures patches in its own way. "
            "Give --name to keep both, or teach one the other's good parts with `learn --extend`."
        )
    merged, here, there = ours, _centres(ours), _centres(theirs)
    if added := [centre for centre in there if centre not in here]:
        values, slack = zip(*here, *added, strict=True)
        centres = np.frombuffer(b"".join(values), np.float16).reshape(len(values), -1)
        detector = replace(mine, centres=centres, slack=np.array(slack, np.float32))
        merged = replace(merged, parameters=teaching.thinned(detector, teaching.MOST_CENTRES))
    known = novelty.with_means(ours.gaussian, np.asarray(theirs.gaussian.means), np.asarray(theirs.gaussian.counts))
    if not np.array_equal(known.means, ours.gaussian.means):
        merged = replace(merged, gaussian=known)
    if other.faintest is not None and (mine.faintest is None or other.faintest < mine.faintest):
        merged = teaching.with_faintest(merged, other.faintest)
    if merged is ours:
        return ours

    shared = here.keys() & there.keys()
    common = max((x.record.taught for x in earlier if x.kind == ours.kind and _centres(x).keys() <= shared), default=0)
    taught = ours.record.taught + max(0, theirs.record.taught - common)
    return replace(merged, record=replace(ours.record, taught=taught))


def _centres(task: Task) -> dict[tuple[bytes, float], None]:
    """Each centre's values and slack, as an ordered set."""
    detector = detector_of(task)
    values = map(bytes, np.asarray(detector.centres))
    return dict.fromkeys(zip(values, np.asarray(detector.slack).tolist(), strict=True))
