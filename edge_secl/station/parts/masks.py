"""Filters and connected components, for pictures of some 20,000 cells whose last two axes are rows and columns."""

from typing import NamedTuple

import numpy as np

_EXTREMES = (np.minimum, np.minimum, np.maximum, np.maximum)


class Blobs(NamedTuple):
    shape: tuple[int, ...]  # of the mask
    places: np.ndarray  # the flat indices of its true cells
    labels: np.ndarray  # for each of those, its blob
    boxes: np.ndarray  # of each blob: left, top, right, bottom
    areas: np.ndarray

    def holding(self, mask: np.ndarray) -> np.ndarray:
        """How many of each blob's cells are true in `mask`."""
        return np.bincount(self.labels[mask.take(self.places)], minlength=len(self.areas))

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.labels, values.take(self.places), len(self.areas))

    def cells(self, chosen: np.ndarray) -> np.ndarray:
        """The mask of the blobs for which `chosen` is true."""
        mask = np.zeros(self.shape, bool)
        mask.ravel()[self.places] = chosen[self.labels]
        return mask

    def only(self, label: int) -> np.ndarray:
        return self.cells(np.arange(len(self.areas)) == label)

    @property
    def spanning(self) -> np.ndarray:
        """Which reach from one side of the picture to the opposite one."""
        return (self.boxes[:, 2:] - self.boxes[:, :2] == self.shape[::-1]).any(1)


def blobs_of(mask: np.ndarray) -> Blobs:
    """Cells that share a side belong together. Runs along the rows are joined to those that they touch below."""
    height, width = mask.shape
    starts, ends = mask.copy(), mask.copy()
    starts[:, 1:] &= ~mask[:, :-1]
    ends[:, :-1] &= ~mask[:, 1:]
    runs = np.flatnonzero(starts)
    (rows, lefts), lengths = np.divmod(runs, width), np.flatnonzero(ends) + 1 - runs
    touching = np.flatnonzero(mask[:-1] & mask[1:] & (starts[:-1] | starts[1:]))
    above, below = (runs.searchsorted(cells, "right") - 1 for cells in (touching, touching + width))
    roots = numbers = np.arange(len(runs))
    while (roots[above] != roots[below]).any():
        roots = roots.copy()
        np.minimum.at(roots, np.maximum(roots[above], roots[below]), np.minimum(roots[above], roots[below]))
        for _ in range(len(runs).bit_length()):
            roots = roots[roots]
    blob = (np.cumsum(roots == numbers) - 1)[roots]
    areas = np.bincount(blob, lengths)
    sides = [np.full(len(areas), start) for start in (width, height, 0, 0)]
    for side, values, extreme in zip(sides, (lefts, rows, lefts + lengths, rows + 1), _EXTREMES, strict=True):
        extreme.at(side, blob, values)
    return Blobs(mask.shape, np.flatnonzero(mask), blob.repeat(lengths), np.stack(sides, 1), areas)


def middle(values: np.ndarray) -> np.ndarray:
    """A median along the last axis, in a fraction of `np.median`'s time."""
    half = values.shape[-1] // 2
    return np.partition(values, half)[..., half]


def grown(values: np.ndarray, cells: int = 1) -> np.ndarray:
    """The greatest value within that many `cells` of each. For a mask, this is a dilation."""
    for _ in range(cells):
        wide = values.copy()
        np.maximum(wide[..., 1:], values[..., :-1], out=wide[..., 1:])
        np.maximum(wide[..., :-1], values[..., 1:], out=wide[..., :-1])
        values = wide.copy()
        np.maximum(values[..., 1:, :], wide[..., :-1, :], out=values[..., 1:, :])
        np.maximum(values[..., :-1, :], wide[..., 1:, :], out=values[..., :-1, :])
    return values


def closed(mask: np.ndarray) -> np.ndarray:
    """The mask with gaps of up to two cells filled, except gaps between it and the picture's edge."""
    framed = np.zeros(np.add(mask.shape, 4), bool)
    framed[2:-2, 2:-2] = mask
    return ~grown(~grown(framed))[2:-2, 2:-2]


def opened(mask: np.ndarray, cells: int) -> np.ndarray:
    """The mask without anything that is at most twice `cells` wide."""
    return grown(~grown(~mask, cells), cells)


def blurred(values: np.ndarray, cells: int) -> np.ndarray:
    """The mean within that many `cells` of each."""
    for axis in (-1, -2):
        places = np.arange(values.shape[axis])
        low, high = np.maximum(places - cells, 0), np.minimum(places + cells + 1, len(places))
        sums = np.insert(np.cumsum(values, axis, np.float32), 0, 0, axis)
        counts = (high - low).astype(np.float32)
        values = (sums.take(high, axis) - sums.take(low, axis)) / (counts if axis == -1 else counts[:, None])
    return values


def steps(picture: np.ndarray) -> np.ndarray:
    """How much the two sides of each cell differ, across or down, in the channel where they differ most."""
    cells, width = picture.reshape(len(picture), -1), picture.shape[2]  # one long row is quicker than many
    found = np.zeros(picture.shape[1:], np.float32)
    np.abs(cells[:, 2:] - cells[:, :-2]).max(0, out=found.ravel()[1:-1])
    found[:, 0] = found[:, -1] = 0
    down = np.abs(cells[:, 2 * width :] - cells[:, : -2 * width]).max(0)
    found[1:-1] = np.maximum(found[1:-1], down.reshape(-1, width))
    return found


def brightness(picture: np.ndarray) -> np.ndarray:
    return (picture[0] + picture[1] + picture[2]) / 3
