"""Labelled images that a program gives, in place of a folder."""

import io
import os
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any
from zipfile import ZipFile

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import putchunk

from edge_secl.core.framing import framed
from edge_secl.data.images.deep import Encoding, encoding_of
from edge_secl.data.images.headers import is_deep
from edge_secl.data.images.pixels import IMAGE_TYPES, ImageLike, load_picture
from edge_secl.data.images.sources import Archive, Member, Source
from edge_secl.data.labels.listing import Listing
from edge_secl.data.labels.samples import Found, Sample
from edge_secl.errors import ImageError, InputError

__all__ = ["IMAGE_TYPES", "Pairs", "list_pairs"]
Pairs = Iterable[tuple[ImageLike, str | int]]
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


class _Given(Member):
    def __str__(self) -> str:
        return f"image {self.name}"


@contextmanager
def list_pairs(pairs: Pairs) -> Iterator[Listing]:
    """A listing of the pairs. Images that are not files are kept in a temporary zip, so that memory does not grow."""
    found = Found()
    with tempfile.TemporaryFile() as file:  # it has no name, so a crash leaves no picture behind
        archive = Archive(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        with ZipFile(file, "w") as packed:
            for number, pair in enumerate(pairs):
                image, label = _checked(pair, number)
                source = os.fspath(image) if isinstance(image, os.PathLike) else image
                if not isinstance(source, Source):
                    source = _Given(archive, str(number + 1), len(packed.filelist))
                    packed.writestr(str(number + 1), _encoded(image, number))
                found.samples.append(Sample(source, found.label(label, f"Image {number}"), "train"))
        file.flush()
        if not found.samples:
            raise InputError("There are no images to learn. Give pairs of an image and its label.")
        yield Listing("", "pairs of an image and a label", found.samples)


def _checked(pair: Any, number: int) -> tuple[Any, str]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], IMAGE_TYPES)):
        raise InputError(f"Item {number} is not a pair of an image and its label. Give, say, zip(images, labels).")
    if not isinstance(pair[1], str | Integral | np.bool_):
        raise InputError(f"The label of image {number} is a {type(pair[1]).__name__}. Give text or a whole number.")
    return pair[0], str(pair[1])


def _encoded(image: Any, number: int) -> bytes:
    """The image as a file without loss, so that it is learned exactly as `predict` will see it."""
    if not isinstance(image, np.ndarray | Image.Image):
        return bytes(image)
    if isinstance(image, Image.Image) and encoding_of(image) != (Encoding() if is_deep(image) else None):
        raise InputError(f"Image {number} has values that only its file explains. Give its path or its bytes.")
    try:
        load_picture(image, framed(1))
    except ImageError as error:
        raise ImageError(f"Image {number}: {error}") from error
    if isinstance(image, np.ndarray):
        return _as_png(image)
    content = io.BytesIO()
    image.save(content, "PNG" if image.mode in PNG_MODES else "TIFF", compress_level=0, exif=image.getexif())
    return content.getvalue()


def _as_png(array: np.ndarray) -> bytes:
    """The array as a PNG. It is written by hand because Pillow cannot write 16-bit colour."""
    height, width = array.shape[:2]
    rows = np.ascontiguousarray(array, array.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    header = struct.pack(">IIBB3x", width, height, 8 * array.itemsize, 2 if array.shape[2:] == (3,) else 0)
    content = io.BytesIO()
    content.write(b"\x89PNG\r\n\x1a\n")
    putchunk(content, b"IHDR", header)
    putchunk(content, b"IDAT", zlib.compress(np.pad(rows, ((0, 0), (1, 0))).tobytes(), 0))  # filter 0 begins each row
    putchunk(content, b"IEND")
    return content.getvalue()
