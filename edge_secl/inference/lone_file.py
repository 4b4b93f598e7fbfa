"""Keeps a lone ONNX file's weights out of memory between the times that sessions are built from them."""

import os
import weakref
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from edge_secl.errors import StoreError
from edge_secl.model.graph import Graph

LEAST_BYTES = 1024  # a smaller tensor stays in memory


class _OpenFile:
    """Stays readable when its name is given to a newer file."""

    def __init__(self, path: Path) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def tensor(self, start: int, size: int, checksum: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        content = os.pread(self._descriptor, size, start)
        if zlib.crc32(content) != checksum:
            raise StoreError(f"{self._path} was written over. Copy a new model beside it, and then rename that.")
        return np.frombuffer(content, dtype).reshape(shape)


def leave_on_disk(graph: Graph, path: Path) -> None:
    """Make each tensor of `graph`, which was read from `path`, a reference to its bytes there."""
    file, content, start = _OpenFile(path), path.read_bytes(), 0
    for name, read in graph.tensors.items():
        values = np.array(read())
        raw = values.tobytes()
        found = content.find(raw[:LEAST_BYTES], start) if len(raw) >= LEAST_BYTES else -1
        if found >= 0 and content.startswith(raw, found):
            graph.tensors[name] = partial(file.tensor, found, len(raw), zlib.crc32(raw), values.dtype, values.shape)
            start = found + len(raw)
        else:
            graph.tensors[name] = partial(np.asarray, values)
