"""Arrays for each image of a task, kept on disk so that memory does not grow with the task."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from edge_secl.core import guard
from edge_secl.core.files import Handle, naming
from edge_secl.core.framing import Framing
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.listing import Source


class Rows(Protocol):
    def read(self, rows: np.ndarray) -> Mapping[str, np.ndarray]:
        """One batch: an array for each name, with the rows along its first axis."""


class Cache:
    """Rows of named arrays in an anonymous file: a crash leaves nothing behind.

    It is read by batch because the pages of a memory map would count against the budget. Threads may share it, and
    so may a child process that gets it in a job.
    """

    def __init__(
        self, files: ExitStack, folder: Path, rows: np.ndarray, kind: type, shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self.rows, self._folder = np.sort(rows), folder
        self.record = np.dtype([(name, kind, tuple(shape)) for name, shape in shapes.items()])
        self.handle = Handle(files.enter_context(tempfile.TemporaryFile(dir=folder)).fileno())  # noqa: SIM115

    def write(self, rows: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
        """Keep those of `rows` and `values` that this cache is for."""
        guard.check()
        record = np.empty(1, self.record)
        for i, slot in enumerate(np.searchsorted(self.rows, rows)):
            if slot < len(self.rows) and self.rows[slot] == rows[i]:
                for name in self.record.names or ():
                    record[name] = values[name][i]
                left, end = record.view(np.uint8).data, (int(slot) + 1) * self.record.itemsize
                while left:  # a write that meets the end of the disk is first cut short, and only then fails
                    with naming(self._folder):
                        left = left[os.pwrite(self.handle, left, end - len(left)) :]

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        guard.check()
        raw = np.empty((len(rows), self.record.itemsize), np.uint8)
        for target, slot in zip(raw, np.searchsorted(self.rows, rows), strict=True):
            if os.preadv(self.handle, [target.data], int(slot) * len(target)) != len(target):
                raise LookupError("a row was read from the cache before it was written")
        records = raw.view(self.record)[:, 0]
        return {name: records[name] for name in self.record.names or ()}


@dataclass(frozen=True)
class Redecoded:
    """Pixels decoded each time that they are needed, where the disk has no room to cache them."""

    sources: Sequence[Source]
    framing: Framing

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"image": np.stack([load_pixels(self.sources[row], self.framing) for row in rows])}
