"""From an image to the model's pixels: the one routine for learning and for serving."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from edge_secl.errors import ImageError, ImageTooLargeError

ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray
MAX_PIXELS = 1_000_000_000


def load_pixels(
    image: ImageLike, size: int, pixel_max: int = 65535, *, memory: int | None = None, max_pixels: int = MAX_PIXELS
) -> np.ndarray:
    """The whole picture as uint8 [size, size, 3], RGB. `memory` bounds the bytes that decoding may take."""
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise ImageError(f"An array must be uint8 [height, width, 3], RGB; this is {image.dtype} {image.shape}.")
        return _resized(Image.fromarray(image), size)
    try:
        if isinstance(image, Image.Image):
            return _resized(image, size)
        with Image.open(io.BytesIO(image) if isinstance(image, bytes) else Path(image)) as opened:
            if opened.width * opened.height > max_pixels or (memory and _cost(opened, size) > memory):
                raise ImageTooLargeError(f"{opened.width} × {opened.height} pixels is too large. Scale it down.")
            _cost(opened, size)
            return _resized(opened, size)
    except (OSError, ValueError, SyntaxError) as error:
        raise ImageError(f"Not a readable image ({error}). Copy it again, or save it as JPEG or PNG.") from error


def decode_cost(source: Path, size: int) -> int:
    """The bytes that `load_pixels` will take, from the header alone; 0 for a file that has none."""
    try:
        with Image.open(source) as opened:
            return _cost(opened, size)
    except (OSError, ValueError, SyntaxError):
        return 0


def _cost(opened: Image.Image, size: int) -> int:
    opened.draft("RGB", (4 * size, 4 * size))
    return 12 * opened.width * opened.height


def _resized(image: Image.Image, size: int) -> np.ndarray:
    upright = ImageOps.exif_transpose(image)
    return np.asarray(upright.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))
