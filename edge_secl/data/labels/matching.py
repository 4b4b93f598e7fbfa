"""Join the rows of tables of labels to a folder's images."""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from edge_secl.data.images.sources import File
from edge_secl.data.labels.columns import LabelFile, Row
from edge_secl.data.labels.image_index import ImageIndex, folder_of, path_parts
from edge_secl.data.labels.samples import Found, Sample
from edge_secl.data.labels.split_names import split_in_name
from edge_secl.data.labels.tree import MAX_FILES, file_name
from edge_secl.errors import InputError

_ELSEWHERE = re.compile(r"[/\\]|\w+:|.*\?")  # a full path or an address, whose folders need not be the task's
Match = tuple[Row, list[int]]  # a row, and the images that it may mean


def read_labelled(found: Found, images: ImageIndex, tables: Sequence[File], split: str | None = None) -> None:
    """Add the images that `tables` label to `found`, in the folder's order. `split` is the folder's own, if any."""
    samples: list[Sample | None] = [None] * len(images.sources)
    owners: list[File | None] = [None] * len(images.sources)  # the table that labels each image
    unusable: dict[int, str] = {}
    for source in tables:
        table, lost = LabelFile(source, images.has), []
        # val.csv beside train.csv puts its images in val, even if they lie in train/. The name of a lone table, such as
        # test_results.csv, says nothing about splits.
        own_split = table_split(source) if len(tables) > 1 and table_split(source) != "train" else None
        for row, matches in _matched(table, images):
            place = f"{source}, {row.place}"
            if len(matches) != 1:
                lost.append((row, matches))
                continue
            (i,) = matches
            if len(row.labels) != 1:
                fault = "several labels" if row.labels else "no label"
                unusable[i] = f"It has {fault} in {file_name(source)}, {row.place}."
                continue
            if owners[i] not in (None, source):
                raise InputError(
                    f"{owners[i]} and {source} both give a label to {images.sources[i]}. Pick one with --labels FILE, "
                    "or remove the other."
                )
            if row.split and not split_in_name(row.split):
                raise InputError(f"{place}: {row.split!r} is not a split. Write train, val or test, or nothing.")
            side = split or split_in_name(row.split) or own_split or images.split(i)
            found.has_splits |= bool(side)
            label = found.label(row.labels[0], place)
            sample = Sample(images.sources[i], label, side or "train", sys.intern(row.group))
            if (earlier := samples[i]) and (earlier.label, earlier.split) != (label, sample.split):
                raise InputError(
                    f"{place}: {row.file!r} is {label!r} ({sample.split}) here, and {earlier.label!r} "
                    f"({earlier.split}) above. An image has one label and one split: remove one of the rows."
                )
            samples[i], owners[i] = sample, source
        for label in table.classes:
            found.label(label, str(source))
        _report(found, images, source, lost, Counter(sample.label for sample in samples if sample))
        if not any(samples) and split in (None, "train"):
            raise InputError(f"{source} gives no image a single label. Each image needs a row with exactly one.")
        if table.guessed:
            found.warnings.append(f"{source} has no column called label, so {table.guessed!r} is taken for it.")
    no_row = f"It has no row in {' or '.join(dict.fromkeys(map(file_name, tables)))}."
    found.samples += filter(None, samples)
    unlabelled = (i for i in range(images.folder.count) if not samples[i])
    found.skipped.update((str(images.sources[i]), unusable.get(i, no_row)) for i in unlabelled)
    found.tables += tables


def table_split(table: File) -> str | None:
    """The split in a table's name, as in `train_labels.csv`, or else in its folder's."""
    return split_in_name(file_name(table)) or split_in_name(file_name(folder_of(table).rstrip("/")))


def _matched(table: LabelFile, images: ImageIndex) -> Iterator[Match]:
    source, own_split, near = table.source, table_split(table.source), folder_of(table.source)
    strays, taken, spelled_out = [], bytearray(len(images.sources)), set()
    for count, row in enumerate(table.rows()):
        if count >= MAX_FILES:
            raise InputError(f"{source} has more than {MAX_FILES:,} rows, which is the limit. Give a part of them.")
        if not (matches := images.named(row.file, split_in_name(row.split) or own_split, near)):
            strays.append(row)
            continue
        if len(matches) > 1:
            raise InputError(f"{source}, {row.place}: {_either(images, row, matches)} Write its folder and extension.")
        taken[matches[0]] = True
        if len(path_parts(row.file)) > 1:
            spelled_out.add(folder_of(images.sources[matches[0]]))
        yield row, matches
    # Rows that matched no path now get a looser match, by file name alone. They may not take an image that another row
    # has matched, nor one in a folder whose path the table spells out elsewhere.
    for row in strays:
        matches = images.uploaded_as(row.file, split_in_name(row.split))
        closed = () if _ELSEWHERE.match(row.file) else spelled_out
        yield row, [i for i in matches if not taken[i] and folder_of(images.sources[i]) not in closed]


def _report(found: Found, images: ImageIndex, source: File, lost: list[Match], sizes: Counter[str]) -> None:
    """List the rows that found no image, or several; and stop if a class has lost most of its rows."""
    missing = Counter(row.labels[0] for row, _ in lost if row.file and len(row.labels) == 1)
    for row, matches in lost:
        if not row.file:
            found.skipped[f"{source}, {row.place}"] = "No file."
            continue
        absent = f"No such image, though {row.place} of {file_name(source)} names it."
        found.skipped[images.folder.below(row.file)] = _either(images, row, matches) if matches else absent
        label = row.labels[0] if len(row.labels) == 1 else ""
        # A single unmatched row is more likely a total or a note than a class.
        if label and (not sizes or missing[label] > max(1, sizes[found.classes.get(label, label)])):
            if matches:
                raise InputError(f"{source}, {row.place}: {_either(images, row, matches)} Write its folder.")
            raise InputError(
                f"{source} names {missing[label]} images of class {label!r} that are not in {images.folder.path}, "
                f"which is most of them. The first is {row.file!r}, {row.place}. Add the images, or correct the names."
            )


def _either(images: ImageIndex, row: Row, matches: list[int]) -> str:
    return f"{row.file!r} could be {images.sources[matches[0]]} or {images.sources[matches[1]]}."
