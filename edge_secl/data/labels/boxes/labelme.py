"""LabelMe: a JSON file for each picture, with shapes in pixels."""

import math
from itertools import islice

from edge_secl.core.framing import Size
from edge_secl.data.images.sources import File
from edge_secl.data.labels.boxes.files import Files, expecting, glance, lines_with, parse_json, read_text
from edge_secl.data.labels.boxes.outlines import Outline, Reading

SHAPE = "a label, and points as [[x, y], ...] in pixels"
_NO_AREA = ("point", "points", "line", "linestrip")
_NO_OBJECT = ("__ignore__", "_background_")


def find(files: Files) -> list[File]:
    every = files.ending("json")
    if not any('"shapes"' in text and '"points"' in text for text in map(glance, islice(every, 200))):
        return []
    own = set(files.beside_pictures("json"))
    return [file for file in every if file in own or '"shapes"' in glance(file)]


def read(files: Files, labels: list[File], reading: Reading) -> None:
    for file in labels:
        text = read_text(file)
        content, lines = parse_json(file, text), lines_with("points", text)
        with expecting(file, "LabelMe's list of shapes"):
            if (picture := files.picture_for(file) or files.picture_for(file, content.get("imagePath"))) is None:
                reading.no_picture(file)
                continue
            outlines: list[Outline] = []
            parts: dict[tuple[str, object], int] = {}
            for shape in content["shapes"]:
                with expecting(place := f"{file}, line {next(lines)}", SHAPE):
                    label, points = str(shape["label"]), [(float(x), float(y)) for x, y in shape["points"]]
                    if shape.get("shape_type") in _NO_AREA or label in _NO_OBJECT or len(points) < 2:
                        reading.left_out.append(place)
                        continue
                    if shape.get("shape_type") == "circle":
                        (x, y), radius = points[0], math.dist(*points)
                        points = [(x - radius, y), (x + radius, y), (x, y - radius), (x, y + radius)]
                    xs, ys = map(list, zip(*points, strict=True))
                    group = shape.get("group_id") if shape.get("shape_type") == "polygon" else None
                    # The polygons of one group are pieces of one object, which something hides in part.
                    if group is not None and (first := parts.setdefault((label, group), len(outlines))) < len(outlines):
                        outlines[first] = Outline(place, label, [*outlines[first].xs, *xs], [*outlines[first].ys, *ys])
                    else:
                        outlines.append(Outline(place, label, xs, ys))
            size = Size(*(int(float(content.get(key) or 0)) for key in ("imageWidth", "imageHeight")))
        reading.add_pixels(picture, file, outlines, size)
