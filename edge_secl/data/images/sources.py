"""Where a file's bytes are: on disk, inside a zip that is never unpacked, or in a frame of a video."""

import io
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from edge_secl.core.framing import Size

if TYPE_CHECKING:
    from zipfile import ZipFile

_SMALL_FILE_BYTES = 1 << 16


class Archive:
    """A zip that threads share. A pickled copy opens the file anew."""

    def __init__(self, path: str) -> None:
        self.path, self._absolute = path, Path(path).absolute()
        self._zip: ZipFile | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (str(self._absolute),)

    @property
    def zip(self) -> "ZipFile":
        from zipfile import ZipFile

        with self._lock:
            self._zip = self._zip or ZipFile(self._absolute)
            return self._zip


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
        """PyAV itself, the frames that a decoder refers to, and the copies of one; as measured for 10-bit H.265."""
        return 0 if self.fault else 20 * 2**20 + 48 * self.size.width * self.size.height


@dataclass(frozen=True, slots=True)
class Still:
    """A frame of a video."""

    clip: Clip
    number: int
    stretch: int  # the frames of one stay on one side of a split

    def __str__(self) -> str:
        return str(self.clip.source) if self.clip.fault else f"{self.clip.source}#frame={self.number}"


Source = str | Member | Still  # a `Path` would take three times the memory of a string


def open_source(source: Source | os.PathLike[str]) -> IO[bytes]:
    """A small file is read in one go: parsing its header in place would take a system call at every step."""
    if isinstance(source, Still):
        from edge_secl.data.images.stills import still_file

        return still_file(source)
    if isinstance(source, Member):
        archive = source.archive.zip
        entry = archive.infolist()[source.index]
        file = archive.open(entry)
        if entry.file_size > _SMALL_FILE_BYTES:
            return io.BufferedReader(file)  # type: ignore[type-var]
    else:
        file = io.FileIO(source)
        if os.fstat(file.fileno()).st_size > _SMALL_FILE_BYTES:
            return io.BufferedReader(file)
    with file:
        return io.BytesIO(file.read(_SMALL_FILE_BYTES))


def file_bytes(source: Source) -> int:
    """0 for a file that has gone: opening it will say so."""
    if isinstance(source, Still):
        return 3 * source.clip.size.width * source.clip.size.height
    if isinstance(source, Member):
        return source.archive.zip.infolist()[source.index].file_size
    try:
        return os.path.getsize(source)  # noqa: PTH202
    except OSError:
        return 0
