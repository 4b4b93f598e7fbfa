"""From an image to the model's pixels: the one routine for learning and for serving."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageFile

from edge_secl.core.framing import Box, Framing, Size, framed
from edge_secl.data.images.deep import Encoding, Seen, colour_levels, encoding_of, grey_levels
from edge_secl.data.images.headers import decoding_bytes, is_deep, open_image, packing, turns_first
from edge_secl.data.images.jpeg import check_jpeg
from edge_secl.data.images.sources import File, Member, Source, Still, Unconverted, open_file
from edge_secl.errors import ImageError, ImageTooLargeError

ImageLike = os.PathLike[str] | Source | bytes | Image.Image | np.ndarray | Unconverted
IMAGE_TYPES = (str, os.PathLike, Member, Still, Unconverted, bytes, bytearray, memoryview, Image.Image, np.ndarray)
MAX_PIXELS = 1_000_000_000
BACKGROUND = (255, 255, 255)  # shows through transparent pixels
_ORIENTATION = 0x0112
_TAGS = {"exif", "xmp", "Raw profile type exif", "XML:com.adobe.xmp"}  # where Pillow looks for it
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class DecodingMemoryError(ImageTooLargeError):
    """An image that could be decoded in `needed` bytes."""

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


class Picture(NamedTuple):
    image: Image.Image  # the region, upright and RGB; shrunk to the model's size, but not enlarged
    deep: Seen | None  # its values, if it had more than 8 bits
    size: Size  # of the whole picture, upright


class _Loaded(NamedTuple):
    """A decoded picture, as it was stored."""

    image: Image.Image
    orientation: int
    whole: Size  # upright, before any reduced-scale decoding
    encoding: Encoding | None


def load_pixels(
    image: ImageLike, framing: Framing | int, *, memory: int | None = None, max_pixels: int = MAX_PIXELS
) -> np.ndarray:
    """The picture or its region as uint8 [height, width, 3], RGB. `memory` bounds the bytes that decoding may take."""
    framing = framed(framing)
    return model_pixels(load_picture(image, framing, memory=memory, max_pixels=max_pixels).image, framing.size)


def model_pixels(picture: Image.Image, size: Size) -> np.ndarray:
    """Resize a picture from `load_picture` to the model's input."""
    return np.asarray(picture if picture.size == size else picture.resize(size, Image.Resampling.BILINEAR))


def load_picture(
    image: ImageLike, framing: Framing, *, memory: int | None = None, max_pixels: int = MAX_PIXELS
) -> Picture:
    """Decode an image, turn it upright and cut out the region. `model_pixels` then gives the model's input."""
    return load_pictures(image, [framing], memory=memory, max_pixels=max_pixels)[0]


def load_pictures(
    image: ImageLike, framings: Sequence[Framing], *, memory: int | None = None, max_pixels: int = MAX_PIXELS
) -> list[Picture]:
    """What `load_picture` gives for each of `framings`, from one decoding."""
    if not isinstance(image, IMAGE_TYPES):
        raise ImageError(f"An image is a path, bytes, a PIL image or an array; this is a {type(image).__name__}.")
    if not framings:
        return []
    with _naming_faults():
        if isinstance(image, Still):
            from edge_secl.data.images.stills import still_picture  # PyAV takes memory that photos should not pay for

            return load_pictures(still_picture(image), framings)
        if isinstance(image, Unconverted):
            return _from_frame(image, framings)
        if isinstance(image, np.ndarray):
            loaded = _from_array(image)
        elif isinstance(image, Image.Image):
            loaded = _loaded(image, image.size, encoding_of(image))
        else:
            with io.BytesIO(image) if isinstance(image, bytes | bytearray | memoryview) else open_file(image) as file:
                return _from_file(file, framings, memory, max_pixels)
        return [_picture(loaded, framing) for framing in framings]


def _from_array(array: np.ndarray) -> _Loaded:
    """Read an array as if the same values came from a PNG."""
    is_picture = array.ndim in (2, 3) and array.shape[2:] in ((), (1,), (3,)) and array.size
    if not is_picture or array.dtype.kind != "u" or array.itemsize > 2:
        raise ImageError(
            "An array must be uint8 or uint16, and grey [height, width] or RGB [height, width, 3]; this is "
            f"{array.dtype} {array.shape}."
        )
    encoding = Encoding() if array.itemsize == 2 else None
    if array.shape[2:] != (3,):
        array = array.reshape(array.shape[:2])
    elif encoding:
        array = (array >> 8).astype(np.uint8)
    image = Image.fromarray(array)
    return _loaded(image, image.size, encoding)


def _from_file(file: IO[bytes], framings: Sequence[Framing], memory: int | None, max_pixels: int) -> list[Picture]:
    """A JPEG is decoded once for each scale that the framings need, so that none changes another's pixels."""
    scales: dict[tuple[int, int], tuple[ImageFile.ImageFile, list[Framing]]] = {}
    for framing in framings:
        file.seek(0)
        opened, full = open_image(file, framing)
        _check_size(opened, full, framing, memory, max_pixels)
        scales.setdefault(opened.size, (opened, []))[1].append(framing)
    pictures: dict[Framing, Picture] = {}
    while scales:
        opened, alike = scales.popitem()[1]
        loaded = _loaded(opened, full, encoding_of(opened))
        pictures |= {framing: _picture(loaded, framing) for framing in alike}
        if opened.format == "JPEG":
            check_jpeg(opened, full, file)
    return [pictures[framing] for framing in framings]


def _from_frame(frame: Unconverted, framings: Sequence[Framing]) -> list[Picture]:
    """Only the rectangle that holds all the regions is made RGB."""
    boxes = [framing.box(frame.size) for framing in framings]
    left, top = min(box.x for box in boxes), min(box.y for box in boxes)
    right, bottom = max(box.x + box.width for box in boxes), max(box.y + box.height for box in boxes)
    part, place = frame.around(Box(left, top, right - left, bottom - top))
    moved = (Box(box.x - place.x, box.y - place.y, box.width, box.height) for box in boxes)
    within = [replace(x, region=x.region and box) for x, box in zip(framings, moved, strict=True)]
    return [picture._replace(size=frame.size) for picture in load_pictures(part, within)]


def picture_size(source: Source | bytes) -> Size:
    """The size of the upright picture, read from its header alone."""
    if isinstance(source, Still):
        return load_picture(source, framed(1)).size if source.clip.fault else source.clip.size
    return size_and_orientation(source)[0]


def size_and_orientation(source: File | bytes) -> tuple[Size, int]:
    """The upright size, and EXIF's number for the turn that makes the picture upright."""
    with _naming_faults(), io.BytesIO(source) if isinstance(source, bytes) else open_file(source) as file:
        opened, full = open_image(file, framed(1))
        if opened.format == "TIFF":  # only newer releases of Pillow turn its size before it is loaded
            full = opened.tag_v2[256], opened.tag_v2[257]  # type: ignore[attr-defined]
        orientation = _orientation(opened)
        return _upright(full, orientation), orientation


@contextmanager
def _naming_faults() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except (MemoryError, Image.DecompressionBombError) as error:
        raise ImageTooLargeError("The picture is too large to decode. Scale it down, or save it as JPEG.") from error
    except Exception as error:  # on damaged bytes Pillow's plugins and zipfile raise nearly every kind
        if isinstance(error, OSError) and error.filename:
            raise ImageError(f"Cannot open the file: {error.strerror}. Check its path and permissions.") from error
        raise ImageError(f"Not a readable image ({error}). Copy it again, or save it as JPEG or PNG.") from error


def decode_cost(source: Source | os.PathLike[str], framing: Framing | int) -> int:
    """The bytes that `load_pixels` will take, from the header alone; 0 for a file that it will refuse at once."""
    if isinstance(source, Still):
        return source.clip.decode_bytes
    try:
        with open_file(source) as file:
            framing = framed(framing)
            opened, full = open_image(file, framing)
            _check_size(opened, full, framing, None, MAX_PIXELS)
            return decoding_bytes(opened, full, framing)
    except Exception:  # `load_pixels` names the fault
        return 0


def _check_size(
    image: Image.Image, full: tuple[int, int], framing: Framing, memory: int | None, max_pixels: int
) -> None:
    if full[0] * full[1] > max_pixels:
        raise ImageTooLargeError(
            f"{full[0]} × {full[1]} pixels is too large: the limit is {max_pixels:,} pixels. Scale it down."
        )
    if memory is not None and (needed := decoding_bytes(image, full, framing)) > memory:
        raise DecodingMemoryError(
            f"{full[0]} × {full[1]} pixels is too large for the memory: decoding takes {needed / 2**20:.0f} MiB, and "
            f"{memory / 2**20:.0f} MiB are allowed. Scale it down, or allow more memory.",
            needed,
        )


def _loaded(image: Image.Image, full: tuple[int, int], encoding: Encoding | None) -> _Loaded:
    """`full` is the size before any reduced-scale decoding."""
    if not image.width or not image.height:
        raise ImageError("The picture has no pixels. Check the crop that made it.")
    packed, reduced = packing(image), image.size != full
    image.load()
    key = image.info.get("transparency")
    if key is not None and image.mode in ("L", "RGB"):  # Pillow brings the pixels to 8 bits, but not this colour
        if packed == "RGB;16B":
            image.info["transparency"] = tuple(value >> 8 for value in key)
        elif packed in ("L;2", "L;4") and key < (levels := 1 << int(packed[-1])):
            image.info["transparency"] = key * 255 // (levels - 1)
    orientation = _orientation(image)
    return _Loaded(image, orientation, _upright(full if reduced else image.size, orientation), encoding)


def _picture(loaded: _Loaded, framing: Framing) -> Picture:
    (image, orientation, whole, encoding), size = loaded, framing.size
    if framing.region:
        image = image.crop(_as_stored(framing.box(whole), whole, orientation, image.size))
    picture, deep = _eight_bits(image, encoding, framing)
    turn = _TURNS.get(orientation)
    if turn is not None and turns_first(picture, max(size)):
        picture, turn, orientation = picture.transpose(turn), None, 1
    if picture.width * picture.height > size.width * size.height:
        picture = picture.resize(_upright(size, orientation), Image.Resampling.BILINEAR)
    if turn is not None:
        picture = picture.transpose(turn)
    return Picture(picture if picture.mode == "RGB" else picture.convert("RGB"), deep, whole)


def _upright(size: tuple[int, int], orientation: int) -> Size:
    return Size(*size[::-1]) if orientation >= 5 else Size(*size)


def _as_stored(box: Box, whole: Size, orientation: int, decoded: tuple[int, int]) -> tuple[int, int, int, int]:
    """The corners of `box` in the picture as it was decoded: before its turn, and perhaps at a reduced scale."""
    x = whole.width - box.x - box.width if orientation in (2, 3, 6, 7) else box.x
    y = whole.height - box.y - box.height if orientation in (3, 4, 7, 8) else box.y
    spans = [(x, box.width, whole.width), (y, box.height, whole.height)]
    (left, right), (top, bottom) = (
        (round(start * side / full), round((start + length) * side / full))
        for (start, length, full), side in zip(spans[::-1] if orientation >= 5 else spans, decoded, strict=True)
    )
    return left, top, right, bottom


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation. `ImageOps.exif_transpose` is avoided: it always copies, and fails on some cameras' tags."""
    if image.format in ("JPEG", "PNG") and _TAGS.isdisjoint(image.info):
        return 1
    try:
        tag = image.getexif().get(_ORIENTATION, 1)
        return int(tag) if tag in _TURNS else 1
    except Exception:  # broken EXIF does not spoil the photo
        return 1


def _eight_bits(image: Image.Image, encoding: Encoding | None, framing: Framing) -> tuple[Image.Image, Seen | None]:
    """The picture as opaque 8-bit RGB. A grey one stays grey, which is cheaper to resize and gives the same values."""
    key = image.info.get("transparency")
    if image.mode == "F":
        raise ImageError("Floating-point pixels have no fixed range. Save the picture with 8 or 16 bits.")
    if encoding and is_deep(image):
        values = np.asarray(image)
        grey, seen = grey_levels(values, encoding, framing)
        if key is not None:
            grey[values == key] = BACKGROUND[0]
        return Image.fromarray(grey), seen
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, BACKGROUND)
        image.paste(layer, mask=layer)
    elif image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return colour_levels(image, encoding, framing) if encoding else (image, None)
