"""A task's heads, made again from its Gaussian around the block that it has; and their logits, without a graph."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_secl.features.frozen import Features, batches
from edge_secl.model.lessons import Blend, Lessons
from edge_secl.model.structure import POOLED, Gaussian, Head, Tap, Task
from edge_secl.tasks.calibration import log_softmax
from edge_secl.tasks.classes import evidence
from edge_secl.tasks.gaussian import Discriminant, nominal_distance

MAPS_AT_ONCE = 16
FIRST_SCALE = 0.024  # of a Gaussian head that was never validated: the usual one on photographs
CLASS_SPREAD = 3.0  # how far a new class may lie from the others, in their own squared distances from their centre
FIRM_IMAGES = 20  # a class with so many has a full say in that centre
TYPICAL_SHARE = 2 / 3  # of the novelty scale: the median distance


def block_taps(head: Head) -> tuple[Tap, ...]:
    return tuple(tap for tap in head.taps if tap.source != POOLED)


def row_logits(heads: Sequence[Head], features: Features, images: np.ndarray) -> np.ndarray:
    """What the graph gives, before joined classes are put together."""
    logits = np.zeros((len(images), 0))
    for head in heads:
        terms = [_reduced(features, tap, images) @ np.asarray(tap.weight).T for tap in head.taps]
        scores = (np.sum(terms, axis=0, dtype=np.float64) + np.asarray(head.bias)) * head.scale
        if known := logits.shape[1]:
            scores[:, :known] = log_softmax(logits) + np.logaddexp.reduce(scores[:, :known], axis=1, keepdims=True)
        logits = scores
    return logits


def _reduced(features: Features, tap: Tap, images: np.ndarray) -> np.ndarray:
    if tap.source == POOLED:
        return features.pooled.read(images)[POOLED].astype(np.float32)
    assert features.maps is not None
    parts = []
    for chosen in batches(images, MAPS_AT_ONCE):
        maps = features.maps.read(chosen)[tap.source].astype(np.float32).transpose(0, 3, 1, 2)
        if tap.reduce != "flat":
            maps = maps.mean((2, 3)) if tap.reduce == "mean" else maps.max((2, 3))
        parts.append(maps.reshape(len(chosen), -1))
    return np.concatenate(parts)


def class_logits(logits: np.ndarray, class_ids: Sequence[int]) -> np.ndarray:
    """From `row_logits`. Rows that do not exist yet are left out."""
    owners = np.array(class_ids[: logits.shape[1]])
    found = np.full((owners.max() + 1, len(logits)), -np.inf)
    np.logaddexp.at(found, owners, logits.T)
    return found.T


def blend_of(task: Task) -> Blend | None:
    """Tell the Gaussian head's part of the first head, as `learn` made it, from the block's."""
    first = task.heads[0]
    if task.gaussian is None or not block_taps(first):
        return None
    bias = np.asarray(first.bias)
    means = np.asarray(task.gaussian.means)[: len(bias)]
    own = Discriminant.of(replace(task.gaussian, means=means)).head()
    weight = _weight(own)
    if len(block_taps(first)) == len(first.taps):  # the block answers alone, so only the Gaussian's changes get a say
        share = gaussian_scale(task) / 2 / first.scale
        return Blend(share, _linear(-share * weight, bias - share * np.asarray(own.bias)))
    blended = _weight(first)
    share = float((blended * weight).sum() / np.square(weight).sum())
    return Blend(share, Head((), bias + 0.5 * (blended * (means + means.mean(0))).sum(1)))


def gaussian_scale(task: Task) -> float:
    """Where nothing was validated, the logits are measured against the distance of a usual image."""
    assert task.gaussian is not None
    return task.record.gaussian_scale or FIRST_SCALE * nominal_distance(task.gaussian) / task.gaussian.novelty_scale


def recalibrated(task: Task) -> Task:
    """With the temperature that the task's evidence now calls for."""
    assert task.lessons is not None
    seen = task.lessons.evidence
    sharpness = evidence.sharpness(seen)
    heads = tuple(replace(head, scale=head.scale * sharpness / seen.sharpness) for head in task.heads)
    return replace(task, heads=heads, lessons=replace(task.lessons, evidence=replace(seen, sharpness=sharpness)))


def refitted(task: Task, kept: Sequence[Head] = ()) -> tuple[Head, ...]:
    """Heads for all rows of the task's Gaussian. The rows of the heads `kept` keep their order, for every image."""
    assert task.gaussian is not None and task.lessons is not None
    ready = Discriminant.of(_shrunk(task.gaussian, task.lessons))
    own, blend = ready.head(gaussian_scale(task) * task.lessons.evidence.sharpness), task.lessons.blend
    if len(kept) > 1:
        return (*kept[:-1], _with_new_rows(kept[-1], own, np.asarray(task.gaussian.means)))
    if kept:
        return (kept[0], own)
    if blend is None:
        return (own,)
    first, share = task.heads[0], np.float32(blend.share)
    rows = first.bias.shape[0]
    tap = Tap(POOLED, "flat", share * _weight(own)[:rows] + _weight(blend.offset))
    bias = share * np.asarray(own.bias)[:rows] + np.asarray(blend.offset.bias)
    blended = Head((*block_taps(first), tap), bias, first.scale)
    return (blended,) if rows == own.bias.shape[0] else (blended, own)


def _with_new_rows(head: Head, fresh: Head, means: np.ndarray) -> Head:
    """`head`, whose covariance is older, with `fresh`'s further rows. Each keeps its lead over its nearest old rows."""
    known, gain = head.bias.shape[0], fresh.scale / head.scale
    weight, bias = gain * _weight(fresh), gain * np.asarray(fresh.bias)
    nearness = np.exp(log_softmax((means[known:] @ weight[:known].T + bias[:known]) * head.scale))
    old_weight, old_bias = _weight(head), np.asarray(head.bias)
    new_weight = weight[known:] + nearness @ (old_weight - weight[:known])
    new_bias = bias[known:] + nearness @ (old_bias - bias[:known])
    return _linear(np.concatenate([old_weight, new_weight]), np.concatenate([old_bias, new_bias]), head.scale)


def _shrunk(gaussian: Gaussian, lessons: Lessons) -> Gaussian:
    """Draw the mean of a taught class with fewer images than the rest toward their centre, as James and Stein did.

    In so many dimensions the mean of a few images is mostly noise, which puts it far from every image: without this,
    such a class would be the answer for its own images alone.
    """
    counts, means = np.asarray(gaussian.counts), np.asarray(gaussian.means)
    usual = np.average(counts, weights=counts)
    if (counts[lessons.learned_rows :] >= usual).all():
        return gaussian
    says = np.minimum(counts, FIRM_IMAGES)
    centre = np.average(means, axis=0, weights=says)
    between = CLASS_SPREAD * np.average(Discriminant.of(gaussian).squared_lengths(means - centre), weights=says)
    within = TYPICAL_SHARE * means.shape[1] * gaussian.novelty_scale / nominal_distance(gaussian)
    trust = np.minimum((between + within / usual) / (between + within / counts), 1)
    trust[: lessons.learned_rows] = 1
    return replace(gaussian, means=(centre + trust[:, None] * (means - centre)).astype(np.float32))


def _weight(head: Head) -> np.ndarray:
    """On the pooled features; 0 for a head that does not read them."""
    return np.sum([np.asarray(tap.weight) for tap in head.taps if tap.source == POOLED], axis=0, dtype=np.float32)


def _linear(weight: np.ndarray, bias: np.ndarray, scale: float = 1.0) -> Head:
    return Head((Tap(POOLED, "flat", weight.astype(np.float32)),), bias.astype(np.float32), scale)
