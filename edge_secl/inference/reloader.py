"""A predictor that follows a store, or a lone `model.onnx`, as it changes."""

import logging
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from edge_secl.device.memory import release
from edge_secl.inference.predictor import Predictor

POLL_SECONDS = 0.2
log = logging.getLogger(__name__)


class Reloader:
    """While entered, `current` is the newest version that loaded whole. Read it once a request."""

    def __init__(self, path: Path, **options: Any) -> None:
        """`options` are `Predictor`'s."""
        self._path, self._options = Path(path), options
        self._watched = self._path / "store.json" if self._path.is_dir() else self._path
        self._seen = _stamps(self._watched)
        self.current = self._load(None)
        self.problem: str | None = None  # why what is on disk now was not taken up
        self.reloads = self.refusals = 0
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        release()

    def __enter__(self) -> "Reloader":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _follow(self) -> None:
        tensors = None
        while not self._stopped.wait(POLL_SECONDS):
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
        predictor = Predictor(self._path, **self._options).warm(earlier, unasked=False)
        if predictor.first.loaded:  # its sessions have the tensors now, and a lone file's would stay in memory twice
            predictor.graph.tensors.clear()
        return predictor

    def _reload(self) -> None:
        try:
            self.current = self._load(self.current)
        except Exception as error:  # onnxruntime's errors share no narrower base, and none may end the following
            self.problem = str(error)
            self.refusals += 1
            log.warning("Still on version %d: %s", self.current.version, error)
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
