"""Answers for a board, from the newest version of a model that may not exist yet."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from edge_secl.core.names import task_index
from edge_secl.errors import EdgeSeclError, ImageError, ImageTooLargeError, InputError
from edge_secl.inference.predictor import Predictor
from edge_secl.inference.reloader import Reloader
from edge_secl.kinds.answers import Question
from edge_secl.store import Store
from firmware_bridge.images import Picture
from firmware_bridge.messages import Answer, Code, Refusal

MAX_PIXELS = 25_000_000  # a small JPEG can claim far more than a device has memory to decode


@contextmanager
def refusing(bad_input: Code) -> Iterator[None]:
    """Give this package's errors the codes of the protocol."""
    try:
        yield
    except EdgeSeclError as error:
        codes = ((ImageTooLargeError, Code.TOO_LARGE), (ImageError, Code.BAD_IMAGE), (InputError, bad_input))
        raise Refusal(next((c for kind, c in codes if isinstance(error, kind)), Code.FAILED), str(error)) from error


class LiveModel:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        """`path` is a store or a `model.onnx`. It is followed until `stack` closes."""
        self._path, self._stack = path, stack
        self._reloader: Reloader | None = None
        self._lock = threading.Lock()

    def current(self) -> Predictor | None:
        with self._lock:
            if self._reloader is None and (self._path.is_file() or Store(self._path).exists()):
                # One thread, as in `predict`: the answers are the same bit for bit, and learning has the other cores.
                self._reloader = self._stack.enter_context(Reloader(self._path, threads=1))
        return self._reloader.current if self._reloader else None

    def describe(self) -> tuple[int, dict[str, list[str]]]:
        predictor = self.current()
        return (predictor.version, predictor.tasks) if predictor else (0, {})

    def having(self, task: str | None) -> Predictor:
        predictor = self.current()
        if predictor is None:
            raise InputError(
                "There is no model yet. Save labelled images and start learning, or run `edge-secl learn`."
            )
        if task is not None:
            task_index(list(predictor.tasks), task)
        return predictor

    def classify(self, picture: Picture, task: str | None) -> Answer:
        with refusing(Code.NO_TASK):
            predictor = self.having(task)
            found = predictor.predict_frame(picture, [Question(task)], max_pixels=MAX_PIXELS)[0]
            if found.label is None or found.class_id is None or found.confidence is None:
                raise InputError(f"{found.task!r} gives a picture no single label, which is all that a board can read.")
        judged = found.confidence, found.unknown
        return Answer(found.task, found.class_id, found.label, *judged, found.version, found.verdict)
