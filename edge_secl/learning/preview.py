"""`--preview`: a few of a task's pictures with their boxes, or with the region and above the pixels that it sees."""

from dataclasses import replace
from math import ceil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from edge_secl.core.files import require_replaceable
from edge_secl.core.framing import Framing, Size
from edge_secl.data.images.drawings import write_drawing
from edge_secl.data.images.outlined import Outlined, colour_of, outlined
from edge_secl.data.images.pixels import load_picture, load_pixels
from edge_secl.data.labels.boxes.marks import marks_of
from edge_secl.data.labels.listing import Listing
from edge_secl.data.splits.scan import Dataset
from edge_secl.errors import InputError

SHOWN, CELL, GAP = 6, 256, 8
BOXED_SIDE = 800  # of a picture with boxes, which may be small
PAPER, OUTLINE = (238, 238, 238), (255, 0, 200)


def check_target(path: Path, task_dir: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"--preview writes a picture, so {path} will not do. Give a name that ends in .png or .jpg.")
    if path.resolve().is_relative_to(task_dir.resolve()):
        raise InputError(f"{path} is in the task's folder, where it would be learned. Give --preview another place.")
    require_replaceable(path, "--preview")


def write_preview(path: Path, listing: Listing, dataset: Dataset, framing: Framing) -> None:
    sheet = _with_boxes(listing, dataset, framing) if listing.objects else _as_seen(listing, dataset, framing)
    write_drawing(path, sheet, "--preview")


def _with_boxes(listing: Listing, dataset: Dataset, framing: Framing) -> Image.Image:
    """A spread of the pictures, with their labels as they were read."""
    rows = dataset.train[:: max(1, len(dataset.train) // SHOWN)][:SHOWN]
    colours = {name: colour_of(class_id) for class_id, name in enumerate(listing.objects)}
    drawings = []
    for row in rows:
        sample, size = listing.samples[row], Size(*dataset.sizes[row].tolist())
        boxes = [Outlined(framing.box(size), OUTLINE)] if framing.region else []
        for label, *shares in marks_of(sample):
            boxes.append(Outlined(np.multiply(shares, [*size, *size]).tolist(), colours.get(label, OUTLINE), label))
        drawings.append(outlined(sample.source, framing, BOXED_SIDE, boxes))
    across, (width, height) = min(len(rows), 2), np.max([x.size for x in drawings], 0) + GAP
    sheet = Image.new("RGB", (GAP + across * width, GAP + ceil(len(rows) / across) * height), PAPER)
    for place, drawn in enumerate(drawings):
        sheet.paste(drawn, (GAP + place % across * width, GAP + place // across * height))
    return sheet


def _as_seen(listing: Listing, dataset: Dataset, framing: Framing) -> Image.Image:
    by_class = [dataset.train[dataset.labels[dataset.train] == label] for label in range(len(dataset.classes))]
    rows = [members[turn] for turn in range(SHOWN) for members in by_class[:SHOWN] if turn < len(members)][:SHOWN]
    sheet = Image.new("RGB", (GAP + len(rows) * (CELL + GAP), GAP + 2 * (CELL + GAP)), PAPER)
    for column, row in enumerate(rows):
        source = listing.samples[row].source
        whole = load_picture(source, replace(framing, size=Size(CELL, CELL), region=None))
        scale = CELL / max(whole.size)
        above = whole.image.resize(_scaled(whole.size, scale))
        if framing.region:
            x, y, width, height = (scale * value for value in framing.box(whole.size))
            ImageDraw.Draw(above).rectangle((x, y, x + width, y + height), outline=OUTLINE, width=2)
        below = Image.fromarray(load_pixels(source, framing))
        below = below.resize(_scaled(framing.size, CELL / max(framing.size)), Image.Resampling.NEAREST)
        left = GAP + column * (CELL + GAP)
        sheet.paste(above, (left + (CELL - above.width) // 2, GAP + CELL - above.height))
        sheet.paste(below, (left + (CELL - below.width) // 2, CELL + 2 * GAP))
    return sheet


def _scaled(size: Size, scale: float) -> tuple[int, int]:
    return max(1, round(size.width * scale)), max(1, round(size.height * scale))
