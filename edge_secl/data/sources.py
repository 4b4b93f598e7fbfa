"""Where a file's bytes are: on disk, or inside a zip that is never unpacked."""

import io
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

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


Source = str | Member  # a `Path` would take three times the memory of a string


def open_source(source: Source | os.PathLike[str]) -> IO[bytes]:
    """A small file is read in one go: parsing its header in place would take a system call at every step."""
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
    if isinstance(source, Member):
        return source.archive.zip.infolist()[source.index].file_size
    try:
        return os.path.getsize(source)  # noqa: PTH202
    except OSError:
        return 0
