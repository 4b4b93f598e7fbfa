"""The station's loop, on a thread of the service."""

import json
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from edge_secl.core.files import write_whole
from edge_secl.device.memory import MIB
from edge_secl.errors import EdgeSeclError, InputError
from edge_secl.station.answers import Answer
from edge_secl.station.jobs import jobs_of
from edge_secl.station.loop import Loop
from edge_secl.station.outputs.latest import Latest
from edge_secl.station.outputs.rejects import Rejects
from edge_secl.station.settings import WatchSettings, state_file
from edge_secl.station.station import Station
from edge_secl.station.trays import Trays

GLANCES = 1.0  # frames a second that are answered where no option asks for answers
REJECTS_SHARE, REJECTS_BYTES = 1 / 32, 16 * MIB  # of the budget, and at most
FAREWELL_SECONDS = 10.0
log = logging.getLogger(__name__)


class Inspector:
    """While entered, it answers the camera whether or not anyone is looking."""

    def __init__(self, station: Station, settings: WatchSettings | None, trays: Trays | None = None) -> None:
        """`settings` is None when no option of `watch` was given.

        Then it answers only `GLANCES` frames a second, and does not record how far it has got in a watched folder.
        """
        assert station.camera
        patient = settings is None or station.teacher is not None  # a task may be yet to come
        if settings is None:
            station.camera.source = replace(station.camera.source, resume=nullcontext)
            settings = WatchSettings(fps=None if station.camera.source.triggered else GLANCES)
        self.settings, self._loop = settings, Loop(station, settings, jobs_of(settings), patient)
        self.controls = self._loop.controls
        self.rejects = Rejects(min(REJECTS_BYTES, int(REJECTS_SHARE * station.budget.total)))
        self.camera, self.drift, self.latest = station.camera, station.drift, Latest(trays)
        self.by_part = self._loop.by_part or self._loop.source.triggered  # and not frame after frame
        if self.by_part:
            self._loop.outputs += [self.rejects, self.latest]
        if station.teacher and not self.controls.job.name:
            started = f"{station.teacher.store.path}\0{settings.device_name}\0{self.controls.job.tasks}"
            self._chosen = state_file("tasks", started, ".json")
            if station.model.current.tasks:  # an empty store is a new one, and the saved choice was for its predecessor
                self._recall_tasks()
        self.on_answer: Callable[[Answer], None] = lambda _: None
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> "Inspector":
        """Start the loop. If an output cannot be opened, its error is raised here."""
        self._thread.start()
        while not self._loop.opened.wait(0.02):
            if not self._thread.is_alive() and self._error:
                raise self._error
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.stopping = True
        self._thread.join(FAREWELL_SECONDS)

    @property
    def lost(self) -> dict[str, int]:
        return dict(self._loop.lost)

    def choose_tasks(self, tasks: Sequence[str]) -> None:
        """Judge by these tasks, also after a restart, unless the station is then started with other tasks."""
        if self.controls.job.name:
            raise InputError("This station's jobs come from a file, which names their tasks. Choose another job.")
        try:
            self._chosen.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self._chosen, [json.dumps(list(tasks)).encode()])
        except OSError as error:
            raise InputError(
                f"Cannot keep the choice of tasks in {self._chosen}: {error.strerror}. Set $XDG_STATE_HOME to a "
                "writable folder."
            ) from error
        self.controls.choose_tasks(tasks)
        log.info("The line's tasks are now: %s.", ", ".join(tasks) or "none")

    def require_renamable(self, task: str) -> None:
        if any(task == job.find or (job.name and task in job.tasks) for job in self.controls.jobs):
            raise InputError(
                f"The station was set up to use {task!r} by that name, so every part would fail. Ask whoever set it up "
                "to rename it in both places."
            )

    def _recall_tasks(self) -> None:
        with suppress(OSError, ValueError, TypeError):
            self.controls.choose_tasks(tasks := list(map(str, json.loads(self._chosen.read_bytes()))))
            log.info("The line's tasks are those that were chosen on the page: %s.", ", ".join(tasks) or "none")

    def _run(self) -> None:
        try:
            for answer in self._loop.run():
                self.on_answer(answer)
        except Exception as error:  # requests are still answered, and the fault says why parts are not
            self._error = error
            self.controls.stop(f"The station has stopped: {error}")
            if self._loop.opened.is_set():
                log.error("%s", self.controls.problem, exc_info=not isinstance(error, EdgeSeclError))
