"""A folder into which a camera drops image files.

It is polled, since a network share sends no events. A file is taken once it has stopped changing and decodes whole.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edge_secl.camera.frames import Frame, Frames, Source
from edge_secl.data.headers import SUFFIXES
from edge_secl.data.pixels import load_pixels
from edge_secl.data.tree import is_litter, suffix
from edge_secl.errors import ImageError

POLL_SECONDS = 0.1
LATE_SECONDS = 30.0  # a file that came longer ago tells nothing about the present
PATIENCE_SECONDS = 10.0  # after which a file that neither grows nor decodes is reported
log = logging.getLogger(__name__)


class Stamp(NamedTuple):
    modified: int
    size: int
    inode: int


@dataclass
class _Waiting:
    stamp: Stamp
    since: float  # Unix time, by this machine's clock: a share's may differ
    fault: str | None = None


def source(text: str, timeout: float) -> Source | None:
    if not os.path.isdir(text):  # noqa: PTH112 (it does not raise)
        return None
    return Source(text, _Folder(text).read, triggered=True)


class _Folder:
    """Remembers what it has given, so that a share that comes back is not answered twice."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._done: dict[str, Stamp] = {}
        self._waiting: dict[str, _Waiting] = {}

    def read(self) -> Frames:
        self._pass_over_old_files()
        number = 0
        while True:
            started = time.monotonic()
            settled = self._settled()
            pause = max(POLL_SECONDS, 3 * (time.monotonic() - started))  # a large folder must not take a whole core
            yield None
            for path in settled:
                waiting = self._waiting[path]
                if time.time() - waiting.since > LATE_SECONDS:
                    self._finish(path)
                    number += 1
                elif (data := self._whole(path, waiting)) is not None:
                    self._finish(path)
                    yield Frame(number, waiting.since, path, partial(bytes, data))
                    number += 1
            time.sleep(pause)

    def _pass_over_old_files(self) -> None:
        earliest = time.time() - LATE_SECONDS
        old = {path: _stamp(found) for path, found in _images(self._root) if found.st_ctime < earliest}
        if old and not self._done:
            log.info("%d earlier files in %s are left alone: `edge-secl predict` answers them.", len(old), self._root)
        self._done.update(old)

    def _settled(self) -> list[str]:
        """The new files that are as they were at the last look, oldest first."""
        stamps, now = {path: _stamp(found) for path, found in _images(self._root)}, time.time()
        self._done = {path: stamp for path, stamp in self._done.items() if stamps.get(path) == stamp}
        self._waiting = {path: each for path, each in self._waiting.items() if stamps.get(path) == each.stamp}
        settled = sorted(self._waiting, key=lambda path: (stamps[path].modified, path))
        for path in stamps.keys() - self._done.keys() - self._waiting.keys():
            self._waiting[path] = _Waiting(stamps[path], now)
        return settled

    def _whole(self, path: str, waiting: _Waiting) -> bytes | None:
        if waiting.fault is None:
            try:
                data = Path(path).read_bytes()
                load_pixels(data, 16)
                return data if _stamp(Path(path).stat()) == waiting.stamp else None
            except ImageError as error:
                waiting.fault = str(error)
            except OSError as error:
                waiting.fault = f"{error.strerror}. Check its permissions."
        if time.time() - waiting.since > PATIENCE_SECONDS:
            log.warning("Skipped %s: %s", path, waiting.fault)
            self._finish(path)
        return None

    def _finish(self, path: str) -> None:
        self._done[path] = self._waiting.pop(path).stamp


def _stamp(found: os.stat_result) -> Stamp:
    return Stamp(found.st_mtime_ns, found.st_size, found.st_ino)


def _images(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Also those in folders below, which many cameras make for each day. Only the top one must be readable."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    yield from _images(entry.path)
                elif suffix(entry.name) in SUFFIXES and entry.is_file():
                    yield entry.path, entry.stat()
