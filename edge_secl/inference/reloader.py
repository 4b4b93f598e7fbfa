"""A predictor that follows a store, or a lone `model.onnx`, as it changes."""

import logging
import threading
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from edge_secl.device.memory import release
from edge_secl.errors import InputError
from edge_secl.inference.lone_file import leave_on_disk
from edge_secl.inference.predictor import Predictor
from edge_secl.inference.sessions import BusyError, Room, Slot
from edge_secl.store import Store

POLL_SECONDS = 0.2
LOAD_SECONDS = 30.0  # the longest wait for a new version
log = logging.getLogger(__name__)


class Reloader:
    """Follows a store while it is entered.

    `current` is the newest version that loaded whole: read it once a request.
    """

    def __init__(self, path: Path, room: Room | None = None, awaited: bool = False, **options: Any) -> None:
        """`room` bounds its sessions' memory. An `awaited` store need not exist yet. `options` are `Predictor`'s."""
        self._path, self._room, self._options = Path(path), room, options
        self._watched = self._path if self._path.is_file() else self._path / "store.json"
        self._seen = _stamps(self._watched)
        self.loaded = None if awaited and not Store(path).exists() else self._load(None)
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
        self._woken.set()
        self._thread.join()

    @property
    def current(self) -> Predictor:
        if self.loaded is None:
            raise InputError("There is no model yet. Save labelled images and learn them, or run `edge-secl learn`.")
        return self.loaded

    @property
    def version(self) -> int:
        return self.loaded.version if self.loaded else 0

    def wait_for(self, version: int) -> None:
        """Return once a version that has just been committed answers, or was refused."""
        refusals, deadline = self.refusals, time.monotonic() + LOAD_SECONDS
        self._woken.set()
        while self.version < version and self.refusals == refusals and time.monotonic() < deadline:
            time.sleep(0.005)

    def _follow(self) -> None:
        tensors = None
        while not self._stopped:
            if (seen := _stamps(self._watched)) != self._seen or (self.problem and self._tensors() != tensors):
                self._seen, tensors = seen, self._tensors()
                self._reload()
                release()
            self._woken.wait(POLL_SECONDS)
            self._woken.clear()

    def _tensors(self) -> set[tuple[int, ...]]:
        """A listing of the tensor files.

        If it changes, a refused version may have become whole, as when a copy finishes.
        """
        with suppress(OSError):
            return _stamps(*self._path.glob("tensors/*"))
        return set()

    def _load(self, earlier: Predictor | None) -> Predictor:
        predictor = self._read_file() if self._path.is_file() else Predictor(self._path, **self._options)
        for view in predictor.views:
            view.sessions.room = self._room
        return predictor.warm(earlier, unasked=False)

    def _read_file(self) -> Predictor:
        # A lone file is held twice in memory, where the room reckons with four copies of a session's weights.
        size = self._path.stat().st_size * 5 // 8
        with self._room.filling(Slot(size, essential=True)) if self._room else nullcontext():
            predictor = Predictor(self._path, **self._options)
            leave_on_disk(predictor.first.graph, self._path)
        return predictor

    def _reload(self) -> None:
        try:
            self.loaded = self._load(self.loaded)
        except Exception as error:  # onnxruntime's errors share no narrower base, and none may end the following
            self.problem = str(error)
            self.refusals += 1
            log.warning("Still on version %d: %s", self.version, error)
            if isinstance(error, BusyError):
                self._seen = set()  # so that it is tried again
        else:
            self.problem = None
            self.reloads += 1
            log.info("Now on version %d: %s", self.version, ", ".join(self.current.tasks) or "no task")


def _stamps(*paths: Path) -> set[tuple[int, ...]]:
    stamps: set[tuple[int, ...]] = set()
    for path in paths:
        with suppress(OSError):
            found = path.stat()
            stamps.add((found.st_ino, found.st_mtime_ns, found.st_ctime_ns, found.st_size))
    return stamps
