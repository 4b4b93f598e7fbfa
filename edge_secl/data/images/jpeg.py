"""Detects JPEG files that Pillow decodes without complaint, but which are cut short or are really a video."""

import io
import re
import struct
from typing import IO

import numpy as np
from PIL import Image, JpegImagePlugin

from edge_secl.data.images.headers import VIDEO_HELP
from edge_secl.errors import ImageError

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # any that ends compressed data
_CHUNK = 1 << 17


def check_jpeg(image: Image.Image, full: tuple[int, int], file: IO[bytes]) -> None:
    """`image` has been decoded from `file`, and `full` is its size in the header."""
    # A camera may add a preview or a second exposure to a photograph, and says so in its tags.
    most = 1 if image.info.keys().isdisjoint(("exif", "xmp")) else 2
    if "mp" not in image.info and _has_more_frames(image, full, file, most):
        raise ImageError(f"This is a video (Motion JPEG), not one picture. {VIDEO_HELP}")
    # The decoder fills missing data with mid-grey, so the slow test is needed only if the last pixel is mid-grey.
    last = np.array(image.getpixel((image.width - 1, image.height - 1)))
    if (abs(last - 128) <= 1).all() and _ends_early(file):
        raise ImageError("The JPEG ends before its picture does: part of the frame was lost. Take or copy it again.")


def _has_more_frames(image: Image.Image, full: tuple[int, int], file: IO[bytes], most: int) -> bool:
    """Whether the file has more than `most` frame headers of this size. Compressed data never imitates one."""
    bands = len(image.getbands())
    marker = 0xFFC2 if image.info.get("progressive") else 0xFFC0
    header, count, rest = struct.pack(">HHBHHB", marker, 8 + 3 * bands, 8, full[1], full[0], bands), 0, b""
    file.seek(0)
    while count <= most and (chunk := file.read(_CHUNK)):
        count += (rest + chunk).count(header)
        rest = chunk[1 - len(header) :]
    return count > most


def _ends_early(file: IO[bytes]) -> bool:
    """Whether the compressed data is cut short. If it is, adding bytes to its end changes the decoded picture."""
    file.seek(0)
    JpegImagePlugin.JpegImageFile(file)  # reads up to the compressed data, past any thumbnail's end marker
    start = file.tell()
    file.seek(0)
    data = file.read()
    end = found.start() if (found := _MARKER.search(data, start)) else len(data)
    data = data[:end].rstrip(b"\xff")  # padding, as erased flash memory has
    return _eighth(data) != _eighth(data + bytes(range(1, 255)))


def _eighth(data: bytes) -> bytes:
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(data + b"\xff\xd9"))
    image.draft(None, (1, 1))
    return image.tobytes()
