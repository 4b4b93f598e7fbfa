"""Deals images into folds for cross-validation, so that images that are alike share a fold."""

import numpy as np

ALWAYS_LEARNED = -1


def dealt(groups: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Each image's fold. Groups stay whole, and each class is spread as evenly as they allow.

    No fold takes all of a class, which could then not be learned. A group that would do so is `ALWAYS_LEARNED`.
    """
    sizes, folds = np.bincount(labels), np.full(len(labels), ALWAYS_LEARNED)
    taken = np.zeros((count, len(sizes)), int)
    names, members = np.unique(groups, return_counts=True)
    shuffled = np.random.default_rng(0).permutation(len(names))
    for group in names[shuffled[np.argsort(-members[shuffled], kind="stable")]]:
        classes, counts = np.unique(labels[groups == group], return_counts=True)
        possible = np.flatnonzero((taken[:, classes] + counts < sizes[classes]).all(1))
        if len(possible):
            fold = min(possible, key=lambda x: (taken[x, classes] @ counts, taken[x].sum()))
            folds[groups == group] = fold
            taken[fold, classes] += counts
    return folds
