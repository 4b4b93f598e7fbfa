"""How well each image fits its label, by Gaussian heads that have not seen it."""

from collections.abc import Iterator

import numpy as np

from edge_secl.core.progress import Progress
from edge_secl.features.cache import Rows
from edge_secl.features.frozen import batches
from edge_secl.kinds import gaussian
from edge_secl.model.structure import POOLED

FOLDS = 5


def margins(pooled: Rows, rows: np.ndarray, labels: np.ndarray, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """For each of `rows`, its label's logit minus that of the best other class; and that class.

    `labels` has a class id for each of `rows`. Every id from 0 up must occur at least twice.
    """
    classes, shuffled = int(labels.max()) + 1, np.random.default_rng(0).permutation(len(rows))
    folds = np.empty(len(rows), int)
    folds[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(rows)) % FOLDS
    margin, rival = np.zeros(len(rows)), np.zeros(len(rows), int)

    def chunks(chosen: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for chunk in batches(chosen, gaussian.CHUNK):
            yield chunk, pooled.read(rows[chunk])[POOLED]

    for fold in np.unique(folds):
        seen = shuffled[folds[shuffled] != fold]
        head = gaussian.Discriminant.of(gaussian.fit(((x, labels[chunk]) for chunk, x in chunks(seen)), classes))
        for chunk, features in chunks(np.flatnonzero(folds == fold)):
            logits, own = head.logits(features), (np.arange(len(chunk)), labels[chunk])
            margin[chunk] = logits[own]
            logits[own] = -np.inf
            margin[chunk] -= logits.max(1)
            rival[chunk] = logits.argmax(1)
        progress("Cross-validating", fold + 1, FOLDS)
    return margin, rival
