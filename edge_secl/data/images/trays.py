"""Trays of flat shapes with their boxes, for tests and checks."""

import math
import random
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

from edge_secl.core.framing import Box, Size

SIZE = Size(256, 192)
PLACES = (4, 3)  # across and down; a part lies anywhere in one
PARTS = {"screw": (200, 205, 215), "nut": (215, 170, 60), "washer": (190, 105, 75), "chip": (70, 190, 110)}


def render_tray(labels: Sequence[str], rng: random.Random) -> tuple[Image.Image, list[tuple[str, Box]]]:
    """A tray with one part for each of `labels`, which are keys of `PARTS`."""
    tray = tuple(value + rng.randint(-10, 10) for value in (45, 55, 80))
    image = Image.new("RGB", SIZE, tray)
    pen, cell, boxes = ImageDraw.Draw(image), SIZE.width // PLACES[0], []
    for label, place in zip(labels, rng.sample(range(math.prod(PLACES)), len(labels)), strict=True):
        radius = rng.randint(14, 21)
        x, y = (cell * index + rng.randint(radius, cell - radius - 1) for index in divmod(place, PLACES[0])[::-1])
        colour, turn = tuple(value + rng.randint(-20, 20) for value in PARTS[label]), rng.uniform(0, 360)
        pen.regular_polygon((x, y, radius), {"nut": 6, "chip": 5}.get(label, 40), turn, colour)
        if label == "screw":
            for angle in (math.radians(turn), math.radians(turn + 90)):
                across, down = 0.6 * radius * math.cos(angle), 0.6 * radius * math.sin(angle)
                pen.line((x - across, y - down, x + across, y + down), (40, 40, 45), 3)
        elif label != "chip":
            pen.regular_polygon((x, y, radius * (0.4 if label == "nut" else 0.6)), 40, 0, tray)
        boxes.append((label, Box(x - radius, y - radius, 2 * radius, 2 * radius)))
    grain = Image.frombytes("L", SIZE, rng.randbytes(math.prod(SIZE))).convert("RGB")
    return Image.blend(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 0.9))), grain, 0.08), boxes


def write_trays(
    folder: Path, train: int, test: int = 0, seed: int = 0, labels: Sequence[str] = ("screw", "nut")
) -> Path:
    """Write that many trays in YOLO's layout: `folder`/{train,test}/{images,labels}/, and the names in data.yaml."""
    rng = random.Random(f"trays{seed}")
    for split, count in (("train", train), ("test", test)):
        for number in range(count):
            image, boxes = render_tray([*labels, *rng.choices(labels, k=rng.randint(1, 5))], rng)
            for name in ("images", "labels"):
                (folder / split / name).mkdir(parents=True, exist_ok=True)
            image.save(folder / split / "images" / f"{number:03}.jpg", quality=90)
            lines = (f"{labels.index(label)} {_in_shares(box)}\n" for label, box in boxes)
            (folder / split / "labels" / f"{number:03}.txt").write_text("".join(lines))
    (folder / "data.yaml").write_text(f"names: [{', '.join(labels)}]\n")
    return folder


def _in_shares(box: Box) -> str:
    pixels = box.x + box.width / 2, box.y + box.height / 2, box.width, box.height
    return " ".join(f"{value / side:.5f}" for value, side in zip(pixels, [*SIZE, *SIZE], strict=True))
