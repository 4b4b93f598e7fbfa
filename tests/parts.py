"""Drawn parts for defect tasks: a plate under a fixed camera, which may have a red stain."""

import numpy as np
from PIL import Image, ImageDraw

SIZE = (128, 128)


def plate(seed, stain=None, size=SIZE, colour=(190, 190, 200)):
    """`stain` is the left, top, right and bottom of a flaw."""
    random = np.random.default_rng(seed)
    picture, shift = Image.new("RGB", size, (40, 70, 50)), random.integers(-2, 3)
    pen, (top, bottom) = ImageDraw.Draw(picture), random.integers(10, 15, 2)
    pen.rectangle((12 + shift, top, size[0] - 12 + shift, size[1] - bottom), colour)
    if stain:
        pen.rectangle(stain, (230, 20, 20))
    noisy = np.asarray(picture) + random.normal(0, 4, (size[1], size[0], 3)) + random.normal(0, 3)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def write_plates(folder, seeds, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        plate(seed, **options).save(folder / f"{seed:03}.png")
    return folder


def write_mvtec(folder, good=40):
    """train/good, test/{good,left,right}, and masks. The two kinds of flaw have files of the same names."""
    write_plates(folder / "train" / "good", range(good))
    write_plates(folder / "test" / "good", range(100, 110))
    for kind, stain in {"left": (22, 30, 42, 50), "right": (84, 76, 104, 96)}.items():
        write_plates(folder / "test" / kind, range(200, 204), stain=stain)
        (folder / "ground_truth" / kind).mkdir(parents=True)
        ImageDraw.Draw(mask := Image.new("L", SIZE)).rectangle(stain, 255)
        for seed in range(200, 204):
            mask.save(folder / "ground_truth" / kind / f"{seed}_mask.png")
    return folder
