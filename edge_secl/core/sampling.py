"""Picks a sample that is spread over a list, and is the same every time."""

import numpy as np


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """Up to `most` indices into a list of `count` items, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)
