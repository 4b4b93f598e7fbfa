"""The station's changes to its store: one at a time, in a child process, and each done only once it answers."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from edge_secl.core.progress import Progress, silent
from edge_secl.device.child import Child
from edge_secl.device.faults import Crashed, OutOfMemory
from edge_secl.device.memory import Meter
from edge_secl.errors import BudgetError, EdgeSeclError, HarmError, StoreBusyError
from edge_secl.inference.reloader import Reloader
from edge_secl.inference.sessions import BusyError
from edge_secl.station.limits import Limits
from edge_secl.station.settings import Teaching
from edge_secl.store import Store

Change = tuple[str, dict[str, Any]]  # a command's name, and its arguments: teacher_process.py makes it
LATE = "another change to the model is under way, and this one was not made"
HARMFUL = "These images would do harm. Mend their labels, or remove them, and learn again."
log = logging.getLogger(__name__)


class Made(NamedTuple):
    result: dict[str, Any]  # as the command prints it with `--json`
    before: int  # the store's version
    after: int


@dataclass
class Learning:
    """A task that is being learned, or the last that was."""

    id: int
    task: str
    running: bool = True
    doing: str = "Starting"
    done: int = 0
    total: int = 0
    result: dict[str, Any] | None = None  # as `learn --json`
    error: str | None = None

    def note(self, doing: str, done: int, total: int) -> None:
        self.doing, self.done, self.total = doing, done, total


class Teacher:
    def __init__(self, store: Path, teaching: Teaching, model: Reloader, limits: Limits) -> None:
        self.store = Store(store.absolute())  # the child has another working folder
        self.learning: Learning | None = None
        self.handles: Sequence[int] = ()  # locks that must stay taken for as long as the child may commit
        self._teaching, self._model, self._limits = teaching, model, limits
        self._thread = ThreadPoolExecutor(1, "teach")
        self._child: Child | None = None
        self._lock = threading.Lock()  # so that no child starts after `close`
        self._standing_by = self._closed = False

    def stand_by(self) -> None:
        """Keep a child loaded from now on, so that no lesson waits for one."""
        self._standing_by = True
        self._renew(True)

    def close(self) -> None:
        """A change that is cut short leaves the store as it was."""
        self._closed = True
        self._renew(False)
        self._thread.shutdown(cancel_futures=True)

    def submit(self, change: Change) -> Future[dict[str, Any]]:
        """It can be cancelled until its turn comes. The text of a `HarmError` is the cost alone."""
        return self._thread.submit(self._make, change, silent, time.monotonic() + self._limits.lesson_seconds)

    def learn(
        self, pictures: Any, task: str, then: Callable[[Learning], None] | None = None, **options: Any
    ) -> Learning:
        """Start `edge_secl.learn`, and return at once. `then` hears how it ended, before `running` says so."""
        if self.learning and self.learning.running:
            raise BusyError(f"it is learning {self.learning.task!r}")
        self.learning = Learning(time.time_ns() // 1_000_000, task)
        self._thread.submit(
            self._learn, ("learn", {"task_dir": pictures, "name": task, **options}), self.learning, then
        )
        return self.learning

    def _learn(self, change: Change, learning: Learning, then: Callable[[Learning], None] | None) -> None:
        try:
            learning.result = self._make(change, learning.note, time.monotonic() + self._limits.learning_seconds)
        except (EdgeSeclError, OSError) as error:
            learning.error = f"{HARMFUL} {error}" if isinstance(error, HarmError) else str(error)
            log.warning("%r was not learned: %s", learning.task, learning.error)
        except Exception as error:  # no request is left to fail with it
            log.exception("Learning %r failed.", learning.task)
            learning.error = f"Learning failed ({type(error).__name__}). The log has the details."
        try:
            if then:
                then(learning)
        finally:
            learning.running = False

    def _make(self, change: Change, progress: Progress, deadline: float) -> dict[str, Any]:
        """A learn has a process to itself, so that its memory neither adds to the lessons' nor outlasts it."""
        alone = change[0] == "learn"
        if alone or not (self._child and self._child.running):
            self._renew(True)
        try:
            made = self._in_child(change, progress, deadline)
        finally:
            if alone:
                self._renew(self._standing_by)
        # Not the result's version: a repeated lesson gets its first reply, which may come from another device.
        if made.after > made.before or not self._model.problem:
            self._model.wait_for(made.after)  # also a gap, in which a command can take the store
        return made.result

    def _in_child(self, change: Change, progress: Progress, deadline: float) -> Made:
        while child := self._child:
            try:
                return child.run((self.store.path, self._teaching, change), progress)
            except StoreBusyError:
                progress("Waiting for another change to finish", 0, 0)
                if time.monotonic() > deadline:
                    raise BusyError(LATE) from None
            except BudgetError as error:
                raise BudgetError(str(error).replace("--memory-budget", self._teaching.budget_flag)) from error
            except Exception as error:
                if self._closed:  # whatever the killed child's pipes gave
                    break
                if isinstance(error, OutOfMemory):
                    raise BudgetError(
                        "Teaching was stopped for lack of memory. Free some, or give fewer images."
                    ) from error
                raise
        raise Crashed("Teaching was stopped. Start it again.")

    def _renew(self, wanted: bool) -> None:
        """End the child, and start another if one is `wanted`. It keeps to its budget by itself."""
        with self._lock:
            if self._child:
                self._child.__exit__()
            self._child = None
            if wanted and not self._closed:
                meter = Meter()
                meter.begin("teach")
                self._child = Child("edge_secl.station.teacher_process", meter, self.handles)
                self._child.start()
