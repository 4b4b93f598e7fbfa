"""Trays of nuts and washers, with a box around each."""

from collections.abc import Sequence
from pathlib import Path

from numpy.random import Generator
from PIL import Image

from edge_secl.samples.belt import lay, surface
from edge_secl.samples.parts import fastener

CLASSES = ("nut", "washer")
COLUMNS, ROWS, CELL = 4, 3, 80  # each part lies somewhere in a cell of its own, which is that many pixels wide
PLASTIC = (44, 58, 96)


def tray(names: Sequence[str], random: Generator) -> tuple[Image.Image, str]:
    """A tray with these parts, and their boxes as the text of a YOLO label file."""
    picture, lines = surface(COLUMNS * CELL, ROWS * CELL, random, PLASTIC), []
    for name, cell in zip(names, random.permutation(COLUMNS * ROWS), strict=False):
        radius = int(random.integers(22, 28))
        x, y = (int(CELL * at + random.integers(radius + 2, CELL - radius - 1)) for at in divmod(cell, COLUMNS)[::-1])
        lay(picture, fastener(name, radius, random), x, y)
        box = x / picture.width, y / picture.height, 2 * radius / picture.width, 2 * radius / picture.height
        lines.append(f"{CLASSES.index(name)} {' '.join(f'{share:.5f}' for share in box)}\n")
    return picture, "".join(lines)


def write_trays(folder: Path, train: int, test: int, random: Generator) -> Path:
    """Write that many trays in YOLO's layout."""
    for split, count in (("train", train), ("test", test)):
        for name in ("images", "labels"):
            (folder / split / name).mkdir(parents=True)
        for number in range(count):
            picture, boxes = tray([*CLASSES, *random.choice(CLASSES, random.integers(3, 8))], random)
            picture.save(folder / split / "images" / f"{number:03}.jpg", quality=92)
            (folder / split / "labels" / f"{number:03}.txt").write_text(boxes)
    (folder / "data.yaml").write_text(f"names: [{', '.join(CLASSES)}]\n")
    return folder
