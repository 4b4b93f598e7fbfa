"""A folder of pictures with boxes, in any of the forms."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from edge_secl.core.names import normal_name, some
from edge_secl.data.images.sources import File
from edge_secl.data.labels.boxes import coco, labelme, voc, yolo
from edge_secl.data.labels.boxes.files import Files, read_text, split_called
from edge_secl.data.labels.boxes.marks import PICTURE, marks_of
from edge_secl.data.labels.boxes.outlines import Reading
from edge_secl.data.labels.columns import LABEL_FILES
from edge_secl.data.labels.listing import Listing, list_tree, spelling_doubts, table_at, task_tree
from edge_secl.data.labels.samples import SPLITS, Sample
from edge_secl.data.labels.split_names import split_in_name
from edge_secl.data.labels.tree import file_name, stem, suffix
from edge_secl.errors import InputError

FORMS = {"YOLO": yolo, "COCO": coco, "Pascal VOC": voc, "LabelMe": labelme}  # each has `find` and `read`
BOXES_HELP = "Draw boxes in a labelling tool, and export them with the pictures as YOLO, COCO, Pascal VOC or LabelMe."
UNLABELLED = "It has no labels. If it shows no object, give it an empty label file."
_PLAIN_FOLDER = re.compile(r"(jpeg|png)?(images?|imgs?)|data|default", re.IGNORECASE)

Location = str | os.PathLike[str]


def list_boxes(task_dir: Location, labels: Location | None = None) -> Listing:
    """`labels` is the COCO file to read, whatever else the folder holds."""
    root, skipped = task_tree(task_dir)
    files = Files(root)
    if not (forms := _forms(files, labels)):
        raise InputError(f"{root.path} has no boxes beside its {root.count} pictures. {BOXES_HELP}")
    return _listing(files, forms, skipped)


def list_any(task_dir: Location, labels: Location | None = None, *, videos: bool = False) -> Listing:
    """List a folder as boxes if it has any, unless its pictures are also sorted into classes."""
    root, skipped = task_tree(task_dir)
    files = Files(root)
    forms = {} if labels is not None and suffix(str(labels)) != "json" else _forms(files, labels)
    if forms and (labels is not None or not _has_classes(files)):
        return _listing(files, forms, skipped)
    listing = list_tree(root, skipped, labels, videos=videos)
    unused = [f"The boxes in {name}'s form are not used. To find objects, pass --kind objects." for name in forms]
    return replace(listing, warnings=[*listing.warnings, *unused[:1]])


def box_counts(listing: Listing) -> dict[str, dict[str, int]]:
    """The number of boxes for each class and split."""
    counts = Counter((mark.label, sample.split) for sample in listing.samples for mark in marks_of(sample))
    return {name: {split: counts[name, split] for split in SPLITS} for name in listing.objects}


def _forms(files: Files, labels: Location | None) -> dict[str, list[File]]:
    if labels is not None:
        found = coco.among([table_at(Path(labels), files.root)])
        return {"COCO": found} if found else {}
    return {name: found for name, form in FORMS.items() if (found := form.find(files))}


def _has_classes(files: Files) -> bool:
    """Whether a table of classes is there, or the pictures lie in several folders that could be classes."""
    if any(file_name(file).lower() in LABEL_FILES for file in files.ending("csv", "tsv", "jsonl")):
        return True
    if any(folder.name.lower() == "labels" and (folder.others or folder.folders) for folder in files.root.walk()):
        return False
    paths = {tuple(files.folders(picture)) for picture in files.pictures}
    named = {tuple(x for x in path if not (split_called(x) or _PLAIN_FOLDER.fullmatch(x))) for path in paths}
    return len(named - {()}) > 1


def _listing(files: Files, forms: dict[str, list[File]], skipped: dict[str, str]) -> Listing:
    readings = {name: Reading() for name in forms}
    for name, labels in forms.items():
        FORMS[name].read(files, labels, readings[name])
    form = max(readings, key=lambda name: len(readings[name].marks))
    reading = readings[form]
    if not any(reading.marks.values()):
        faults = [f" {file}: {why}" for file, why in reading.names.skipped.items()]
        raise InputError(f"{files.root.path} has no picture with a box in {form}'s form.{''.join(faults[:1])}")

    splits = _splits(files, reading)
    samples = [Sample(x, PICTURE, splits[x], truth=reading.marks[x]) for x in files.pictures if x in reading.marks]
    unlabelled = {str(picture): UNLABELLED for picture in files.pictures if picture not in reading.marks}
    learned = [sample for sample in samples if sample.split == "train"] or samples
    boxed = {mark.label for sample in learned for mark in marks_of(sample)}
    named = list(dict.fromkeys(reading.names.classes.values()))

    warnings = [*reading.names.warnings, *spelling_doubts(named)]
    warnings += [f"The boxes are read in {form}'s form; those in {x}'s are not used." for x in forms if x != form]
    if empty := [name for name in named if name not in boxed]:
        warnings.append(f"These classes have no box to learn from: {some(empty, 20)}.")
    if places := reading.left_out:
        warnings.append(
            f"{len(places)} shapes are left out, as points, lines, crowds or boxes of no size. The first: {places[0]}."
        )
    return Listing(
        normal_name(files.root.name),
        f"boxes in {form}'s form",
        samples,
        skipped | unlabelled | reading.names.skipped,
        warnings,
        has_splits=set(splits.values()) != {"train"},
        objects=tuple(name for name in named if name in boxed),
    )


def _splits(files: Files, reading: Reading) -> dict[File, str]:
    """Each picture's split: from a list such as val.txt, or else its folder, or else its label file's name."""
    listed: dict[File | None, str] = {}
    for file in files.ending("txt"):
        if (split := split_called(file_name(file)[:-4])) and file not in reading.files.values():
            names = filter(None, map(str.strip, read_text(file).splitlines()))
            listed.update((files.picture_for(file, name), split) for name in names)
    splits = {}
    for picture, file in reading.files.items():
        for_many = not file_name(file).lower().startswith(stem(file_name(picture)).lower() + ".")
        by_file = split_in_name(file_name(file)) if for_many else None
        splits[picture] = listed.get(picture) or files.split(picture) or files.split(file) or by_file or "train"
    return splits if len(set(splits.values())) > 1 else dict.fromkeys(splits, "train")
