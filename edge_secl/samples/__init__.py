"""Sample pictures and belt clips to try the product on. They are drawn here, and are the same every time."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from edge_secl.errors import InputError
from edge_secl.samples.belt import photograph, photograph_flange, write_belt
from edge_secl.samples.parts import FLAWS, fastener
from edge_secl.samples.trays import tray, write_trays

FASTENERS = ("bolt", "nut", "washer")
GOOD_FLANGES = 40
BELT = ("good", "good", "scratched", "good", "good", "rusty", "good", "good", "good", "chipped", "good", "good")
FULL_TRAY = ("nut",) * 4 + ("washer",) * 2

CONTENTS = {
    "fasteners/": "Bolts, nuts and washers, to learn to sort",
    "wing-nuts/": "A fourth sort, to teach afterwards",
    "flanges/": "Good flanges to learn from, and cracked, scratched, chipped and rusty ones to test on",
    "trays/": "Trays with a box around each nut and washer, to learn to count",
    "new/": "Single pictures to ask about",
    "good-belt.mp4": f"{GOOD_FLANGES} good flanges on a moving belt",
    "belt.mp4": f"{len(BELT)} flanges on that belt, of which {len(BELT) - BELT.count('good')} are flawed",
    "dim-belt.mp4": "30 good flanges on that belt, after the lamp has faded by a quarter",
}


def write_samples(folder: str | os.PathLike[str], pictures: int = 30) -> Path:
    """Write `CONTENTS` into a new or empty folder, with that many `pictures` of each fastener to learn from."""
    folder = Path(folder)
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} is in use, and the samples never replace a file. Give a new or empty folder.")
        _write_flanges(folder / "flanges", np.random.default_rng(1))
        _write_fasteners(folder, pictures, np.random.default_rng(2))
        write_trays(folder / "trays", 8, 4, np.random.default_rng(3))
        _write_single_pictures(folder / "new", np.random.default_rng(4))
        write_belt(folder / "good-belt.mp4", ["good"] * GOOD_FLANGES, seed=5)
        write_belt(folder / "belt.mp4", BELT, seed=6)
        write_belt(folder / "dim-belt.mp4", ["good"] * 30, seed=7, light=0.75)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Give a folder that you can write to.") from error
    return folder


def _write_flanges(folder: Path, random: Generator) -> None:
    counts = {"train/good": GOOD_FLANGES, "test/good": 12} | {f"test/{flaw}": 4 for flaw in FLAWS}
    for place, count in counts.items():
        _save_all(folder / place, (photograph_flange(Path(place).name, random) for _ in range(count)))


def _write_fasteners(folder: Path, pictures: int, random: Generator) -> None:
    for split, count in (("train", pictures), ("test", 10)):
        for name in FASTENERS:
            _save_all(folder / "fasteners" / split / name, (_photograph_fastener(name, random) for _ in range(count)))
    _save_all(folder / "wing-nuts", (_photograph_fastener("wing-nut", random) for _ in range(6)))


def _write_single_pictures(folder: Path, random: Generator) -> None:
    pictures = {name: _photograph_fastener(name, random) for name in (*FASTENERS, "wing-nut")}
    pictures |= {f"{condition}-flange": photograph_flange(condition, random) for condition in ("good", *FLAWS)}
    pictures |= {"full-tray": tray(FULL_TRAY, random)[0], "short-tray": tray(FULL_TRAY[1:], random)[0]}
    folder.mkdir()
    for name, picture in pictures.items():
        picture.save(folder / f"{name}.jpg", quality=92)


def _photograph_fastener(name: str, random: Generator) -> Image.Image:
    radius = random.integers(38, 50) if name in ("nut", "washer") else random.integers(54, 66)
    return photograph(fastener(name, int(radius), random), 160, 12, random)


def _save_all(folder: Path, pictures: Iterable[Image.Image]) -> None:
    folder.mkdir(parents=True)
    for number, picture in enumerate(pictures):
        picture.save(folder / f"{number:03}.jpg", quality=92)
