"""A defect task's map and score in numpy, for learning. `nodes` has the same for the graph."""

import numpy as np

from edge_secl.model.structure import Detector, Task
from edge_secl.tasks.defect import mixture

CLASSES = GOOD, DEFECT = ("good", "defect")
BLUR = np.outer([1, 8, 1], [1, 8, 1]).astype(np.float32)  # a flaw moves its neighbours too; noise does not
DISCOUNT = 0.5  # of a picture's mean distance: other light or another batch moves every cell, and a flaw only a few


def detector_of(task: Task) -> Detector:
    assert task.detector is not None
    return task.detector


def whitened(patches: np.ndarray, mean: np.ndarray, projection: np.ndarray) -> np.ndarray:
    flat = patches.reshape(-1, patches.shape[-1]) - mean
    return (flat @ projection.T).reshape(patches.shape)


def distance(patches: np.ndarray, centres: np.ndarray, slack: np.ndarray | float = 0.0) -> float:
    """Of one image, from its whitened patches [rows, columns, width]: its score times the pass mark."""
    cells = mixture.nearest_distances(patches.reshape(-1, patches.shape[-1]), centres, slack)
    return float(heat(cells.reshape(patches.shape[:2])).max())


def heat(cells: np.ndarray) -> np.ndarray:
    """The map times the pass mark, from each cell's distance, over the last two axes."""
    return blurred(cells) - DISCOUNT * cells.mean((-2, -1), keepdims=True)


def blurred(cells: np.ndarray) -> np.ndarray:
    """Over the last two axes."""
    return blurred_sums(cells) / blurred_sums(np.ones(cells.shape[-2:], np.float32))


def blurred_sums(cells: np.ndarray) -> np.ndarray:
    padded = np.pad(cells, [(0, 0)] * (cells.ndim - 2) + [(1, 1)] * 2)
    rows, columns = cells.shape[-2:]
    return np.sum([BLUR[i, j] * padded[..., i : i + rows, j : j + columns] for i, j in np.ndindex(3, 3)], axis=0)
