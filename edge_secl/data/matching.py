"""Join the rows of a file of labels to the images beside and below it."""

import sys
import unicodedata
from collections import Counter

from edge_secl.data.headers import SUFFIXES
from edge_secl.data.labels import LabelFile, Row
from edge_secl.data.samples import Found, Sample, split_named
from edge_secl.data.sources import Source
from edge_secl.data.tree import MAX_FILES, Folder, file_name, suffix
from edge_secl.errors import InputError


def read_labelled(found: Found, folder: Folder, source: Source, split: str | None = None) -> None:
    """`split` is that of the folder, if it is one. Samples come in the folder's order, however the rows are sorted."""
    table, images, name = LabelFile(source), _Images(folder), file_name(source)
    samples: list[Sample | None] = [None] * len(images.sources)
    unusable: dict[int, str] = {}
    missing: Counter[str] = Counter()
    lost: dict[str, Row] = {}
    for count, row in enumerate(table.rows()):
        place = f"{source}, {row.place}"
        if count >= MAX_FILES:
            raise InputError(f"{source} has more than {MAX_FILES:,} rows, which is the limit. Give a part of them.")
        matches = images.named(row.file, split_named(row.split))
        if len(matches) > 1:
            first, second = (images.sources[i] for i in matches[:2])
            raise InputError(f"{place}: {row.file!r} could be {first} or {second}. Write its folder and extension.")
        if not matches:
            path = folder.below(row.file) if row.file else place
            found.skipped[path] = f"No such image, though {row.place} of {name} names it." if row.file else "No file."
            if row.file and len(row.labels) == 1:
                missing[row.labels[0]] += 1
                lost.setdefault(row.labels[0], row)
        elif len(row.labels) != 1:
            unusable[matches[0]] = f"It has {'several labels' if row.labels else 'no label'} in {name}, {row.place}."
        else:
            if row.split and not split_named(row.split):
                raise InputError(f"{place}: {row.split!r} is not a split. Write train, val or test, or nothing.")
            (i,) = matches
            side = split or split_named(row.split) or images.split(i) or "train"
            sample = Sample(images.sources[i], found.label(row.labels[0], place), side, sys.intern(row.group))
            if (earlier := samples[i]) and (earlier.label, earlier.split) != (sample.label, sample.split):
                raise InputError(
                    f"{place}: {row.file!r} is {sample.label!r} ({sample.split}) here, and {earlier.label!r} "
                    f"({earlier.split}) above. An image has one label and one split: remove one of the rows."
                )
            samples[i] = sample

    for label in table.classes:
        found.label(label, str(source))
    sizes = Counter(sample.label for sample in samples if sample)
    for label, row in lost.items():
        # One row alone is more likely a total or a note than a class.
        if not sizes or missing[label] > max(1, sizes[found.classes.get(label, label)]):
            raise InputError(
                f"{source} names {missing[label]} images of class {label!r} that are not in {folder.path}, which is "
                f"most of them. The first is {row.file!r}, {row.place}. Add the images, or correct the names."
            )
    if not sizes and split in (None, "train"):
        raise InputError(f"{source} gives no image a single label. Each image needs a row with exactly one.")
    for i, labelled in enumerate(samples):
        if labelled:
            found.samples.append(labelled)
        else:
            found.skipped[str(images.sources[i])] = unusable.get(i) or sys.intern(f"It has no row in {name}.")


class _Images:
    """Finds an image by the end of its path, as people write it: in any letter case, with or without the extension."""

    def __init__(self, folder: Folder) -> None:
        self.sources = list(folder.all_images())
        self._start = len(folder.below(""))
        # By the hash of the stem, and of the stem with its folder: with the keys themselves it would take twice the
        # memory, and with the stem alone a name that every folder has would make the search quadratic.
        self._index: dict[int, int | list[int]] = {}
        for i in range(len(self.sources)):
            for key in set(_keys(self._parts(i))):
                earlier = self._index.setdefault(key, i)
                if isinstance(earlier, list):
                    earlier.append(i)
                elif earlier != i:
                    self._index[key] = [earlier, i]

    def named(self, written: str, split: str | None) -> list[int]:
        """The images that fit best."""
        asked = _parts(written)
        if not asked:
            return []
        for key in _keys(asked):
            entry = self._index.get(key, [])
            ranked = [
                (rank, i)
                for i in ([entry] if isinstance(entry, int) else entry)
                if (rank := self._rank(i, asked, split))
            ]
            if ranked:
                best = max(ranked)[0]
                return [i for rank, i in ranked if rank == best]
        return []

    def split(self, i: int) -> str | None:
        return next(filter(None, map(split_named, self._parts(i)[:-1])), None)

    def _parts(self, i: int) -> list[str]:
        return _parts(str(self.sources[i])[self._start :])

    def _rank(self, i: int, asked: list[str], split: str | None) -> tuple[int, bool, bool, bool] | None:
        """None unless one path is the end of the other: a row may hold only the name, or a path on another machine."""
        parts = self._parts(i)
        if suffix(asked[-1]) not in SUFFIXES:
            parts[-1] = _stem(parts[-1])
        shared = min(len(parts), len(asked))
        ours, theirs = "/".join(parts[-shared:]), "/".join(asked[-shared:])
        if ours.casefold() != theirs.casefold():
            return None
        return shared, split is not None and self.split(i) == split, len(parts) == len(asked), ours == theirs


def _parts(path: str) -> list[str]:
    """NFKC, since pasted names bring no-break spaces, and macOS writes accents its own way."""
    parts = unicodedata.normalize("NFKC", path).replace("\\", "/").split("/")
    return [part.strip() for part in parts if part not in ("", ".", "..")]


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if suffix(name) in SUFFIXES else name


def _keys(parts: list[str]) -> tuple[int, int]:
    stem = _stem(parts[-1])
    return hash("/".join((*parts[-2:-1], stem)).casefold()), hash(stem.casefold())
