"""What the user should know about duplicates: which there are, and where they spoil a label or a score."""

from collections.abc import Iterator, Sequence

import numpy as np

from edge_secl.data.samples import Sample


def sets_of(roots: np.ndarray, samples: Sequence[Sample]) -> list[list[Sample]]:
    """Those with more than one image."""
    sets: dict[int, list[Sample]] = {}
    for i in np.flatnonzero(np.bincount(roots)[roots] > 1).tolist():
        sets.setdefault(int(roots[i]), []).append(samples[i])
    return list(sets.values())


def label_conflicts(duplicates: list[list[Sample]]) -> Iterator[str]:
    pairs = [(found[0], other) for found in duplicates for other in found if other.label != found[0].label]
    if pairs:
        first, second = pairs[0]
        yield (
            f"The same picture has two labels: {first.source} is {first.label!r}, and {second.source} is "
            f"{second.label!r}.{_more(pairs)} Remove the wrong ones; `learn --dry-run --json` lists all duplicates."
        )


def leaks(sets: list[list[Sample]], relation: str) -> Iterator[str]:
    """For splits that the user made."""
    for split, learned in (("val", ("train",)), ("test", ("train", "val"))):
        pairs = []
        for found in sets:
            if seen := next((sample for sample in found if sample.split in learned), None):
                pairs += [(sample, seen) for sample in found if sample.split == split]
        if pairs:
            first, second = pairs[0]
            yield (
                f"Accuracy on {split} may flatter: {first.source} {relation} {second.source} in {second.split}."
                f"{_more(pairs)} Keep such images on one side."
            )


def _more(pairs: Sequence[object]) -> str:
    return f" There are {len(pairs)} such images." if len(pairs) > 1 else ""
