"""From an image to the model's pixels: the one routine for learning and for serving."""

import io
import os
from functools import lru_cache

import numpy as np
from PIL import Image

from edge_secl.data.headers import decoding_bytes, is_deep, is_deep_colour, open_image, packing, turns_first
from edge_secl.data.sources import Member, Source, open_source
from edge_secl.errors import ImageError, ImageTooLargeError

ImageLike = str | os.PathLike[str] | Member | bytes | Image.Image | np.ndarray
MAX_PIXELS = 1_000_000_000
BACKGROUND = (255, 255, 255)  # shows through transparent pixels
_ORIENTATION = 0x0112
_TAGS = {"exif", "xmp", "Raw profile type exif", "XML:com.adobe.xmp"}  # where Pillow looks for it
_BYTES = (bytes, bytearray, memoryview)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def load_pixels(
    image: ImageLike, size: int, pixel_max: int = 65535, *, memory: int | None = None, max_pixels: int = MAX_PIXELS
) -> np.ndarray:
    """The whole picture as uint8 [size, size, 3], RGB. `memory` bounds the bytes that decoding may take."""
    return model_pixels(load_picture(image, size, pixel_max, memory=memory, max_pixels=max_pixels)[0], size)


def model_pixels(picture: Image.Image, size: int) -> np.ndarray:
    """The second half of `load_pixels`."""
    return np.asarray(picture if picture.size == (size, size) else _resized(picture, size))


def load_picture(
    image: ImageLike, size: int, pixel_max: int, *, memory: int | None = None, max_pixels: int = MAX_PIXELS
) -> tuple[Image.Image, bool]:
    """The first half of `load_pixels`: upright RGB, shrunk to `size` but not enlarged; and whether it was 16-bit."""
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise ImageError(f"An array must be uint8 [height, width, 3], RGB; this is {image.dtype} {image.shape}.")
        image = Image.fromarray(image)
    elif not isinstance(image, (str, Member, *_BYTES, Image.Image, os.PathLike)):
        raise ImageError(f"An image is a path, bytes, a PIL image or an array; this is a {type(image).__name__}.")
    try:
        if isinstance(image, Image.Image):
            return _picture(image, size, pixel_max)
        with io.BytesIO(image) if isinstance(image, _BYTES) else open_source(image) as file:
            opened, full = open_image(file, size)
            _check_size(opened, full, size, memory, max_pixels)
            return _picture(opened, size, pixel_max)
    except ImageError:
        raise
    except (MemoryError, Image.DecompressionBombError) as error:
        raise ImageTooLargeError("The picture is too large to decode. Scale it down, or save it as JPEG.") from error
    except Exception as error:  # on damaged bytes Pillow's plugins and zipfile raise nearly every kind
        if isinstance(error, OSError) and error.filename:
            raise ImageError(f"Cannot open the file: {error.strerror}. Check its path and permissions.") from error
        raise ImageError(f"Not a readable image ({error}). Copy it again, or save it as JPEG or PNG.") from error


def decode_cost(source: Source | os.PathLike[str], size: int) -> int:
    """The bytes that `load_pixels` will take, from the header alone; 0 for a file that it will refuse at once."""
    try:
        with open_source(source) as file:
            opened, full = open_image(file, size)
            _check_size(opened, full, size, None, MAX_PIXELS)
            return decoding_bytes(opened, full, size)
    except Exception:  # `load_pixels` names the fault
        return 0


def _check_size(image: Image.Image, full: tuple[int, int], size: int, memory: int | None, max_pixels: int) -> None:
    if full[0] * full[1] > max_pixels:
        raise ImageTooLargeError(
            f"{full[0]} × {full[1]} pixels is too large: the limit is {max_pixels:,} pixels. Scale it down."
        )
    if memory is not None and (needed := decoding_bytes(image, full, size)) > memory:
        raise ImageTooLargeError(
            f"{full[0]} × {full[1]} pixels is too large for the memory: decoding takes {needed / 2**20:.0f} MiB, and "
            f"{memory / 2**20:.0f} MiB are allowed. Scale it down, or allow more memory."
        )


def _picture(image: Image.Image, size: int, pixel_max: int) -> tuple[Image.Image, bool]:
    if not image.width or not image.height:
        raise ImageError("The picture has no pixels. Check the crop that made it.")
    packed = packing(image)
    image.load()
    turn, picture = _turn(image), _eight_bits(image, packed, pixel_max)
    if turn is not None and turns_first(picture, size):
        picture, turn = picture.transpose(turn), None
    if picture.width * picture.height > size * size:
        picture = _resized(picture, size)
    if turn is not None:
        picture = picture.transpose(turn)
    return picture if picture.mode == "RGB" else picture.convert("RGB"), is_deep(image) or is_deep_colour(packed)


def _resized(picture: Image.Image, size: int) -> Image.Image:
    return picture.resize((size, size), Image.Resampling.BILINEAR)


def _turn(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` copies every picture, and fails where it cannot write a camera's tags back."""
    if image.format in ("JPEG", "PNG") and _TAGS.isdisjoint(image.info):
        return None
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION, 1))
    except Exception:  # broken EXIF does not spoil the photo
        return None


def _eight_bits(image: Image.Image, packed: str, pixel_max: int) -> Image.Image:
    """Opaque RGB, or grey, which resizes to the same values for less."""
    key = image.info.get("transparency")
    if image.mode == "F":
        raise ImageError("Floating-point pixels have no fixed range. Save the picture with 8 or 16 bits.")
    if is_deep(image):
        values = np.asarray(image)
        grey = _levels(pixel_max)[values.clip(0, 65535) if image.mode == "I" else values]
        if key is not None:
            grey[values == key] = BACKGROUND[0]
        return Image.fromarray(grey)
    if key is not None and image.mode in ("L", "RGB"):  # Pillow brings the pixels to 8 bits, but not this colour
        if packed == "RGB;16B":
            image.info["transparency"] = tuple(value >> 8 for value in key)
        elif packed in ("L;2", "L;4") and key < (levels := 1 << int(packed[-1])):
            image.info["transparency"] = key * 255 // (levels - 1)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, BACKGROUND)
        image.paste(layer, mask=layer)
    elif image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if pixel_max < 65535 and is_deep_colour(packed):  # of 16-bit colour, Pillow keeps the upper 8 bits
        image = image.point(_levels(pixel_max)[::257].tolist() * len(image.getbands()))
    return image


@lru_cache(2)
def _levels(pixel_max: int) -> np.ndarray:
    return np.rint(np.minimum(np.arange(65536) * (255 / pixel_max), 255)).astype(np.uint8)
