"""Pascal VOC: an XML file for each picture, with the corners of its boxes in pixels."""

import re
from itertools import islice
from xml.etree import ElementTree

from edge_secl.core.framing import Size
from edge_secl.data.images.sources import File
from edge_secl.data.labels.boxes.files import Files, expecting, glance, read_text
from edge_secl.data.labels.boxes.outlines import Outline, Reading
from edge_secl.errors import InputError

OBJECT = "a name, and a bndbox with xmin, ymin, xmax and ymax in pixels"
_ROOT = re.compile(r"<annotation[\s>]")


def find(files: Files) -> list[File]:
    every = files.ending("xml")
    if not any("<bndbox" in glance(file) for file in islice(every, 200)):
        return []
    return [file for file in every if _ROOT.search(glance(file))]


def read(files: Files, labels: list[File], reading: Reading) -> None:
    for file in labels:
        root, lines = _parsed(file)
        # The name inside is often that of the picture before it was renamed.
        picture = files.picture_for(file) or files.picture_for(file, root.findtext("filename", "").strip())
        if picture is None:
            reading.no_picture(file)
            continue
        outlines = []
        for element in root.findall("object"):
            with expecting(place := f"{file}, line {lines[element]}", OBJECT):
                xs, ys = ([_number(element, f"bndbox/{axis}{end}") for end in ("min", "max")] for axis in "xy")
                outlines.append(Outline(place, element.findtext("name", ""), xs, ys))
        with expecting(file, "the picture's width and height in pixels"):
            size = Size(*(int(float(root.findtext(f"size/{side}") or 0)) for side in Size._fields))
        reading.add_pixels(picture, file, outlines, size)


def _number(element: ElementTree.Element, path: str) -> float:
    return float(element.findtext(path, "").replace(",", "."))


def _parsed(file: File) -> tuple[ElementTree.Element, dict[ElementTree.Element, int]]:
    """The root, and the line on which each element starts."""
    text = read_text(file)
    if "<!ENTITY" in text:
        raise InputError(f"{file} declares XML entities, which no labelling tool does. Export it again.")
    parser: ElementTree.XMLPullParser = ElementTree.XMLPullParser(["start"])
    lines: dict[ElementTree.Element, int] = {}
    try:
        for number, line in enumerate(text.splitlines(keepends=True), 1):
            parser.feed(line)
            lines.update((event[-1], number) for event in parser.read_events())  # type: ignore[misc]
        parser.close()
        lines.update((event[-1], number) for event in parser.read_events())  # type: ignore[misc]
    except ElementTree.ParseError as error:
        raise InputError(f"{file}, line {error.position[0]}: this is not XML. Export it again.") from error
    return next(iter(lines)), lines
