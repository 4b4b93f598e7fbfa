"""How a task's Gaussian takes pictures in, and keeps its confidence and `unknown` true meanwhile."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from edge_secl.features.frozen import batches, repeats
from edge_secl.kinds import gaussian
from edge_secl.kinds.classes import evidence
from edge_secl.kinds.classes.parameters import Added, class_ids_of, rows_of, with_rows
from edge_secl.kinds.classes.refit import class_logits, recalibrated, row_logits
from edge_secl.kinds.classes.sums import MOVE_SHARE
from edge_secl.kinds.gaussian import NoveltyScorer
from edge_secl.model.gaussian import Gaussian
from edge_secl.model.structure import Task

FEWEST_IN_ROW = 2  # a row needs this many images before the distance of a new one from it means anything
LEAST_FREEDOM = 3  # and the covariance needs this many degrees of freedom


class Picture(NamedTuple):
    row: int
    copies: np.ndarray  # [copies, width]: its features, as `Added.values` keeps them
    move: np.ndarray | None = None  # how a nudge changed its pooled features


def can_judge(fitted: Gaussian | None) -> bool:
    return fitted is not None and evidence.freedom(fitted) >= LEAST_FREEDOM


def tested(task: Task, pictures: Sequence[Picture], temperature: bool) -> Task:
    """Record how the task answers pictures that it has not learned yet. With `temperature`, recalibrate its heads."""
    old, rows = task.gaussian, rows_of(task)
    if old is None or not can_judge(old):
        return task
    counts = np.asarray(old.counts)
    settled = [x for x in pictures if x.row < len(counts) and counts[x.row] >= FEWEST_IN_ROW]
    if not settled:
        return task
    turns = enumerate(settled, sum(rows.taught))  # under `--vary`, each picture is tested as another of its copies
    met = np.stack([x.copies[turn % len(x.copies) if task.variation else 0] for turn, x in turns]).astype(np.float32)
    places, owners = np.array([x.row for x in settled]), class_ids_of(task)
    ready, pooled = NoveltyScorer(old), met[:, : old.variance.shape[0]]
    distances = ready.distance(pooled)
    if task.nudged:
        moves = [np.zeros_like(pooled[0]) if x.move is None else x.move for x in settled]
        distances = np.maximum(distances, ready.distance(pooled + np.stack(moves)))
    seen = evidence.with_distances(rows.evidence, old, distances, places)
    if not temperature:
        return with_rows(task, evidence=seen)
    present, ids = np.unique(owners[: len(counts)], return_inverse=True)
    logits = class_logits(row_logits(task.parameters.heads, met), ids.tolist())
    labels = np.searchsorted(present, np.array(owners)[places])
    return recalibrated(with_rows(task, evidence=evidence.with_answers(seen, logits, labels, float(counts.sum()))))


def take_in(task: Task, pictures: Sequence[Picture], width: int) -> Task:
    """Add `pictures` to their rows. An image's copies together count as one image."""
    fitted, count = task.gaussian, len(rows_of(task).keys)
    for copies, group in groupby(pictures, lambda picture: len(picture.copies)):
        alike, order = list(group), [*range(copies), *[0] * repeats(copies, bool(task.variation))]
        values = np.concatenate([x.copies[order, :width] for x in alike])
        labels = np.repeat([x.row for x in alike], len(order))
        chunks = ((values[i], labels[i]) for i in batches(np.arange(len(labels)), gaussian.CHUNK))
        moves = [x.move * np.sqrt(MOVE_SHARE * len(order)) for x in alike if x.move is not None and x.move.any()]
        start = fitted and replace(fitted, counts=np.asarray(fitted.counts) * len(order))
        fitted = gaussian.fit(chunks, count, start, np.stack(moves) if moves else None)
        fitted = replace(fitted, counts=np.asarray(fitted.counts) / len(order))
    assert fitted is not None
    return _grown(task, fitted, np.bincount([x.row for x in pictures], minlength=count))


def take_in_sums(task: Task, large: Sequence[Added]) -> Task:
    """Add the pictures that large lessons keep only as sums. The task must already have all their rows."""
    assert task.gaussian is not None
    keys = rows_of(task).keys
    for added in large:
        assert added.rest is not None and task.gaussian is not None
        places, taught = np.array(list(map(keys.index, added.keys))), np.zeros(len(keys), int)
        taught[places] = np.rint(added.rest.counts)
        fitted = gaussian.combined([(1, task.gaussian, np.arange(len(keys))), (1, added.rest, places)], len(keys))
        task = _grown(task, fitted, taught)
    return task


def _grown(task: Task, fitted: Gaussian, taught: np.ndarray) -> Task:
    """The task with `fitted` as its Gaussian, which has gained `taught` pictures in each row."""
    rows, counts = rows_of(task), np.asarray(fitted.counts)
    seen, shifts = rows.evidence, rows.shifts
    if not (rows.learned or can_judge(task.gaussian)):
        guessed = replace(fitted, novelty_scale=evidence.usual_scale(fitted, seen.lenient))
        seen = evidence.assumed(guessed, np.ones(len(counts)), seen.sharpness, evidence.MOST_DOUBT, seen.lenient)
    elif task.gaussian:
        before = np.asarray(task.gaussian.counts)
        seen = evidence.with_rows(seen, before, len(counts) - len(before))
    if shifts is not None:  # an earlier correction weighs less as its class grows, as any picture does
        shifts = np.pad(shifts, ((0, len(counts) - shifts.shape[0]), (0, 0))) * (1 - taught / counts)[:, None]
        shifts = shifts.astype(np.float32)
    task = replace(task, gaussian=replace(fitted, novelty_scale=evidence.novelty_scale(seen, fitted)))
    return with_rows(task, evidence=seen, shifts=shifts, taught=tuple((rows.taught + taught).tolist()))
