"""Pictures of more than 8 bits: what their values mean, how they become 8, and whether a range fits them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from edge_secl.core.framing import Framing
from edge_secl.data.images.headers import is_deep, is_deep_colour, packing
from edge_secl.errors import ImageError, InputError

FULL_RANGE = (0, 65535)
NARROW = 1 / 8  # values that fill less of the range than this leave the model only about 30 grey levels
CLIPPED = 1 / 3  # a range that covers less of a picture's values than this was meant for another camera
_BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339  # TIFF's tags
Range = tuple[int, int]


class Encoding(NamedTuple):
    """What a file's header says about its values."""

    lowest: int = 0
    highest: int = 65535  # Pillow stretches a PGM's values so that this one fills 16 bits
    inverted: bool = False  # the lowest is white

    @property
    def step(self) -> float:
        """How far the file's own value rises when Pillow's rises by one."""
        return (self.highest - self.lowest) / 65535


class Seen(NamedTuple):
    """A picture's lowest and highest values, and the values that were taken as black and white.

    All four are in the file's own units.
    """

    low: int
    high: int
    black: int
    white: int


def encoding_of(image: Image.Image) -> Encoding | None:
    """How a picture of more than 8 bits is encoded; None for 8 bits. Call it before `image.load()`, which forgets."""
    if image.format == "PPM":
        tiles = getattr(image, "tile", None)
        if tiles and isinstance(tiles[0][3], tuple):
            image.info["maxval"] = tiles[0][3][-1]  # for the next view of the same image
        if image.info.get("maxval", 0) > 255:
            return Encoding(0, image.info["maxval"])
    if not is_deep(image):
        return Encoding() if is_deep_colour(packing(image)) else None
    tags = getattr(image, "tag_v2", {})
    lowest = -32768 if tags.get(_BITS) == (16,) and tags.get(_SAMPLE_FORMAT) == (2,) else 0
    return Encoding(lowest, lowest + 65535, inverted=tags.get(_PHOTOMETRIC) == 0)


def grey_levels(values: np.ndarray, encoding: Encoding, framing: Framing) -> tuple[np.ndarray, Seen]:
    """Scale a deep grey picture's values, as Pillow gives them, to uint8."""
    scale = _scale(encoding, framing)
    sample = values[:: 1 + len(values) // 256, :: 1 + values.shape[1] // 256]
    if values.dtype.itemsize > 2:
        if np.mean((sample < encoding.lowest) | (sample > 65535)) > 0.1:
            raise ImageError("The pixels have 32 bits, and no fixed range. Save the picture with 8 or 16 bits.")
        values = values.clip(encoding.lowest, encoding.lowest + 65535)
        values -= encoding.lowest
    low, high = (round(value * encoding.step) for value in _extent(sample, 1))
    return _levels(encoding, scale)[values], Seen(low, high, *scale)


def colour_levels(image: Image.Image, encoding: Encoding, framing: Framing) -> tuple[Image.Image, Seen]:
    """Apply the pixel range to a deep colour picture, of which Pillow has kept only the upper 8 bits."""
    scale, bands = _scale(encoding, framing), len(image.getbands())
    filled = np.flatnonzero(np.reshape(image.histogram(), (bands, 256)).sum(0))
    low, high = (round(value * encoding.step) for value in (256 * int(filled[0]), 256 * int(filled[-1]) + 255))
    if scale != (encoding.lowest, encoding.highest):
        image = image.point(_levels(encoding, scale)[::257].tolist() * bands)
    return image, Seen(low, high, *scale)


def _scale(encoding: Encoding, framing: Framing) -> Range:
    """Black and white in the file's own values: those of the options, or else all that the file can hold."""
    given = framing.pixel_min, framing.pixel_max
    return (encoding.lowest, encoding.highest) if given == FULL_RANGE else given


@lru_cache(4)
def _levels(encoding: Encoding, scale: Range) -> np.ndarray:
    values, (black, white) = np.rint(np.arange(65536) * encoding.step) + encoding.lowest, scale
    levels = np.rint(np.clip((values - black) * (255 / (white - black)), 0, 255)).astype(np.uint8)
    return 255 - levels if encoding.inverted else levels


def _extent(values: np.ndarray, percent: float) -> Range:
    """The lowest and highest values, leaving out a few far outliers such as dead pixels or blank frames."""
    low, high = np.percentile(values, [percent, 100 - percent])
    near = values[(values >= low - (high - low)) & (values <= high + (high - low))]
    return int(near.min()), int(near.max())


def require_range(pictures: Sequence[Seen] | np.ndarray, framing: Framing, lesson: bool = False) -> None:
    """Refuse pictures that the pixel range turns nearly flat, if another --pixel-min or --pixel-max would help."""
    if not len(pictures):
        return
    seen = np.array(pictures)
    (low, high), (black, white) = _extent(seen[:, :2], 5), np.median(seen[:, 2:], 0).astype(int)
    shown = min(high, white) - max(low, black)
    given = framing.pixel_min, framing.pixel_max
    if lesson and given != FULL_RANGE and shown >= CLIPPED * (high - low):
        return  # the range was chosen for all of the task's classes, and one of them may well fill little of it
    if shown < NARROW * (white - black):
        place = ((low + high) / 2 - black) / (white - black)
        outcome = "nearly black" if place < NARROW else "nearly white" if place > 1 - NARROW else "nearly flat"
    elif shown < CLIPPED * (high - low):
        outcome = "nearly white" if high - white > black - low else "nearly black"
    else:
        return
    options = zip(("--pixel-min", "--pixel-max"), _fitting_range(low, high), given, strict=True)
    if changes := " ".join(f"{option} {value}" for option, value, before in options if value != before):
        remedy = "A lesson cannot set that scale. Learn the whole task with" if lesson else "Learn them with"
        raise InputError(
            f"The 16-bit images come out {outcome}: their values run from {low} to {high}, on a scale from {black} "
            f"to {white}. {remedy} {changes}."
        )


def _fitting_range(low: int, high: int) -> Range:
    """A pixel range to suggest: a sensor's whole range if the values begin near 0, or else round numbers near them."""
    if 0 <= low < high / 3:
        return 0, min(65535, max(255, (1 << high.bit_length()) - 1))
    step = 10 ** int(math.log10(max(1, (high - low) / 2)))
    return max(-32768, min(65534, low // step * step)), min(65535, max(255, (high // step + 1) * step))
