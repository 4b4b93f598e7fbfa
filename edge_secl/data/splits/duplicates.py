"""What the user should know about duplicates: which there are, and where they spoil a label or a score."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from PIL import Image

from edge_secl.data.labels.samples import Sample
from edge_secl.data.splits.near_duplicates import Fingerprints

SPOTS = (64, 64)  # the grid on which two pictures are compared
SAME_SPOT = (12, 24, 24)  # how far saving a picture again may change a spot's Y, Cb and Cr
Item = TypeVar("Item")


def sets_of(roots: np.ndarray, samples: Sequence[Item]) -> list[list[Item]]:
    """The samples grouped by their `roots`, leaving out groups of one."""
    sets: dict[int, list[Item]] = {}
    for i in np.flatnonzero(np.bincount(roots)[roots] > 1).tolist():
        sets.setdefault(int(roots[i]), []).append(samples[i])
    return list(sets.values())


def twins(
    rows: np.ndarray, labels: np.ndarray, prints: Fingerprints, load: Callable[[int], Image.Image]
) -> Iterator[tuple[int, int]]:
    """Among look-alike `rows`, the pairs that are the same picture under two labels.

    They are compared spot by spot, since a bad part may differ from a good one by only a small flaw.
    """

    def spots(row: int) -> np.ndarray:
        return np.asarray(load(row).resize(SPOTS, Image.Resampling.BILINEAR).convert("YCbCr"), np.int16)

    for label in np.unique(labels[rows]):
        if not len(others := rows[labels[rows] != label]):
            return
        by_digest = dict(zip(prints.digests[others].tolist(), others.tolist(), strict=True))
        looks = prints.thumbnails[others].astype(np.int16)
        for row in rows[labels[rows] == label].tolist():
            if (copy := by_digest.get(int(prints.digests[row]))) is not None:
                yield row, copy
                continue
            nearest = int(others[abs(looks - prints.thumbnails[row]).sum(1).argmin()])
            if (abs(spots(row) - spots(nearest)) <= SAME_SPOT).all():
                yield row, nearest


def label_conflicts(duplicates: list[list[Sample]]) -> Iterator[str]:
    """A warning about look-alikes with different labels that were kept, since they differ in detail or are tests."""
    pairs = [(found[0], other) for found in duplicates for other in found if other.label != found[0].label]
    if pairs:
        first, second = pairs[0]
        yield (
            f"Two pictures that look alike have two labels: {first.source} is {first.label!r}, and {second.source} is "
            f"{second.label!r}.{_more(pairs)} Check the labels; `learn --dry-run --json` lists all duplicates."
        )


def leaks(sets: list[list[Sample]], relation: str) -> Iterator[str]:
    """Warnings about related images that the user has put on both sides of a split."""
    for split, learned in (("val", ("train",)), ("test", ("train", "val"))):
        pairs = []
        for found in sets:
            if seen := next((sample for sample in found if sample.split in learned), None):
                pairs += [(sample, seen) for sample in found if sample.split == split]
        if pairs:
            first, second = pairs[0]
            yield (
                f"Accuracy on {split} may be too high: {first.source} {relation} {second.source} in {second.split}."
                f"{_more(pairs)} Keep such images on one side."
            )


def _more(pairs: Sequence[object]) -> str:
    return f" There are {len(pairs)} such images." if len(pairs) > 1 else ""
