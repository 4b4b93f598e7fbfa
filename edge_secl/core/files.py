"""Files that are whole or absent, whenever the power goes."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial"


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A failed write or flush names no file, and whoever reports it must know whose it was."""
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
            file.write(chunk)
            digest.update(chunk)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def publish(path: Path) -> None:
    partial_path(path).replace(path)


def flush_folder(folder: Path) -> None:
    """A rename is durable only once its folder is."""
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
