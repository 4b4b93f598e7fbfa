"""Where a file's bytes are: on disk, inside a zip that is never unpacked, or in a frame of a video."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from PIL import Image

from edge_secl.core.framing import Box, Size

_SMALL_FILE_BYTES = 1 << 16


class Archive:
    """A zip that threads share. A pickled copy opens the file anew."""

    def __init__(self, path: str) -> None:
        self.path, self._absolute = path, Path(path).absolute()

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (str(self._absolute),)

    @cached_property
    def zip(self) -> ZipFile:
        return ZipFile(self._absolute)


@dataclass(frozen=True, slots=True)
class Member:
    archive: Archive
    name: str  # as the user wrote it, which `zipfile` may spell otherwise
    index: int

    def __str__(self) -> str:
        return f"{self.archive.path}/{self.name}"


@dataclass(frozen=True, slots=True)
class Clip:
    source: str | Member
    size: Size = Size(0, 0)  # noqa: RUF009 (a tuple)
    last: int = 0  # the last frame that is used
    fault: str | None = None  # why it cannot be read

    @property
    def decode_bytes(self) -> int:
        """The memory that decoding takes: PyAV, the reference frames and copies of one. Measured for 10-bit H.265."""
        return 0 if self.fault else 20 * 2**20 + 48 * self.size.width * self.size.height


@dataclass(frozen=True, slots=True)
class Unconverted:
    """A decoded frame that is made RGB only where it is looked at."""

    size: Size
    around: Callable[[Box], tuple[Image.Image, Box]]  # a part of the frame that holds that box, and where it lies


@dataclass(frozen=True, slots=True)
class Still:
    """A frame of a video."""

    clip: Clip
    number: int
    stretch: int  # which section of the clip it is from; a section is never divided between splits

    def __str__(self) -> str:
        return str(self.clip.source) if self.clip.fault else f"{self.clip.source}#frame={self.number}"


File = str | Member  # a `Path` would take three times the memory of a string
Source = File | Still


def open_file(source: File | os.PathLike[str]) -> IO[bytes]:
    """Open a file to read. A small one is read whole, which saves a system call at each step through its header."""
    if isinstance(source, Member):
        file, size = source.archive.zip.open(source.archive.zip.infolist()[source.index]), file_bytes(source)
    else:
        file = io.FileIO(source)
        size = os.fstat(file.fileno()).st_size
    if size > _SMALL_FILE_BYTES:
        return io.BufferedReader(file)  # type: ignore[type-var]
    with file:
        return io.BytesIO(file.read(_SMALL_FILE_BYTES))


def file_bytes(source: File) -> int:
    """The file's size, or 0 if it has gone; opening it will then report that."""
    if isinstance(source, Member):
        return source.archive.zip.infolist()[source.index].file_size
    try:
        return os.path.getsize(source)  # noqa: PTH202
    except OSError:
        return 0
