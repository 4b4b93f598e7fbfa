"""YOLO: a text file for each picture, with a line for each object, and one file of class names."""

import re
from itertools import islice

import yaml

from edge_secl.core.names import some
from edge_secl.data.images.sources import File, file_bytes
from edge_secl.data.labels.boxes.files import Files, expecting, glance, read_text
from edge_secl.data.labels.boxes.outlines import Outline, Reading
from edge_secl.data.labels.tree import file_name, suffix
from edge_secl.errors import InputError

LINE = "a class id, and then the box's centre x, centre y, width and height as shares from 0 to 1"
PIXELS_FROM = 1.5
_BOX = re.compile(r"^\s*\S+([ \t,;]+-?[\d.]+(e-?\d+)?){4}", re.MULTILINE)
_LISTS = ("classes.txt", "labels.txt", "labelmap.txt")


def find(files: Files) -> list[File]:
    beside = list(files.beside_pictures("txt"))
    if not any(_BOX.search(glance(file)) for file in islice(filter(file_bytes, beside), 20)):
        return []
    folders = {tuple(files.folders(file)) for file in beside}
    in_labels = [x for x in files.ending("txt") if tuple(files.folders(x)) in folders and "labels" in files.folders(x)]
    return [file for file in dict.fromkeys([*beside, *in_labels]) if file_name(file).lower() not in _LISTS]


def read(files: Files, labels: list[File], reading: Reading) -> None:
    source, names, keypoints = _names(files)
    for name in names.values():
        reading.names.label(name, str(source))
    if not names:
        reading.names.warnings.append(
            "The classes are called by their numbers. To name them, add a classes.txt with one name a line."
        )
    for file in labels:
        if (picture := files.picture_for(file)) is None:
            reading.no_picture(file)
            continue
        outlines = []
        for number, line in enumerate(read_text(file).splitlines(), 1):
            if words := line.partition("#")[0].split():
                place = f"{file}, line {number}"
                class_id, xs, ys = _parsed(place, words[:5] if keypoints else words)
                if names and class_id not in names:
                    raise InputError(
                        f"{place}: there is no class {class_id}. {source} names {len(names)}, counted from "
                        f"{min(names)}: {some(names.values())}. Correct the line, or add the class there."
                    )
                outlines.append(Outline(place, names.get(class_id, str(class_id)), xs, ys))
        reading.add_shares(picture, file, outlines)


def _parsed(place: str, words: list[str]) -> tuple[int, list[float], list[float]]:
    """A line's class id and corners. A fifth number is a detector's confidence; six or more describe a polygon."""
    with expecting(place, LINE):
        class_id, *values = (float(word.rstrip(",").replace(",", ".")) for word in words)
        if len(values) < 4 or class_id < 0 or class_id != int(class_id):
            raise ValueError
    if max(values[:4] if len(values) < 6 else values) > PIXELS_FROM:
        raise InputError(f"{place}: these look like pixels. Divide them by the picture's size: YOLO takes {LINE}.")
    if len(values) >= 6:
        return int(class_id), values[0:-1:2], values[1::2]
    x, y, width, height = values[:4]
    if min(width, height) < 0:
        raise InputError(f"{place}: the box has a size below 0. YOLO takes {LINE}.")
    return int(class_id), [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]


def _names(files: Files) -> tuple[File | None, dict[int, str], bool]:
    """The file that names the classes, the names by id, and whether keypoints follow each box."""
    found = [(file, *_from_yaml(file)) for file in files.ending("yaml", "yml") if "names" in glance(file)]
    if not (found := [entry for entry in found if entry[1]]):
        lists = files.ending("txt", "names", "labels")
        lists = [x for x in lists if file_name(x).lower() in _LISTS or suffix(file_name(x)) != "txt"]
        found = [(x, dict(enumerate(filter(None, map(str.strip, read_text(x).splitlines())))), False) for x in lists]
    for other in found[1:]:
        if other[1] != found[0][1]:
            raise InputError(f"{found[0][0]} and {other[0]} name the classes differently. Keep the one that is right.")
    return found[0] if found else (None, {}, False)


def _from_yaml(file: File) -> tuple[dict[int, str], bool]:
    try:  # this loader makes only text, so classes called `no` and `007` keep their names
        settings = yaml.load(read_text(file), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file}, line {mark.line + 1}" if mark else file
        raise InputError(f"{place}: this is not YAML. Write the classes as names: [screw, nut].") from error
    with expecting(file, "the classes as names: [screw, nut]"):
        names = settings.get("names", [])
        pairs = enumerate(names) if isinstance(names, list) else names.items()
        return {int(class_id): name.strip() for class_id, name in pairs}, "kpt_shape" in settings
