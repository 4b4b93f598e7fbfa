"""A folder into which a camera drops image files. Each file is a part, and is given once, in order.

It is polled, since a network share sends no events. A file is given once it has stopped changing and decodes whole.
"""

import logging
import os
import threading
import time
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from edge_secl.core.files import opening
from edge_secl.core.names import natural_order
from edge_secl.data.images.headers import SUFFIXES
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.tree import is_litter, suffix
from edge_secl.errors import ImageError
from edge_secl.station.sources.position import Position, Stamp
from edge_secl.station.sources.source import Frame, Frames, Source

POLL_SECONDS = 0.1
PATIENCE_SECONDS = 10.0  # an incomplete file that has not changed for this long is given as it is
BACKLOG = 20  # a warning is logged when this many files wait, and again at each doubling
REMEMBERED = 10_000  # so many answered files are remembered after they vanish, in case a network share comes back
UNWRITTEN = bytes(256)  # the end of a file whose size a network share has reserved but not yet filled
SAMPLE = slice(64, 1 << 20)  # the bytes that tell a file from its replacement; some writers fill in the header last
log = logging.getLogger(__name__)


@dataclass
class _Waiting:
    stamp: Stamp
    arrived: float  # Unix time, by this machine's clock
    seen: float  # by the monotonic clock
    written: int  # how many bytes of `SAMPLE` had been written
    checksum: int  # the checksum of those bytes
    settled: bool = False  # whether it was unchanged between two polls
    incomplete: bool = False


def source(text: str, timeout: float) -> Source | None:
    if not os.path.isdir(text):  # noqa: PTH112 (it does not raise)
        return None
    folder = _Folder(text)
    return Source(text, folder.read, triggered=True, resume=folder.resume, lost=lambda: folder.lost)


class _Folder:
    """Files are known by their paths below the folder. Those that are there when it is made are left alone."""

    def __init__(self, root: str) -> None:
        self._root, self._looked = root, time.time()
        self._present: dict[str, Stamp] = {}
        with suppress(OSError):  # `read` reports it
            self._present = dict(_images(root))
        self._done = dict(self._present)
        self._waiting: dict[str, _Waiting] = {}
        self._order: deque[str] = deque()
        self._position: Position | None = None
        self._free = threading.Event()  # set once the last frame given has been answered
        self._free.set()
        self._backlog = BACKLOG
        self.lost = 0

    @contextmanager
    def resume(self, watcher: str) -> Iterator[None]:
        with closing(Position(self._root, watcher, self._done)) as self._position:
            self._done = self._position.answered
            if not self._position.first:
                self._looked = 0
            elif self._done:
                log.info("%d earlier files are left alone: `edge-secl predict` answers them.", len(self._done))
            log.info("Watching %s.", self._root)
            try:
                yield
            finally:
                if left := len(self._waiting) + (not self._free.is_set()):
                    log.warning("%d files in %s wait for the next start.", left, self._root)

    def read(self) -> Frames:
        given, lost_before = 0, self.lost
        while True:
            started = time.monotonic()
            self._look()
            now = time.monotonic()
            due = now + max(POLL_SECONDS, 3 * (now - started))  # a large folder must not take a whole core
            yield None
            while (left := due - time.monotonic()) > 0 and self._free.wait(left):
                if frame := self._next(given + self.lost - lost_before):
                    given += 1
                    yield frame
                else:
                    time.sleep(left)

    def _look(self) -> None:
        now = time.time()
        self._present = present = dict(_images(self._root))
        for name, stamp in self._done.items():
            if name not in present and stamp.inode:
                self._done[name] = stamp._replace(inode=0)  # a new file may be given that inode
        renamed = {(stamp.modified, stamp.inode) for stamp in present.values()} if self._waiting else set()
        for name in self._waiting.keys() - present.keys():
            gone = self._waiting.pop(name)
            if gone.settled and (gone.stamp.modified, gone.stamp.inode) not in renamed:
                self._lose(name, "removed")
        for name, stamp in present.items():
            if name in self._done and stamp.same_file(self._done[name]):
                self._done[name] = stamp
            elif name in self._waiting and stamp == self._waiting[name].stamp:
                self._waiting[name].settled = True
            else:
                # Its arrival is put between the last two polls, since a network share's clock may be wrong.
                self._wait_for(name, stamp, min(max(stamp.changed / 1e9, self._looked), now))
        self._looked = now
        self._order = deque(sorted(self._waiting, key=lambda name: (present[name].modified, natural_order(name))))
        if (count := len(self._order)) >= self._backlog:
            log.warning("A backlog of %d files waits in %s. Each is answered in its turn.", count, self._root)
            self._backlog = 2 * count
        elif not count and self._backlog > BACKLOG:
            log.info("The backlog in %s is cleared.", self._root)
            self._backlog = BACKLOG

    def _wait_for(self, name: str, stamp: Stamp, arrived: float) -> None:
        """Start or restart the wait for a file.

        If bytes that it had have changed, an unanswered picture was replaced.
        """
        sample = opening(Path(self._root, name), SAMPLE.stop)[SAMPLE]
        earlier = self._waiting.get(name)
        if earlier and (
            earlier.stamp.inode != stamp.inode or zlib.crc32(sample[: earlier.written]) != earlier.checksum
        ):
            self._lose(name, "overwritten")
        sample = sample.rstrip(b"\0")
        self._waiting[name] = _Waiting(stamp, arrived, time.monotonic(), len(sample), zlib.crc32(sample))

    def _lose(self, name: str, how: str) -> None:
        self.lost += 1
        log.warning("%s was %s before it could be answered.", Path(self._root, name), how)

    def _next(self, number: int) -> Frame | None:
        """The oldest file, if it is ready. The others wait behind it."""
        if not self._order or not (waiting := self._waiting[name := self._order[0]]).settled:
            return None
        patient = time.monotonic() - waiting.seen < PATIENCE_SECONDS
        if waiting.incomplete and patient:
            return None
        path = os.path.join(self._root, name)  # noqa: PTH118 (it keeps the folder as the user wrote it)
        try:
            data = Path(path).read_bytes()
            if _stamp(Path(path).stat()) != waiting.stamp:
                return None
            load, waiting.incomplete = partial(bytes, data), not _is_whole(data)
        except OSError as error:
            load, waiting.incomplete = partial(_unreadable, error), True
        if waiting.incomplete and patient:
            return None
        del self._waiting[self._order.popleft()]
        self._done[name] = waiting.stamp
        changes: dict[str, Stamp | None] = {name: waiting.stamp}
        if len(self._done) > len(self._present) + REMEMBERED:
            changes |= dict.fromkeys(self._done.keys() - self._present.keys())
            self._done = {name: stamp for name, stamp in self._done.items() if name in self._present}
        if self._position:
            self._free.clear()
        return Frame(number, waiting.arrived, path, load, partial(self._finish, changes))

    def _finish(self, changes: dict[str, Stamp | None]) -> None:
        if self._position:
            self._position.save(changes)
        self._free.set()


def _is_whole(data: bytes) -> bool:
    """Whether the file decodes completely. Many zeros at its end may be unwritten, so it must decode without them."""
    try:
        load_pixels(data.rstrip(b"\0") if data.endswith(UNWRITTEN) else data, 16)
    except ImageError:
        return False
    return True


def _unreadable(error: OSError) -> bytes:
    raise ImageError(f"Cannot open the file: {error.strerror}. Check its permissions.")


def _stamp(found: os.stat_result) -> Stamp:
    return Stamp(found.st_mtime_ns, found.st_size, found.st_ctime_ns, found.st_ino)


def _images(folder: str, above: str = "") -> Iterator[tuple[str, Stamp]]:
    """The image files, also in subfolders, which many cameras make for each day. Unreadable subfolders are skipped."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    yield from _images(entry.path, f"{above}{entry.name}/")
                elif suffix(entry.name) in SUFFIXES and entry.is_file():
                    yield above + entry.name, _stamp(entry.stat())
