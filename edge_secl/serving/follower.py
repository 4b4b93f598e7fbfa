"""A predictor that follows a store, or a lone `model.onnx`, as it changes."""

import logging
import threading
from pathlib import Path
from typing import Any

from edge_secl.errors import EdgeSeclError
from edge_secl.serving.predictor import Predictor

POLL_SECONDS = 0.2
log = logging.getLogger(__name__)


class Follower:
    """While entered, `current` is the newest version that loaded whole. Read it once a request."""

    def __init__(self, path: Path, **options: Any) -> None:
        """`options` are `Predictor`'s."""
        self._path, self._options = path, options
        self._seen = self._stamp()
        self.current = Predictor(path, **options).warm()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> "Follower":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _stamp(self) -> tuple[int, int, int] | None:
        try:
            found = (self._path / "store.json" if self._path.is_dir() else self._path).stat()
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size

    def _follow(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            if (stamp := self._stamp()) != self._seen:
                self._seen = stamp
                try:
                    self.current = Predictor(self._path, **self._options).warm()
                except EdgeSeclError as error:
                    log.warning("Still on version %d: %s", self.current.version, error)
