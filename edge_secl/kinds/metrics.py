"""How well labels were predicted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

FORGOTTEN = "(a forgotten class)"


def score(classes: Sequence[str], truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """A class with no images has an accuracy of None. `confusion` is true class → predicted class → images."""
    confusion: dict[str, dict[str, int]] = {}
    for (actual, guess), count in sorted(Counter(zip(truth.tolist(), predicted.tolist(), strict=True)).items()):
        confusion.setdefault(classes[actual], {})[classes[guess]] = count
    return tallied(classes, confusion)


def tallied(classes: Sequence[str], confusion: Mapping[str, Mapping[str, int]]) -> dict[str, Any]:
    """`score`, from its confusion table. With no images, the accuracies are None."""
    totals = {name: sum(row.values()) for name, row in confusion.items()}
    recall = {name: confusion[name].get(name, 0) / total for name, total in totals.items()}
    images = sum(totals.values())
    return {
        "images": images,
        "accuracy": sum(row.get(name, 0) for name, row in confusion.items()) / images if images else None,
        "balanced_accuracy": sum(recall.values()) / len(recall) if images else None,
        "per_class": {name: {"images": totals.get(name, 0), "accuracy": recall.get(name)} for name in classes},
        "confusion": confusion,
    }


def relabelled(scores: Mapping[str, Any], old: str, new: str | None) -> dict[str, Any]:
    """`scores` with the class `old` counted as `new`.

    If `new` is None the class's images are dropped, and images that were mistaken for it still count as wrong.
    """

    def named(name: str) -> str:
        return (new or FORGOTTEN) if name == old else name

    confusion: dict[str, dict[str, int]] = {}
    for actual, row in scores["confusion"].items():
        if new or actual != old:
            tally = confusion.setdefault(named(actual), {})
            for guess, count in row.items():
                tally[named(guess)] = tally.get(named(guess), 0) + count
    classes = dict.fromkeys(named(name) for name in scores["per_class"] if new or name != old)
    return {**scores, **tallied(list(classes), confusion)}


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    """The expected gap between confidence and accuracy, over bins of equal width."""
    chosen = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(chosen, confidence - right)).sum() / len(right))
