"""Decides which files in a store's folder are ours to replace or remove. A file's name alone does not tell."""

import logging
import os
import re
from collections.abc import Collection
from itertools import count
from pathlib import Path

from edge_secl.core import files

CHECKPOINT = "checkpoint.safetensors"
DROPPED = ".edge-secl.dropped"  # the suffix of an empty note that says: the next commit removes this ONNX file
_TENSOR = re.compile(r"[0-9a-f]{64}\.safetensors")
_HEADER_BYTES = 1 << 18
log = logging.getLogger(__name__)


def lock_path(folder: Path) -> Path:
    """The file to lock. Taking a lock empties the file, so a user's own file named `lock` is avoided."""
    path = folder / "lock"
    return path if files.is_vacant(path) else folder / "edge-secl.lock"


def checkpoint_path(folder: Path) -> Path:
    usual, other = folder / CHECKPOINT, folder / f"edge-secl.{CHECKPOINT}"
    is_ours = b'"seal":{"dtype":"U8","shape":[32]' in files.opening(usual, _HEADER_BYTES)
    return usual if is_ours or not (os.path.lexists(usual) or other.exists()) else other


def sweep(folder: Path, live: Collection[Path]) -> None:
    """Remove what unfinished writes left, and the tensors and ONNX files that are not `live`."""
    for note in folder.glob("*" + DROPPED):
        if (path := folder / note.name.removesuffix(DROPPED)) not in live:
            remove_onnx(path)
        note.unlink()
    for path in set((folder / "tensors").iterdir()).difference(live):
        if _TENSOR.fullmatch(path.name) and b'{"tensor":' in files.opening(path):
            path.unlink()
    for path in (*folder.glob("*" + files.PARTIAL), *folder.glob("tensors/*" + files.PARTIAL)):
        path.unlink()


def remove_onnx(path: Path) -> None:
    set_aside(path)
    path.unlink(missing_ok=True)


def set_aside(path: Path) -> None:
    """If `path` holds a file that edge-secl did not write, rename it so that it is not overwritten."""
    if not files.is_replaceable(path):
        names = (path.with_name(f"{path.name}.found-{i}") for i in count(1))
        moved = path.rename(next(name for name in names if not os.path.lexists(name)))
        log.warning("%s was not written by edge-secl, or is damaged. It is now %s.", path, moved.name)
