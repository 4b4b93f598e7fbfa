"""A task's heads, made again from its Gaussian around the block that it has."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_secl.kinds.calibration import log_softmax
from edge_secl.kinds.classes import evidence
from edge_secl.kinds.classes.parameters import Blend, Classifier, Evidence, Rows, rows_of, with_rows
from edge_secl.kinds.gaussian import Discriminant, nominal_distance
from edge_secl.model.gaussian import Gaussian
from edge_secl.model.structure import POOLED, Head, Tap, Task

# In calibrated logits, a class's mean usually leads its nearest rival by this times the logarithm of the number of
# rows.
USUAL_LEAD = 3.2
# That lead rises with the images in a row, by this power, up to `FIRM_IMAGES`. Both numbers were fitted on photographs.
LEAD_GROWTH = 0.15
CLASS_SPREAD = 3.0  # how far a new class may lie from the others, in their mean squared distance from their centre
FIRM_IMAGES = 20  # a class with this many images counts fully towards what is usual
# The median distance as a share of the novelty scale, in a strict and a lenient task.
TYPICAL_SHARE, LENIENT_SHARE = 2 / 3, 0.55


def block_taps(head: Head) -> tuple[Tap, ...]:
    return tuple(tap for tap in head.taps if tap.source != POOLED)


def row_logits(heads: Sequence[Head], values: np.ndarray) -> np.ndarray:
    """A logit for each row, from features as `Added` keeps them. The rows of joined classes are still separate."""
    logits, values = np.zeros((len(values), 0)), values.astype(np.float32)
    for head in heads:
        scores = np.asarray(head.bias, np.float64)
        if (pooled := _weight(head)).ndim:
            scores = scores + values[:, : pooled.shape[1]] @ pooled.T
        if block := [np.asarray(tap.weight) for tap in block_taps(head)]:
            scores = scores + values[:, -sum(weight.shape[1] for weight in block) :] @ np.hstack(block).T
        scores = scores * head.scale
        if known := logits.shape[1]:
            scores[:, :known] = log_softmax(logits) + np.logaddexp.reduce(scores[:, :known], axis=1, keepdims=True)
        logits = scores
    return logits


def class_logits(logits: np.ndarray, class_ids: Sequence[int]) -> np.ndarray:
    """A logit for each class, from `row_logits`. Rows that do not exist yet are left out."""
    owners = np.array(class_ids[: logits.shape[1]])
    found = np.full((owners.max() + 1, len(logits)), -np.inf)
    np.logaddexp.at(found, owners, logits.T)
    return found.T


def ready(task: Task) -> Task:
    """The task with its `Rows`, which are not stored until it is first taught. All its copies derive the same ones."""
    if task.parameters and task.parameters.rows:
        return task
    if task.gaussian is None:
        return replace(task, parameters=Classifier((), Rows((), {}, (), 0, Evidence(np.zeros(0), np.zeros(0)))))
    usual = usual_temperature(Discriminant.of(task.gaussian), task.gaussian)
    sharpness, count = (task.record.gaussian_scale or usual) / usual, task.gaussian.counts.shape[0]
    scores = task.record.validation
    seen = evidence.validated(task.gaussian, scores.get("images", 0), sharpness, scores.get("nudged_novelty"))
    owners, blend = {str(row): row for row in range(count)}, _blend_of(task, task.gaussian, usual, sharpness)
    return task.with_parameters(rows=Rows(tuple(owners), owners, (0,) * count, count, seen, blend))


def _blend_of(task: Task, gaussian: Gaussian, usual: float, sharpness: float) -> Blend | None:
    """Split the first head, as `learn` made it, into the Gaussian head's part and the block's."""
    first = task.parameters.heads[0]
    if not block_taps(first):
        return None
    bias = np.asarray(first.bias)
    means = np.asarray(gaussian.means)[: len(bias)]
    own = Discriminant.of(replace(gaussian, means=means)).head()
    weight = usual * _weight(own)
    # The block answers alone, so the Gaussian adds only its later changes.
    if len(block_taps(first)) == len(first.taps):
        share = sharpness / 2 / first.scale
        return Blend(share, _linear(-share * weight, bias - share * usual * np.asarray(own.bias)), usual)
    blended = _weight(first)
    share = float((blended * weight).sum() / (np.square(weight).sum() or 1))
    return Blend(share, Head((), bias + 0.5 * (blended * (means + means.mean(0))).sum(1)), usual)


def usual_temperature(head: Discriminant, gaussian: Gaussian) -> float:
    """The usual factor on a Gaussian head's logits, which is its inverse temperature.

    The raw logits shrink a hundredfold as the covariance fills in. Once calibrated, though, they always put the class
    means about equally far apart. Taking the median keeps one far-off class from deciding.
    """
    says = np.ceil(np.minimum(np.asarray(gaussian.counts), FIRM_IMAGES)).astype(int)
    if len(says) < 2:
        return 1.0
    logits = head.logits(np.asarray(gaussian.means))
    leads = np.diag(logits) - np.where(np.eye(len(says), dtype=bool), -np.inf, logits).max(1)
    wanted = USUAL_LEAD * np.log(len(says)) * (says.mean() / FIRM_IMAGES) ** LEAD_GROWTH
    return float(wanted / max(np.median(np.repeat(leads, says)), 1))


def slope(task: Task, head: Discriminant) -> float:
    """How much the task's logits rise when its Gaussian head's rise by one."""
    assert task.gaussian is not None
    blend, usual = rows_of(task).blend, usual_temperature(head, task.gaussian)
    if blend and len(task.parameters.heads) == 1:
        return task.parameters.heads[0].scale * blend.share * max(usual, blend.least)
    return rows_of(task).evidence.sharpness * usual


def recalibrated(task: Task) -> Task:
    """With the temperature that the task's evidence now calls for."""
    seen = rows_of(task).evidence
    sharpness = evidence.sharpness(seen)
    heads = tuple(replace(head, scale=head.scale * sharpness / seen.sharpness) for head in task.parameters.heads)
    return with_rows(task.with_parameters(heads=heads), evidence=replace(seen, sharpness=sharpness))


def refitted(task: Task, kept: Sequence[Head] = ()) -> tuple[Head, ...]:
    """New heads for all rows of the task's Gaussian. The heads in `kept` go on ranking their rows as before."""
    assert task.gaussian is not None
    state, whole = rows_of(task), Discriminant.of(task.gaussian)
    usual, blend, means = usual_temperature(whole, task.gaussian), state.blend, _shrunk(whole, task.gaussian, state)
    means = means if state.shifts is None else means + np.asarray(state.shifts)
    own = whole.around(means).head(usual * state.evidence.sharpness)
    if len(kept) > 1:
        return (*kept[:-1], _with_new_rows(kept[-1], own, np.asarray(task.gaussian.means)))
    if kept:
        return (kept[0], own)
    if blend is None:
        return (own,)
    first, share = task.parameters.heads[0], np.float32(blend.share * max(usual, blend.least))
    rows = first.bias.shape[0]
    tap = Tap(POOLED, "flat", share * _weight(own)[:rows] + _weight(blend.offset))
    bias = share * np.asarray(own.bias)[:rows] + np.asarray(blend.offset.bias)
    blended = Head((*block_taps(first), tap), bias, first.scale)
    return (blended,) if rows == own.bias.shape[0] else (blended, own)


def _with_new_rows(head: Head, fresh: Head, means: np.ndarray) -> Head:
    """`head` with the further rows of `fresh`, which has a newer covariance. Each keeps its lead over the old rows."""
    known, gain = head.bias.shape[0], fresh.scale / head.scale
    weight, bias = gain * _weight(fresh), gain * np.asarray(fresh.bias)
    nearness = np.exp(log_softmax((means[known:] @ weight[:known].T + bias[:known]) * head.scale))
    old_weight, old_bias = _weight(head), np.asarray(head.bias)
    new_weight = weight[known:] + nearness @ (old_weight - weight[:known])
    new_bias = bias[known:] + nearness @ (old_bias - bias[:known])
    return _linear(np.concatenate([old_weight, new_weight]), np.concatenate([old_bias, new_bias]), head.scale)


def _shrunk(head: Discriminant, gaussian: Gaussian, state: Rows) -> np.ndarray:
    """The class means, with those of small taught classes pulled towards the centre, as in James-Stein shrinkage.

    In so many dimensions the mean of a few images is mostly noise, which puts it far from every image. Without this,
    such a class would be the answer only for its own images.
    """
    counts, means = np.asarray(gaussian.counts), np.asarray(gaussian.means)
    usual = np.average(counts, weights=counts)
    if (counts[state.learned :] >= usual).all():
        return means
    says = np.minimum(counts, FIRM_IMAGES)
    centre = np.average(means, axis=0, weights=says)
    between = CLASS_SPREAD * np.average(head.squared_lengths(means - centre), weights=says)
    typical = LENIENT_SHARE if state.evidence.lenient else TYPICAL_SHARE
    within = typical * means.shape[1] * gaussian.novelty_scale / nominal_distance(gaussian)
    trust = np.minimum((between + within / usual) / (between + within / counts), 1)
    trust[: state.learned] = 1
    return (centre + trust[:, None] * (means - centre)).astype(np.float32)


def _weight(head: Head) -> np.ndarray:
    """The head's weights on the pooled features; 0 if it does not read them."""
    return np.asarray(sum(np.asarray(tap.weight) for tap in head.taps if tap.source == POOLED), np.float32)


def _linear(weight: np.ndarray, bias: np.ndarray, scale: float = 1.0) -> Head:
    return Head((Tap(POOLED, "flat", weight.astype(np.float32)),), bias.astype(np.float32), scale)
