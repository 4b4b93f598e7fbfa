"""Small task folders for the tests of input."""

import io
import zipfile
from functools import cache

import numpy as np
from PIL import Image


def picture(seed, side=40):
    """Pictures of different seeds are nothing alike."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.BICUBIC)


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@cache
def photo(seed):
    return encoded(picture(seed))


def write(root, files):
    """`files` maps a path to a picture's seed, to bytes or to text; a path that ends in / is an empty folder."""
    for name, content in files.items():
        (root / name if name.endswith("/") else (root / name).parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            content = photo(content) if isinstance(content, int) else content
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def classes(prefix="", first=0, **sizes):
    names = [f"{prefix}{label}/{i}.png" for label, size in sizes.items() for i in range(size)]
    return {name: first + seed for seed, name in enumerate(names)}


def zipped(folder):
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for file in folder.rglob("*"):
            archive.write(file, file.relative_to(folder))
    return path
