"""A predictor that follows a store, or a lone `model.onnx`, as it changes."""

import logging
import threading
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from edge_secl.device.memory import release
from edge_secl.inference.lone_file import leave_on_disk
from edge_secl.inference.predictor import Predictor
from edge_secl.inference.sessions import BusyError, Room, Slot

POLL_SECONDS = 0.2
log = logging.getLogger(__name__)


class Reloader:
    """While entered, `current` is the newest version that loaded whole. Read it once a request."""

    def __init__(self, path: Path, room: Room | None = None, **options: Any) -> None:
        """`room` bounds the memory of its sessions, and `options` are `Predictor`'s."""
        self._path, self._room, self._options = Path(path), room, options
        self._watched = self._path / "store.json" if self._path.is_dir() else self._path
        self._seen = _stamps(self._watched)
        self.current = self._load(None)
        self.problem: str | None = None  # why what is on disk now was not taken up
        self.reloads = self.refusals = 0
        self._stopped, self._woken = False, threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        release()

    def __enter__(self) -> "Reloader":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self.look_now()
        self._thread.join()

    def look_now(self) -> None:
        """For one who knows of a change, and would not wait for the next poll."""
        self._woken.set()

    def _pause(self) -> bool:
        """False once it is time to stop."""
        self._woken.wait(POLL_SECONDS)
        self._woken.clear()
        return not self._stopped

    def _follow(self) -> None:
        tensors = None
        while self._pause():
            if (seen := _stamps(self._watched)) != self._seen or (self.problem and self._tensors() != tensors):
                self._seen, tensors = seen, self._tensors()
                self._reload()
                release()

    def _tensors(self) -> set[tuple[int, ...]]:
        """A refused version may become whole with no new commit: a file is restored, or a copy finishes."""
        with suppress(OSError):
            return _stamps(*self._path.glob("tensors/*"))
        return set()

    def _load(self, earlier: Predictor | None) -> Predictor:
        predictor = self._read_file() if self._path.is_file() else Predictor(self._path, **self._options)
        for view in predictor.views:
            view.sessions.room = self._room
        return predictor.warm(earlier, unasked=False)

    def _read_file(self) -> Predictor:
        size = self._path.stat().st_size * 5 // 8  # it is in memory twice, where a session's weights are four times
        with self._room.filling(Slot(size, essential=True)) if self._room else nullcontext():
            predictor = Predictor(self._path, **self._options)
            leave_on_disk(predictor.first.graph, self._path)
        return predictor

    def _reload(self) -> None:
        try:
            self.current = self._load(self.current)
        except Exception as error:  # onnxruntime's errors share no narrower base, and none may end the following
            self.problem = str(error)
            self.refusals += 1
            log.warning("Still on version %d: %s", self.current.version, error)
            if isinstance(error, BusyError):
                self._seen = set()  # so that it is tried again
        else:
            self.problem = None
            self.reloads += 1
            log.info("Now on version %d: %s", self.current.version, ", ".join(self.current.tasks) or "no task")


def _stamps(*paths: Path) -> set[tuple[int, ...]]:
    stamps: set[tuple[int, ...]] = set()
    for path in paths:
        with suppress(OSError):
            found = path.stat()
            stamps.add((found.st_ino, found.st_mtime_ns, found.st_ctime_ns, found.st_size))
    return stamps
