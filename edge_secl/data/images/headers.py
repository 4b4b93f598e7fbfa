"""Open an image without decoding it, and tell from its header what decoding will take."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from math import ceil
from typing import IO

from PIL import Image, ImageFile

from edge_secl.core.framing import Box, Framing
from edge_secl.errors import ImageError

# Not all that Pillow reads: some of its other formats start outside programs.
COMMON_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM")
RARE_FORMATS = ("WEBP", "TIFF", "HEIF", "AVIF")
SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "mpo", "png", "bmp", "gif", "ppm", "pgm", "pbm", "pnm"}
    | {"webp", "tif", "tiff", "heic", "heif", "hif", "avif"}
)
VIDEO_HELP = "For a video, use `edge-secl watch`."
OVERSAMPLING = 4  # a JPEG is decoded at reduced scale only while its sides stay this many times the input's
DECODER_BYTES = 1 << 20
# Bytes a pixel that a library holds beside Pillow's copy of the picture.
_LIBRARY_BYTES = {"WEBP": 16, "HEIF": 10, "AVIF": 12}

# A broken EXIF block on a good photo is nothing that the user must act on.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


def open_image(file: IO[bytes], framing: Framing) -> tuple[ImageFile.ImageFile, tuple[int, int]]:
    """The image, set to decode at the least scale that `framing` allows, and its full width and height.

    This asks Pillow's plugins in turn, as `Image.open` does. That function refuses a panorama unless its limit on
    pixels is lifted for the whole process, which is not ours to do.
    """
    start = file.read(16)
    if not start:
        raise ImageError("The file is empty. Copy it again.")
    if not (name := format_of(start)):
        remedy = "Save it as JPEG or PNG."
        if "HEIF" not in _rare_formats():
            remedy = "For HEIC photos run `pip install pillow-heif`; save other pictures as JPEG or PNG."
        raise ImageError(f"Not an image in a format that can be read. {remedy} {VIDEO_HELP}")
    file.seek(0)
    image = Image.OPEN[name][0](file, "")
    full = image.size
    if name == "JPEG":
        least = ceil(OVERSAMPLING * max(framing.size) / _share_seen(framing, min(full)))
        if min(full) >= 2 * least:
            image.draft(None, (least, least))
    return image, full


def format_of(data: bytes) -> str | None:
    """Pillow's name for the format that a file's first bytes announce."""
    Image.preinit()
    return _announced(data, COMMON_FORMATS) or _announced(data, _rare_formats())


def _announced(data: bytes, names: Sequence[str]) -> str | None:
    return next((name for name in names if (accepts := Image.OPEN[name][1]) and accepts(data[:16]) is True), None)


def _share_seen(framing: Framing, shorter_side: int) -> float:
    """A lower bound on the region's sides, as a share of the picture's shorter side."""
    if framing.region is None:
        return 1.0
    side = min(framing.region.width, framing.region.height)
    return min(1.0, side / shorter_side) if isinstance(framing.region, Box) else side


@cache
def _rare_formats() -> list[str]:
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return [name for name in RARE_FORMATS if name in Image.OPEN]


def is_deep(image: Image.Image) -> bool:
    """Whether the picture is grey with more than 8 bits."""
    return image.mode.startswith("I")


def packing(image: Image.Image) -> str:
    """How the file holds a pixel, in Pillow's words. Loading forgets it."""
    tiles = getattr(image, "tile", None)
    return str(tiles[0][3]) if tiles else ""


def is_deep_colour(packed: str) -> bool:
    return any(bits in packed for bits in (";16B", ";16L", ";16N")) and "I;16" not in packed


def turns_first(image: Image.Image, size: int) -> bool:
    """Whether to turn the picture upright before resizing it.

    That gives the same pixels whatever the EXIF orientation, but costs a copy, so a large picture is resized first.
    """
    return image.width * image.height <= (2 * OVERSAMPLING * size) ** 2


def decoding_bytes(image: Image.Image, full: tuple[int, int], framing: Framing) -> int:
    """An upper bound on the memory that `pixels.load_pixels` takes for an image that `open_image` gave."""
    size = max(framing.size)
    stored = 2 if image.mode.startswith("I;16") else 1 if image.mode in ("1", "L", "P") else 4
    if is_deep(image):
        copies = 2 * stored + 3
    elif image.has_transparency_data:
        copies = 4 if image.mode == "RGBA" else 8
    else:
        copies = 0 if image.mode in ("L", "RGB") else 4
    if is_deep_colour(packing(image)):
        copies += 4
    if image.format == "PPM" and packing(image).startswith("("):  # Python scales the values, and holds them twice
        copies += 9
    if framing.region:
        copies += stored
    library = _LIBRARY_BYTES.get(image.format or "", 0)
    if image.format == "TIFF":  # one strip may hold the whole picture, packed and unpacked; and Pillow turns a TIFF
        tags = image.tag_v2  # type: ignore[attr-defined]
        bits = max(tags.get(258, (8,))) * len(image.getbands())
        compressed = image.info.get("compression") != "raw"
        library = (3 * bits // 8 + 1 if compressed else 0) + (stored if tags.get(274, 1) != 1 else 0)
    total = (stored + copies + library + (4 if turns_first(image, size) else 0)) * image.width * image.height
    if image.format in ("JPEG", "MPO") and image.info.get("progressive"):  # it holds every coefficient, at any scale
        blocks = [across * down for _, across, down, _ in image.layer]  # type: ignore[attr-defined]
        total += 2 * full[0] * full[1] * sum(blocks) // max(blocks)
    # The resize holds a half-done picture and its weights; a decoder, some rows.
    return total + (4 * size + 64) * sum(image.size) + 16 * size * size + DECODER_BYTES
