"""A task of classes with its open lessons: the Gaussian takes their pictures in, and the heads follow.

The block stays as it is. The result depends only on the approved task and on which lessons there are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edge_secl.kinds.classes.holding import held
from edge_secl.kinds.classes.intake import Picture, take_in, take_in_sums, tested
from edge_secl.kinds.classes.parameters import Added, rows_of, with_rows
from edge_secl.kinds.classes.refit import refitted
from edge_secl.kinds.gaussian import CHUNK
from edge_secl.kinds.good import carried_over
from edge_secl.kinds.metrics import tallied
from edge_secl.model.structure import Task

FIRST_STEP = 4  # the first step takes this many pictures, or STEP_SHARE of those in the task if that is more
STEP_SHARE = 0.2


def taught(task: Task, lessons: Sequence[Added]) -> Task:
    if task.parameters.rows is None:
        return task
    task = _with_classes(task, lessons)
    for run in _runs(task, lessons):
        task = _with_run(task, run)
    return task


def only_adds_classes(task: Task, added: Added) -> bool:
    return len(rows_of(task).keys) > 1 and set(rows_of(task).keys).isdisjoint(added.keys)


def _with_classes(task: Task, lessons: Sequence[Added]) -> Task:
    """With the classes that have a row or a lesson, in their present order, and then any new ones."""
    rows = rows_of(task)
    names = {key: name for added in lessons for key, name in zip(added.keys, added.names, strict=True)}
    names = {key: task.classes[rows.owners[key]] if key in rows.owners else names[key] for key in (*rows.keys, *names)}
    classes = tuple(dict.fromkeys([*(name for name in task.classes if name in names.values()), *names.values()]))
    scores = task.record.validation
    record = replace(task.record, validation={**scores, **tallied(classes, scores.get("confusion", {}))})
    task = replace(task, classes=classes, pass_mark=carried_over(task, classes), record=record)
    return with_rows(task, owners={key: classes.index(name) for key, name in names.items()})


def _runs(task: Task, lessons: Sequence[Added]) -> Iterator[Sequence[Added]]:
    """Group the lessons into as few runs as possible, such that adding a class does not change the odds of old ones.

    The first run ends with the last lesson about the first head's rows. The second ends with the last lesson about any
    existing row. Each lesson after that only adds classes, and is a run by itself.
    """
    known, heads = set(rows_of(task).keys), task.parameters.heads
    first, ends = set(rows_of(task).keys[: heads[0].bias.shape[0] if heads else 0]), [0, 0]
    for end, added in enumerate(lessons, 1):
        if len(known) < 2 or first.intersection(added.keys):
            ends, first = [end, end], first if rows_of(task).blend else known.union(added.keys)
        elif known.intersection(added.keys):
            ends[1] = end
        known.update(added.keys)
    yield from filter(None, (lessons[: ends[0]], lessons[ends[0] : ends[1]]))
    yield from ([added] for added in lessons[ends[1] :])


def _with_run(task: Task, lessons: Sequence[Added]) -> Task:
    old = rows_of(task)
    keys = tuple(dict.fromkeys([*old.keys, *(key for added in lessons for key in added.keys)]))
    task = with_rows(task, keys=keys, taught=old.taught + (0,) * (len(keys) - len(old.keys)))
    place, pictures, summed = {key: row for row, key in enumerate(keys)}, [], []
    for added in lessons:
        moves = [None] * len(added.rows) if added.moves is None else np.asarray(added.moves)
        kept_ones = zip(added.rows, np.asarray(added.values), moves, strict=True)
        own = [Picture(place[added.keys[row]], copies, move) for row, copies, move in kept_ones]
        pictures += own
        summed += own[: added.summed]
    rows, heads = np.array([picture.row for picture in pictures]), task.parameters.heads
    # `kept` counts the heads that must go on ranking their rows as before.
    only_new, kept = rows.min() >= len(old.keys), 0
    if len(old.keys) > 1 and rows.min() >= heads[0].bias.shape[0]:
        kept = len(heads) if only_new else 1

    width = task.gaussian.variance.shape[0] if task.gaussian else pictures[0].copies.shape[1]
    firsts = {picture.row: i for i, picture in reversed(list(enumerate(summed))) if picture.row >= len(old.keys)}
    if firsts:
        task = take_in(task, [summed[i] for i in sorted(firsts.values())], width)
    if large := [added for added in lessons if added.rest]:
        task = take_in_sums(task, large)
    earlier = heads[:kept]
    if firsts or large:
        task = task.with_parameters(heads=refitted(task, earlier))
    last: Sequence[Picture] = ()
    for step in _steps(task, [picture for i, picture in enumerate(summed) if firsts.get(picture.row) != i]):
        if last:  # the next pictures are tested on the task as it would answer, with its corrections
            task = held(task, last, earlier)
        last = step
        # With two heads, a new temperature would change which class wins.
        task = tested(task, step, temperature=not (only_new and kept))
        earlier = earlier if only_new else task.parameters.heads[:kept]
        task = take_in(task, step, width)
        task = task.with_parameters(heads=refitted(task, earlier))
    return held(task, pictures, earlier)


def _steps(task: Task, pictures: Sequence[Picture]) -> Iterator[Sequence[Picture]]:
    """The pictures in steps that double in size, so that each is tested on a task that holds most earlier ones."""
    assert task.gaussian is not None
    size = max(FIRST_STEP, int(STEP_SHARE * np.asarray(task.gaussian.counts).sum()))
    while pictures:
        step, pictures, size = pictures[: min(size, CHUNK)], pictures[min(size, CHUNK) :], 2 * size
        yield step
