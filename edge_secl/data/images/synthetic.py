"""Flat shapes that stand for machine parts. They are quick to draw and to learn, so tests and checks use them."""

import math
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

SIDE = 160
TASKS = {
    "fasteners": ("bolt", "nut", "washer"),
    "gears": ("six-teeth", "twelve-teeth", "twenty-teeth"),
    "plates": ("cracked", "drilled", "good"),
    "lamps": ("amber", "green", "red"),
}
_BELTS = {"fasteners": (40, 70, 50), "gears": (50, 55, 95), "plates": (85, 60, 45), "lamps": (25, 25, 25)}
_LAMPS = {"amber": (245, 170, 30), "green": (50, 210, 80), "red": (230, 45, 45), "blue": (50, 90, 240)}
_TEETH = {"six-teeth": 6, "twelve-teeth": 12, "twenty-teeth": 20}


def render(task: str, label: str, rng: random.Random) -> Image.Image:
    belt = tuple(value + rng.randint(-15, 15) for value in _BELTS[task])
    metal = (shade := rng.randint(150, 220), shade, shade + 10)
    image = Image.new("RGB", (SIDE, SIDE), belt)
    draw = ImageDraw.Draw(image)
    x, y, radius = SIDE / 2 + rng.uniform(-16, 16), SIDE / 2 + rng.uniform(-16, 16), rng.uniform(38, 54)
    turn = rng.uniform(0, math.tau)

    def point(share: float, angle: float) -> tuple[float, float]:
        return x + share * radius * math.cos(turn + angle), y + share * radius * math.sin(turn + angle)

    def polygon(shares: list[float], fill: tuple[int, ...]) -> None:
        draw.polygon([point(share, math.tau * i / len(shares)) for i, share in enumerate(shares)], fill)

    if label == "bolt":
        draw.line([point(1, 0), point(-1, 0)], metal, round(radius / 3))
        draw.line([point(1, -0.4), point(1, 0.4)], metal, round(radius / 3))
    elif task == "fasteners":
        polygon([1] * (6 if label == "nut" else 40), metal)
        polygon([0.45] * 40, belt)
    elif task == "gears":
        polygon([1, 1, 0.72, 0.72] * _TEETH[label], metal)
        polygon([0.2] * 20, belt)
    elif task == "lamps":
        polygon([1] * 40, metal)
        polygon([0.8] * 40, _LAMPS[label])
    else:
        polygon([1.3] * 4, metal)
        if label == "cracked":
            draw.line([point(share / 4, rng.uniform(-0.4, 0.4)) for share in range(-3, 4)], (20, 20, 20), 2)
        for corner in range(4 if label == "drilled" else 0):
            left, top = point(0.7, corner * math.tau / 4)
            draw.ellipse((left - 5, top - 5, left + 5, top + 5), belt)
    grain = Image.frombytes("L", image.size, rng.randbytes(SIDE * SIDE)).convert("RGB")
    return Image.blend(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.0))), grain, 0.08)


def write_task(folder: Path, task: str, train: int, test: int = 0, seed: int = 0) -> Path:
    """Write `folder`/{train,test}/<class>/<n>.jpg, with that many images a class."""
    rng = random.Random(f"{task}{seed}")
    for split, count in (("train", train), ("test", test)):
        for label in TASKS[task] if count else ():
            (folder / split / label).mkdir(parents=True)
            for i in range(count):
                render(task, label, rng).save(folder / split / label / f"{i:03}.jpg", quality=90)
    return folder
