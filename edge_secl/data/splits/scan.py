"""Decode a task's images once, set aside those that fail, and split the rest."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from edge_secl.core.framing import Framing
from edge_secl.core.names import natural_order, some
from edge_secl.core.progress import Progress, silent
from edge_secl.core.threads import in_parallel
from edge_secl.data.images.deep import Seen, require_range
from edge_secl.data.images.pixels import DecodingMemoryError, load_picture, model_pixels
from edge_secl.data.labels.listing import Listing
from edge_secl.data.labels.samples import GOOD_PARTS_HELP, LAYOUT_HELP, SPLITS, Sample
from edge_secl.data.splits import duplicates, splitting
from edge_secl.data.splits.near_duplicates import Fingerprints, merged
from edge_secl.errors import BudgetError, ImageError, InputError

TESTS_COMPARED = 200  # the most test images that `learn` compares with the training images; a dry run compares all
TINY_CLASS = 20  # a class with fewer images gets at most three for validation
# An image that decodes in less memory spends its time in Python, where more threads do not help.
SMALL_DECODE_BYTES = 1_750_000


@dataclass(frozen=True)
class Dataset:
    """Images are numbered by their place in `Listing.samples`."""

    classes: tuple[str, ...]
    labels: np.ndarray  # a class id for each sample; -1 for one that is not used
    train: np.ndarray
    val: np.ndarray  # empty only if nothing was to be held out
    split_here: bool  # `val` was split off the training images
    counts: dict[str, dict[str, int]]  # class → split → images
    skipped: dict[str, str]  # path → reason
    duplicates: list[list[str]]
    warnings: list[str]
    sizes: np.ndarray  # the width and height of each whole picture
    # A group number for each image; images of one group are too alike to serve as tests for each other.
    groups: np.ndarray


def scan(
    listing: Listing,
    framing: Framing,
    *,
    seed: int = 0,
    fewest_classes: int = 2,
    given: tuple[str, ...] = (),
    lesson: bool = False,
    lenient: bool = False,
    threads: int = 1,
    memory: int | None = None,
    keep: Callable[[int, np.ndarray], None] | None = None,
    progress: Progress = silent,
) -> Dataset:
    """Decode every image once, and split those that can be read.

    `keep` is called with the number and pixels of each training or validation image, from any thread. `memory` bounds
    the bytes that each thread may use to decode.

    `given` classes are for a kind of task that validates in its own way: nothing is held out, and a class needs no
    training image. A `lesson` adds to a task whose pixel range is already set. If `lenient`, one readable image is
    enough.
    """
    samples = listing.samples
    # Faults that the names alone show are reported before the slow decoding.
    classes = given or _classes(listing, {}, fewest_classes)
    ids = {name: i for i, name in enumerate(dict.fromkeys([*classes, *(s.label for s in samples)]))}
    named = np.array([ids[sample.label] for sample in samples])
    training, validating, testing = (np.array([s.split == split for s in samples]) for split in SPLITS)
    read = ~testing
    read[np.flatnonzero(testing)[:: 1 + int(testing.sum()) // (TESTS_COMPARED + 1) if keep else 1]] = True
    prints = Fingerprints(len(samples))
    sizes = np.ones((len(samples), 2), np.int32)
    deep = np.zeros((len(samples), len(Seen._fields)), np.int32)  # a row stays 0 for an 8-bit image
    faults: dict[int, InputError] = {}

    def decode(rows: np.ndarray) -> int:
        for i in rows.tolist():
            try:
                picture, seen, sizes[i] = load_picture(samples[i].source, framing, memory=memory)
            except DecodingMemoryError as error:
                if not testing[i]:
                    raise BudgetError(f"{samples[i].source}: {error}") from error
                read[i] = False  # the memory plan does not cover test images, and they are only compared
                continue
            except ImageError as error:
                faults[i] = type(error)(str(error))  # without its traceback, which holds the picture
                continue
            prints.add(i, picture)
            if seen and not testing[i]:
                deep[i] = seen
            if keep and not testing[i]:
                keep(i, model_pixels(picture, framing.size))
        return len(rows)

    rows, done, small = np.flatnonzero(read), 0, listing.decode_cost(framing) < SMALL_DECODE_BYTES
    step = 64 if small else 4
    jobs = (rows[start : start + step] for start in range(0, len(rows), step))
    for count in in_parallel(decode, jobs, 1 if small and not keep else threads):
        progress("Reading images", done := done + count, len(rows))

    require_range(deep[deep.any(1)], framing, lesson)
    _require_readable(samples, faults, lenient)
    sound = np.ones(len(samples), bool)
    sound[list(faults)] = False
    related = _Related.among(np.flatnonzero(sound & ~testing), samples, named, prints)

    def load(row: int) -> Image.Image:
        return load_picture(samples[row].source, framing, memory=memory).image

    def related_among(rows: np.ndarray) -> _Related:
        """The relations among just these rows, so that test images never affect what is learned. The last is reused."""
        nonlocal related
        related = related if np.array_equal(rows, related.rows) else _Related.among(rows, samples, named, prints)
        return related

    # One picture under two labels is learned under neither.
    sets = duplicates.sets_of(related.duplicates, related.rows.tolist())
    twice = {i: samples[j] for rows in sets for i, j in duplicates.twins(np.array(rows), named, prints, load)}
    for row, other in twice.items():
        faults[row] = InputError(f"The same picture is {other.label!r} in {other.source}. Keep the one that is right.")
    sound[list(twice)] = False
    _require_readable(samples, faults, lenient)
    classes = given or _classes(listing, faults, fewest_classes)
    labels = np.where(sound & ~testing & (named < len(classes)), named, -1)
    train, val = (np.flatnonzero(side & (labels >= 0)) for side in (training, validating))
    warnings = list(listing.warnings)
    if twice:
        warnings.append(
            f"{len(twice)} images are left out, since each is also there under another label. They are listed as "
            "skipped. To have them learned, remove the copies whose label is wrong."
        )

    groups = np.arange(len(samples))
    if split_here := not (given or len(val)):
        held, groups[train], caveats = _split(related_among(train), labels[train], classes, seed)
        train, val, warnings = train[~held], train[held], warnings + caveats
    elif not given:
        groups[train] = _groups(related_among(train), labels[train])
    everything = related_among(np.flatnonzero(read & sound))
    if not (given or split_here) and len(crowded := np.unique(named[everything.rows[everything.crowded]])):
        warnings.append(_crowded_warning([list(ids)[label] for label in crowded]))
    found = duplicates.sets_of(everything.duplicates, everything.samples)
    warnings += [*duplicates.label_conflicts(found), *duplicates.leaks(found, "is or looks just like")]
    warnings += duplicates.leaks(duplicates.sets_of(everything.declared, everything.samples), "is of one group with")

    tallies = [np.bincount(named[side], minlength=len(ids)).tolist() for side in (train, val, testing & sound)]
    counts = {name: {split: tally[ids[name]] for split, tally in zip(SPLITS, tallies, strict=True)} for name in classes}
    if not given:
        warnings += _class_warnings(samples, counts, split_here)
    skipped = listing.skipped | {str(samples[i].source): str(faults[i]) for i in sorted(faults)}
    paths = [[str(sample.source) for sample in members] for members in found]
    return Dataset(classes, labels, train, val, split_here, counts, skipped, paths, warnings, sizes, groups)


def _require_readable(samples: Sequence[Sample], faults: dict[int, InputError], lenient: bool) -> None:
    if lenient and len(faults) == len(samples):
        raise type(faults[0])(f"{samples[0].source}: {faults[0]}")
    listed = Counter(sample.label for sample in samples if sample.split == "train")
    lost = Counter(samples[i].label for i in faults if samples[i].split == "train")
    for name in lost:
        if 2 * lost[name] > listed[name] and not lenient:
            i = min(i for i in faults if samples[i].label == name and samples[i].split == "train")
            raise InputError(
                f"Class {name!r} would lose {lost[name]} of its {listed[name]} training images. The first is "
                f"{samples[i].source}: {faults[i]}"
            )


def _classes(listing: Listing, faults: dict[int, InputError], fewest: int) -> tuple[str, ...]:
    """The classes to learn. Raises an InputError if these images cannot make a task."""
    sound = Counter((sample.label, sample.split) for i, sample in enumerate(listing.samples) if i not in faults)
    classes = tuple(sorted({s.label for s in listing.samples if s.split == "train"}, key=natural_order))
    if not classes:
        fault = "There are only validation or test images. Put those to learn in DIR/train/good/1.jpg, ..."
    elif len(classes) < fewest:
        fault = (
            f"A task needs two classes or more, and this has only {classes[0]!r}. {LAYOUT_HELP} To add one class to "
            f"a learned task, pass --extend. {GOOD_PARTS_HELP}"
        )
    elif lone := [name for name in classes if sound[name, "train"] < 2 and not sound[name, "val"]]:
        fault = f"Class {some(lone)} has only one image that can be read. Add more, or remove the class."
    else:
        return classes
    raise InputError(" ".join([fault, *listing.warnings[:3]]))  # a table that was passed over may be the cause


@dataclass(frozen=True)
class _Related:
    """Which of `rows` are related. Each array gives every image the root of its set, as in `near_duplicates`."""

    rows: np.ndarray
    samples: list[Sample]
    duplicates: np.ndarray
    declared: np.ndarray
    crowded: np.ndarray  # images that look like too many others for that to mean anything

    @classmethod
    def among(cls, rows: np.ndarray, samples: list[Sample], labels: np.ndarray, prints: Fingerprints) -> "_Related":
        chosen, alike = [samples[i] for i in rows], prints.alike(rows, labels[rows])
        # Video frames are grouped by their section of the clip instead. Each frame resembles the next, so grouping by
        # looks would chain a whole video together.
        alike = np.where(splitting.filmed(chosen), np.arange(len(rows)), alike)
        crowded = splitting.crowded(alike, labels[rows])
        same = merged(np.where(crowded, np.arange(len(rows)), alike), prints.copies(rows))
        return cls(rows, chosen, same, splitting.declared_groups(chosen), crowded)


def _groups(related: _Related, labels: np.ndarray) -> np.ndarray:
    alone, bound = np.arange(len(labels)), merged(related.duplicates, related.declared)
    # Only the first image of each set joins a run of files. A set that reached into several runs would chain them all
    # together.
    return merged(splitting.in_stretches(alone, labels, related.crowded & (bound == alone)), bound)


def _split(
    related: _Related, labels: np.ndarray, classes: tuple[str, ...], seed: int
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Which images are held out, the groups that were kept whole, and warnings."""
    groups, filmed = _groups(related, labels), splitting.filmed(related.samples)
    held = splitting.held_out(groups, labels, seed)
    if not held.any():
        stretches = splitting.in_stretches(splitting.clip_stretches(related.samples), labels, ~filmed)
        held = splitting.held_out(stretches, labels, seed)
        flattering = (
            "The images of each class are all duplicates, one burst or one group, so validation had to take some of "
            "them, and its accuracy will be too high. Add pictures of other parts, or from another day."
        )
        return held, stretches, [flattering]
    warnings = []
    if filmed[held].any():
        warnings.append(
            "Validation uses the same videos that are learned, so its accuracy will be too high. "
            "For a fair figure, put videos of other parts in DIR/val/CLASS/."
        )
    if crowded := [classes[label] for label in np.unique(labels[related.crowded])]:
        warnings.append(_crowded_warning(crowded))
    if whole := [classes[label] for label in np.setdiff1d(labels, labels[held])]:
        warnings.append(
            f"The images of {some(whole)} are all duplicates, one burst or one group. They are learned, but not "
            "measured. Add pictures of other parts, or from another day."
        )
    return held, groups, warnings


def _crowded_warning(names: list[str]) -> str:
    return (
        f"Many images of {some(names)} look nearly the same. If they are frames of one scene rather than separate "
        "parts, accuracy will be too high."
    )


def _class_warnings(samples: Sequence[Sample], counts: dict[str, dict[str, int]], split_here: bool) -> Iterator[str]:
    for split in ("val", "test"):
        if unknown := sorted({s.label for s in samples if s.split == split} - counts.keys(), key=natural_order):
            yield f"These classes are in {split} but not in train, so they are not learned: {some(unknown, 20)}."
    if not split_here and (absent := [name for name, row in counts.items() if not row["val"]]):
        yield f"These classes have no image in val, so they are not measured: {some(absent, 20)}."
    sizes = {name: row["train"] + (row["val"] if split_here else 0) for name, row in counts.items()}
    if tiny := [name for name, size in sizes.items() if size < TINY_CLASS]:
        yield (
            f"These classes have fewer than {TINY_CLASS} images, so their accuracy is rough: {some(tiny, 10)}. Every "
            "class weighs the same in training; go by the balanced accuracy."
        )
