"""COCO: one JSON file for many pictures, with boxes in pixels."""

from collections import defaultdict
from typing import Any

from edge_secl.core.framing import Size
from edge_secl.core.names import some
from edge_secl.data.images.sources import File
from edge_secl.data.labels.boxes.files import MAX_BYTES, Files, expecting, glance, lines_with, parse_json, read_text
from edge_secl.data.labels.boxes.outlines import Outline, Reading
from edge_secl.errors import InputError

FILE = "COCO's lists of images, annotations and categories"
ANNOTATION = "image_id, category_id, and bbox as [x, y, width, height] in pixels"
MOST_FILES = 200  # the most JSON files that are opened to look for COCO's format


def find(files: Files) -> list[File]:
    own = set(files.beside_pictures("json"))
    return among([file for file in files.ending("json") if file not in own][:MOST_FILES])


def among(candidates: list[File]) -> list[File]:
    """The candidates that are in COCO's format, provided that at least one of them has a box."""
    texts = ((file, glance(file, MAX_BYTES)) for file in candidates)
    found = {file: '"bbox"' in text or '"segmentation"' in text for file, text in texts if _is_coco(text)}
    return list(found) if any(found.values()) else []


def _is_coco(text: str) -> bool:
    return '"annotations"' in text and '"file_name"' in text and '"caption"' not in text


def read(files: Files, labels: list[File], reading: Reading) -> None:
    for file in labels:
        text = read_text(file)
        content = parse_json(file, text)
        with expecting(file, FILE):
            names = {str(category["id"]): str(category["name"]) for category in content["categories"]}
            images = {str(image["id"]): image for image in content["images"]}
            if len(images) < len(content["images"]):
                raise InputError(f"{file} gives two pictures the same id. Export it again.")
            used = {str(annotation.get("category_id")) for annotation in content["annotations"]}
            for key in filter(used.__contains__, names):
                reading.names.label(names[key], str(file))
            outlines = defaultdict(list)
            lines = lines_with("category_id", text)
            for number, annotation in enumerate(content["annotations"], 1):
                place = f"{file}, line {next(lines)}, annotation {number}"
                with expecting(place, ANNOTATION):
                    if (image_id := str(annotation["image_id"])) not in images:
                        raise InputError(f"{place}: the file lists no image {image_id}. Export it again.")
                    if annotation.get("iscrowd") and not _is_mask_of_one(annotation):
                        reading.left_out.append(place)
                    else:
                        outlines[image_id].append(_outline(place, annotation, names))
            for image_id, image in images.items():
                if (picture := files.picture_for(file, image["file_name"])) is None:
                    reading.no_picture(f"{file}: {image['file_name']}")
                else:
                    size = Size(*(int(float(image.get(side) or 0)) for side in Size._fields))
                    reading.add_pixels(picture, file, outlines[image_id], size)


def _is_mask_of_one(annotation: dict[str, Any]) -> bool:
    """Whether a "crowd" is really one object. CVAT, which is known by its `attributes`, calls every mask a crowd."""
    return "attributes" in annotation


def _outline(place: str, annotation: dict[str, Any], names: dict[str, str]) -> Outline:
    if (key := str(annotation["category_id"])) not in names:
        raise InputError(
            f"{place}: there is no class {key}. The categories are {some(names.values())}. Correct the id, or add the "
            "class."
        )
    if annotation.get("bbox") or not annotation.get("segmentation"):
        x, y, width, height = map(float, annotation["bbox"])
        if min(width, height) < 0:
            raise InputError(f"{place}: the box has a size below 0. COCO takes {ANNOTATION}.")
        return Outline(place, names[key], [x, x + width], [y, y + height])
    corners = [float(value) for polygon in annotation["segmentation"] for value in polygon]
    if len(corners) < 6:
        raise ValueError
    return Outline(place, names[key], corners[0::2], corners[1::2])
