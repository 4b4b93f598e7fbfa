"""A task folder as arrays in memory, split as `learn` splits it, so that every method sees the same images."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_secl.core.framing import framed
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.listing import list_task
from edge_secl.data.splits.scan import scan


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray  # uint8 [N, H, W, 3]
    labels: np.ndarray
    classes: tuple[str, ...]  # that `labels` index

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"image": self.pixels[rows]}

    def first(self, count: int) -> "Images":
        """So many of each class."""
        rows = np.concatenate([np.flatnonzero(self.labels == label)[:count] for label in np.unique(self.labels)])
        return Images(self.pixels[rows], self.labels[rows], self.classes)

    def among(self, classes: tuple[str, ...]) -> "Images":
        return Images(self.pixels, np.array([classes.index(name) for name in self.classes])[self.labels], classes)


def load_task(folder: Path, size: int, seed: int = 0, test: bool = True) -> tuple[Images, Images]:
    """The training images, and those to score on: the test split, or else what `learn` holds out for validation."""
    listing, kept = list_task(folder), dict[int, np.ndarray]()
    found = scan(listing, framed(size), seed=seed, keep=kept.__setitem__)
    train, val = (
        Images(np.stack([kept[i] for i in rows]), found.labels[rows], found.classes)
        for rows in (found.train, found.val)
    )
    return train, scored_images(folder, size, found.classes) if test else val


def scored_images(folder: Path, size: int, classes: tuple[str, ...]) -> Images:
    """The test split."""
    samples = [sample for sample in list_task(folder).samples if sample.split == "test"]
    if not samples:
        raise SystemExit(f"{folder} has no test split to measure on.")
    labels = np.array([classes.index(sample.label) for sample in samples])
    return Images(np.stack([load_pixels(sample.source, size) for sample in samples]), labels, classes)
