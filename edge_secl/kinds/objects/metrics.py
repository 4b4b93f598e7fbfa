"""Found boxes against true ones, by COCO's rules. A box is x, y, width and height, in any one unit."""

from collections.abc import Sequence
from typing import Any

import numpy as np

OVERLAPS = np.linspace(0.5, 0.95, 10)  # `ap` is the mean over these IoUs; every other figure uses the first
RECALLS = np.linspace(0, 1, 101)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of each of `first` with each of `second`."""
    a, b = first.reshape(-1, 1, 4).astype(np.float64), second.reshape(1, -1, 4).astype(np.float64)
    sides = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(-1)
    return shared / np.maximum(a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - shared, 1e-12)


def matched(
    true_boxes: np.ndarray, true_ids: np.ndarray, boxes: np.ndarray, ids: np.ndarray, least: np.ndarray = OVERLAPS[:1]
) -> np.ndarray:
    """For each `least` IoU and each found box, the true box that it takes, or -1. The boxes come surest first."""
    iou = overlaps(boxes, true_boxes) * (ids[:, None] == true_ids[None])
    partners, taken = np.full((len(least), len(ids)), -1), np.zeros((len(least), len(true_ids)), bool)
    for box in np.flatnonzero((iou >= least.min()).any(1)):
        free = np.where(taken, 0, iou[box])
        hit = free.max(1) >= least
        partners[hit, box] = free.argmax(1)[hit]
        taken[hit, partners[hit, box]] = True
    return partners


class Tally:
    """Takes one picture at a time, and keeps a few bytes of each box."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self._found: list[tuple[np.ndarray, ...]] = []
        self._counts: list[np.ndarray] = []  # of each picture, by class: true objects, finds, and right finds

    def add(
        self,
        true_boxes: np.ndarray,
        true_ids: np.ndarray,
        boxes: np.ndarray,
        ids: np.ndarray,
        scores: np.ndarray,
        sure: np.ndarray,
    ) -> np.ndarray:
        """The boxes come surest first, and the `sure` ones count as finds. Returns the true box of each, or -1."""
        partners = matched(true_boxes, true_ids, boxes, ids, OVERLAPS)
        self._found.append((ids.astype(np.int16), scores.astype(np.float32), partners.T >= 0))
        counted = true_ids, ids[sure], ids[sure & (partners[0] >= 0)]
        self._counts.append(np.array([np.bincount(x.astype(int), minlength=len(self.classes)) for x in counted]))
        return partners[0]

    def result(self) -> dict[str, Any]:
        """The figures, overall and by class. A share is None if there is nothing to measure it on."""
        ids, scores, hits = map(np.concatenate, zip(*self._found, strict=True))
        counts, per_class = np.stack(self._counts), dict[str, dict[str, Any]]()
        for class_id, name in enumerate(self.classes):
            own, objects = ids == class_id, counts[:, 0, class_id].sum()
            curve = _precisions(hits[own][np.argsort(-scores[own], kind="stable")], objects) if objects else None
            areas = {"ap50": curve and curve[0], "ap": curve and sum(curve) / len(curve)}
            per_class[name] = areas | _of_finds(counts[:, :, class_id])
        measured = [row for row in per_class.values() if row["objects"]]
        means = {key: sum(row[key] for row in measured) / len(measured) if measured else None for key in ("ap50", "ap")}
        return means | _of_finds(counts.sum(2)) | {"per_class": per_class}


def _precisions(hits: np.ndarray, objects: int) -> list[float]:
    """The average precision at each of `OVERLAPS`. `hits` has a row for each box, surest first."""
    right = hits.cumsum(0)
    precision = right / np.arange(1, len(hits) + 1)[:, None]
    best_from_here = np.vstack([np.maximum.accumulate(precision[::-1])[::-1], np.zeros(len(OVERLAPS))])
    return [float(best_from_here[np.searchsorted(x / objects, RECALLS), i].mean()) for i, x in enumerate(right.T)]


def _of_finds(counts: np.ndarray) -> dict[str, Any]:
    objects, found, right = counts.sum(0).tolist()
    return {
        "precision": right / found if found else None,
        "recall": right / objects if objects else None,
        "count_error": int(abs(counts[:, 1] - counts[:, 0]).sum()) / objects if objects else None,
        "objects": objects,
        "found": found,
    }
