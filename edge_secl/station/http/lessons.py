"""The service's changes to its store: one at a time, in a child process, and each done only once it is being served."""

import asyncio
import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from edge_secl.core.progress import Progress, silent
from edge_secl.device.child import Child
from edge_secl.device.faults import Crashed, OutOfMemory
from edge_secl.device.memory import Meter
from edge_secl.errors import BudgetError, EdgeSeclError, StoreBusyError
from edge_secl.inference.reloader import Reloader
from edge_secl.inference.sessions import BusyError
from edge_secl.model.contents import Contents
from edge_secl.settings import Settings
from edge_secl.station.http.changes import Change, GoodParts, Setup
from edge_secl.station.http.limits import Limits
from edge_secl.store import Store
from edge_secl.store.versions import Verb

SERVED_SECONDS = 30.0  # the longest wait for a new version to load
log = logging.getLogger(__name__)


@dataclass
class Learning:
    """A defect task that is being learned, or the last that was."""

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


def prepare_store(setup: Setup) -> None:
    """Make the store if there is none. Its trunk is fetched now, while someone is at the terminal to see a fault."""
    from edge_secl.learning.views import model_for

    store, settings = Store(setup.store), Settings(trunk=setup.trunk, size=setup.size)
    if store.exists():
        if setup.trunk:
            model_for(store.contents(), settings)
        return
    with store.writing():
        if not store.exists():
            store.commit(Contents().with_model(model_for(Contents(), settings)), Verb.CREATE, "the store")


class Lessons:
    """Called from the event loop alone."""

    def __init__(self, setup: Setup, reloader: Reloader, limits: Limits) -> None:
        self.store = Store(setup.store)
        self.learning: Learning | None = None
        self._setup, self._reloader, self._limits = setup, reloader, limits
        self._thread = ThreadPoolExecutor(1, "teach")
        self._turn = asyncio.Lock()
        self._waiting: list[int] = []  # the bytes of each change in hand
        self._background: asyncio.Task[None] | None = None
        self._child = self._new_child()

    def close(self) -> None:
        """A change that is cut short leaves the store as it was."""
        self._child.__exit__()
        self._thread.shutdown(cancel_futures=True)

    async def apply(self, change: Change, size: int = 0) -> dict[str, Any]:
        """`size` is that of its images."""
        with self._in_hand(size):
            return await self._in_turn(change, silent, self._limits.lesson_seconds)

    def start_learning(self, parts: GoodParts) -> Learning:
        if self.learning and self.learning.running:
            raise BusyError(f"it is learning {self.learning.task!r}")
        self.learning = Learning(time.time_ns() // 1_000_000, parts.task)
        self._background = asyncio.create_task(self._learn(parts, self.learning))
        return self.learning

    async def _learn(self, parts: GoodParts, learning: Learning) -> None:
        try:
            learning.result = await self._in_turn(parts, learning.note, self._limits.learning_seconds)
        except (EdgeSeclError, OSError) as error:
            log.warning("%r was not learned: %s", parts.task, error)
            learning.error = str(error)
        except Exception as error:  # no request is left to fail with it
            log.exception("Learning %r failed.", parts.task)
            learning.error = f"Learning failed ({type(error).__name__}). The service's log has the details."
        learning.running = False

    @contextmanager
    def _in_hand(self, size: int) -> Iterator[None]:
        """Lessons that wait must leave room for the bodies of questions."""
        if len(self._waiting) >= self._limits.queue or sum(self._waiting) + size > self._limits.body:
            raise BusyError("other lessons are waiting")
        self._waiting.append(size)
        try:
            yield
        finally:
            self._waiting.remove(size)

    async def _in_turn(self, change: Change, progress: Progress, patience: float) -> dict[str, Any]:
        deadline = time.monotonic() + patience
        late = BusyError("another change to the model is under way, and this one was not made")
        try:
            await asyncio.wait_for(self._turn.acquire(), patience)
        except asyncio.TimeoutError:
            raise late from None
        try:
            result = await asyncio.wrap_future(self._thread.submit(self._run, change, progress, deadline))
            await self._served(result["version"])  # also a gap, in which a command can take the store
        except StoreBusyError:
            raise late from None
        finally:
            self._turn.release()
        return result

    def _run(self, change: Change, progress: Progress, deadline: float) -> dict[str, Any]:
        """A learn has a process to itself, so that its memory neither adds to the lessons' nor outlasts it."""
        alone = isinstance(change, GoodParts)
        if alone or not self._child.running:
            self._renew()
        try:
            while True:
                try:
                    return self._child.run((self._setup, change), (), progress)
                except StoreBusyError:
                    progress("Waiting for another change to finish", 0, 0)
                    if time.monotonic() > deadline:
                        raise
        except OutOfMemory as error:
            raise BudgetError("Teaching was stopped for lack of memory. Free some, or give fewer images.") from error
        except BudgetError as error:
            raise BudgetError(str(error).replace("--memory-budget", "--teach-memory")) from error
        except Crashed as error:
            raise Crashed("Teaching stopped unexpectedly. The service's log has the details.") from error
        finally:
            if alone and self._child.running:
                self._renew()

    def _renew(self) -> None:
        self._child.__exit__()
        self._child = self._new_child()

    def _new_child(self) -> Child:
        """It loads while nothing waits for it, and keeps to its budget by itself."""
        meter = Meter()
        meter.begin("teach")
        child = Child("edge_secl.station.http.lesson_worker", meter)
        child.start(())
        return child

    async def _served(self, version: int) -> None:
        reloader, deadline = self._reloader, time.monotonic() + SERVED_SECONDS
        refusals = reloader.refusals
        reloader.look_now()
        while reloader.current.version < version and reloader.refusals == refusals and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
