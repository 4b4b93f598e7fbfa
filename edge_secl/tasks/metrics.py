"""How well labels were predicted."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np


def score(classes: Sequence[str], truth: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    """A class with no images has an accuracy of None. `confusion` is true class → predicted class → images."""
    confusion: dict[str, dict[str, int]] = {}
    for (actual, guess), count in sorted(Counter(zip(truth.tolist(), predicted.tolist(), strict=True)).items()):
        confusion.setdefault(classes[actual], {})[classes[guess]] = count
    totals = {name: sum(row.values()) for name, row in confusion.items()}
    recall = {name: confusion[name].get(name, 0) / total for name, total in totals.items()}
    return {
        "images": len(truth),
        "accuracy": float((truth == predicted).mean()),
        "balanced_accuracy": sum(recall.values()) / len(recall),
        "per_class": {name: {"images": totals.get(name, 0), "accuracy": recall.get(name)} for name in classes},
        "confusion": confusion,
    }


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    """The expected gap between confidence and accuracy, over bins of equal width."""
    chosen = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(chosen, confidence - right)).sum() / len(right))
