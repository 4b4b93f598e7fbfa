"""Decode a task's images once, set aside those that fail, and split the rest."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edge_secl.data.listing import LAYOUT_HELP, SPLITS, Listing
from edge_secl.data.pixels import load_pixels
from edge_secl.errors import ImageError, InputError
from edge_secl.names import natural_order
from edge_secl.progress import Progress, silent
from edge_secl.threads import in_parallel

VALIDATION_SHARE = 0.15


@dataclass(frozen=True)
class Survey:
    """Images are numbered by their place in `Listing.samples`."""

    classes: tuple[str, ...]
    labels: np.ndarray  # a class id for each sample; -1 for one that is not used
    train: np.ndarray
    val: np.ndarray  # never empty
    split_here: bool  # `val` was split off the training images
    counts: dict[str, dict[str, int]]  # class → split → images
    skipped: dict[str, str]  # path → reason
    duplicates: list[list[str]]
    warnings: list[str]


def survey(
    listing: Listing,
    size: int,
    pixel_max: int,
    *,
    seed: int = 0,
    fewest_classes: int = 2,
    threads: int = 1,
    memory: int | None = None,
    keep: Callable[[int, np.ndarray], None] | None = None,
    progress: Progress = silent,
) -> Survey:
    """`keep` is given the number and pixels of each training or validation image, from any thread.

    `memory` bounds the bytes that each thread may take to decode.
    """
    samples = listing.samples
    wanted = [i for i, sample in enumerate(samples) if sample.split != "test"]

    def decode(i: int) -> str | None:
        try:
            pixels = load_pixels(samples[i].source, size, pixel_max, memory=memory)
        except ImageError as error:
            return str(error)
        if keep:
            keep(i, pixels)
        return None

    skipped, sound = dict(listing.skipped), []
    for done, (i, fault) in enumerate(zip(wanted, in_parallel(decode, wanted, threads), strict=True), 1):
        if fault:
            skipped[str(samples[i].source)] = fault
        else:
            sound.append(i)
        progress("Reading images", done, len(wanted))

    sizes = Counter(samples[i].label for i in sound if samples[i].split == "train")
    classes = tuple(sorted(sizes, key=natural_order))
    if len(classes) < fewest_classes:
        raise InputError(f"A task needs two classes or more, and this has {len(classes)}. {LAYOUT_HELP}")
    if lone := [name for name in classes if sizes[name] < 2]:
        raise InputError(f"Class {lone[0]!r} has only one image. Add more, or remove its folder.")
    ids = {name: i for i, name in enumerate(classes)}
    labels = np.full(len(samples), -1)
    labels[sound] = [ids.get(samples[i].label, -1) for i in sound]
    train, val = (np.array([i for i in sound if samples[i].split == s and labels[i] >= 0], int) for s in SPLITS[:2])
    if split_here := not len(val):
        rng = np.random.default_rng(seed)
        members = (rng.permutation(train[labels[train] == label]) for label in range(len(classes)))
        val = np.sort(np.concatenate([m[: max(1, round(VALIDATION_SHARE * len(m)))] for m in members]))
        train = np.setdiff1d(train, val)
    tests = Counter(sample.label for sample in samples if sample.split == "test")
    counts = {
        name: {"train": int((labels[train] == i).sum()), "val": int((labels[val] == i).sum()), "test": tests[name]}
        for name, i in ids.items()
    }
    return Survey(classes, labels, train, val, split_here, counts, skipped, [], list(listing.warnings))
