"""Writes files so that a power cut leaves each whole or absent, and never overwrites a file of the user's."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edge_secl.core import guard
from edge_secl.errors import InputError

PARTIAL = ".edge-secl.partial"  # a plain .partial may be someone's download
DRAWN = "Drawn by edge-secl"
_MARKS = (  # one of these is near the start of each file that we write for the user
    b"\x12\x09edge-secl",  # ONNX's producer_name
    b'name: "edge_secl',  # Triton's configuration
    b"<title>edge-secl report",
    b'<meta name="generator" content="edge-secl">',
    DRAWN.encode(),
)


class Handle(int):
    """An open file's descriptor. In a job for a child process, it stands for the same file there."""


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def opening(path: Path, size: int = 1024) -> bytes:
    """A file's first bytes. Empty if the path is no file, or cannot be read."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(size)
    return b""


def is_vacant(path: Path) -> bool:
    """Whether the path holds nothing, or only an empty file."""
    try:
        found = path.lstat()
    except (FileNotFoundError, NotADirectoryError, PermissionError):  # a write there will say why it fails
        return True
    return stat.S_ISREG(found.st_mode) and not found.st_size


def is_replaceable(path: Path) -> bool:
    start = opening(path)
    return any(mark in start for mark in _MARKS) or is_vacant(path)


def require_replaceable(path: Path, option: str) -> None:
    if not is_replaceable(path):
        raise InputError(f"{path} exists, and edge-secl did not write it. Move it away, or give another {option}.")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds `path` to an OSError that names no file, as that of a failed write or flush does not."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def partial_path(path: Path) -> Path:
    return path.with_name(path.name + PARTIAL)


def stage(path: Path, chunks: Iterable[bytes]) -> str:
    """Write and flush what `publish` will put at `path`. Returns its SHA-256."""
    digest = hashlib.sha256()
    with naming(path), partial_path(path).open("wb") as file:
        for chunk in chunks:
            guard.check()
            file.write(chunk)
            digest.update(chunk)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def publish(path: Path) -> None:
    partial_path(path).replace(path)


def flush_folder(folder: Path) -> None:
    """Flush a folder to disk. Until then, a power cut can undo a rename in it."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    try:
        stage(path, chunks)
        publish(path)
    finally:
        partial_path(path).unlink(missing_ok=True)
