"""Join the rows of tables of labels to a folder's images."""

import re
import sys
from collections import Counter
from collections.abc import Sequence

from edge_secl.data.images.sources import Source
from edge_secl.data.labels.columns import LabelFile, Row
from edge_secl.data.labels.image_index import ImageIndex, folder_of, path_parts
from edge_secl.data.labels.samples import Found, Sample
from edge_secl.data.labels.split_names import split_in_name
from edge_secl.data.labels.tree import MAX_FILES, file_name
from edge_secl.errors import InputError

_ELSEWHERE = re.compile(r"[/\\]|\w+:|.*\?")  # a full path or an address, whose folders need not be the task's


def read_labelled(found: Found, images: ImageIndex, tables: Sequence[Source], split: str | None = None) -> None:
    """`split` is that of the folder, if it is one. Samples come in the folder's order, however the rows are sorted."""
    join = _Join(found, images, split, several=len(tables) > 1)
    for table in tables:
        join.read(table)
    no_row = f"It has no row in {' or '.join(dict.fromkeys(map(file_name, tables)))}."
    for i, sample in enumerate(join.samples):
        if sample:
            found.samples.append(sample)
        else:
            found.skipped[str(images.sources[i])] = join.unusable.get(i, no_row)
    found.tables += tables


def table_split(table: Source) -> str | None:
    """The split in a table's name, as in `train_labels.csv`, or else in its folder's."""
    return split_in_name(file_name(table)) or split_in_name(file_name(folder_of(table).rstrip("/")))


class _Join:
    def __init__(self, found: Found, images: ImageIndex, split: str | None, several: bool) -> None:
        self._found, self._images, self._split, self._several = found, images, split, several
        self.samples: list[Sample | None] = [None] * len(images.sources)
        self.unusable: dict[int, str] = {}
        self._tables: list[Source | None] = [None] * len(images.sources)  # the one that has each image's row

    def read(self, source: Source) -> None:
        images, table = self._images, LabelFile(source, self._images.has)
        own_split, near = table_split(source), folder_of(source)
        strays, spelled_out = [], set()
        for count, row in enumerate(table.rows()):
            if count >= MAX_FILES:
                raise InputError(f"{source} has more than {MAX_FILES:,} rows, which is the limit. Give a part of them.")
            matches = images.named(row.file, _row_split(row) or own_split, near)
            if len(matches) > 1:
                raise InputError(f"{source}, {row.place}: {self._either(row, matches)} Write its folder and extension.")
            if not matches:
                strays.append(row)
                continue
            self._take(source, row, matches[0], own_split)
            if len(path_parts(row.file)) > 1:
                spelled_out.add(images.parent(matches[0]))

        # A row that fits by its file name alone may not take an image from a row that fits by its path, nor reach
        # into a folder that the table knows by another name.
        taken, lost = [owner is not None for owner in self._tables] if strays else [], []
        for row in strays:
            matches = images.uploaded_as(row.file, _row_split(row))
            matches = [i for i in matches if not taken[i] or self._tables[i] != source]
            if not _ELSEWHERE.match(row.file):
                matches = [i for i in matches if images.parent(i) not in spelled_out]
            if len(matches) == 1:
                self._take(source, row, matches[0], own_split)
            else:
                lost.append((row, matches))

        for label in table.classes:
            self._found.label(label, str(source))
        self._report(source, lost)
        if table.guessed:
            self._found.warnings.append(f"{source} has no column called label, so {table.guessed!r} is taken for it.")

    def _take(self, source: Source, row: Row, i: int, own_split: str | None) -> None:
        place, image = f"{source}, {row.place}", self._images.sources[i]
        if len(row.labels) != 1:
            fault = "several labels" if row.labels else "no label"
            self.unusable[i] = f"It has {fault} in {file_name(source)}, {row.place}."
            self._tables[i] = self._tables[i] or source
            return
        if self.samples[i] and self._tables[i] != source:
            raise InputError(
                f"{self._tables[i]} and {source} both give a label to {image}. Pick one with --labels FILE, or remove "
                "the other."
            )
        if row.split and not _row_split(row):
            raise InputError(f"{place}: {row.split!r} is not a split. Write train, val or test, or nothing.")
        # val.csv beside train.csv names a split, even of images in train/. A lone test_results.csv does not.
        by_table = own_split if self._several and own_split != "train" else None
        side = self._split or _row_split(row) or by_table or self._images.split(i)
        self._found.has_splits |= bool(side)
        sample = Sample(image, self._found.label(row.labels[0], place), side or "train", sys.intern(row.group))
        if (earlier := self.samples[i]) and (earlier.label, earlier.split) != (sample.label, sample.split):
            raise InputError(
                f"{place}: {row.file!r} is {sample.label!r} ({sample.split}) here, and {earlier.label!r} "
                f"({earlier.split}) above. An image has one label and one split: remove one of the rows."
            )
        self.samples[i], self._tables[i] = sample, source

    def _report(self, source: Source, lost: list[tuple[Row, list[int]]]) -> None:
        """List the rows that found no image, or several; and stop if a class has lost most of its rows."""
        folder, missing, first = self._images.folder, Counter[str](), dict[str, tuple[Row, list[int]]]()
        for row, matches in lost:
            if not row.file:
                self._found.skipped[f"{source}, {row.place}"] = "No file."
                continue
            absent = f"No such image, though {row.place} of {file_name(source)} names it."
            self._found.skipped[folder.below(row.file)] = self._either(row, matches) if matches else absent
            if len(row.labels) == 1:
                missing[row.labels[0]] += 1
                first.setdefault(row.labels[0], (row, matches))
        sizes = Counter(sample.label for sample in self.samples if sample)
        for label, (row, matches) in first.items():
            # One row alone is more likely a total or a note than a class.
            if not sizes or missing[label] > max(1, sizes[self._found.classes.get(label, label)]):
                if matches:
                    raise InputError(f"{source}, {row.place}: {self._either(row, matches)} Write its folder.")
                raise InputError(
                    f"{source} names {missing[label]} images of class {label!r} that are not in {folder.path}, which "
                    f"is most of them. The first is {row.file!r}, {row.place}. Add the images, or correct the names."
                )
        if not sizes and self._split in (None, "train"):
            raise InputError(f"{source} gives no image a single label. Each image needs a row with exactly one.")

    def _either(self, row: Row, matches: list[int]) -> str:
        first, second = (self._images.sources[i] for i in matches[:2])
        return f"{row.file!r} could be {first} or {second}."


def _row_split(row: Row) -> str | None:
    return split_in_name(row.split) if row.split else None
