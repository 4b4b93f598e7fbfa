"""The station's loop, on a thread of the service."""

import logging
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from edge_secl.device.memory import MIB
from edge_secl.errors import EdgeSeclError
from edge_secl.station.answers import Answer
from edge_secl.station.jobs import jobs_of
from edge_secl.station.loop import Loop
from edge_secl.station.outputs.rejects import Rejects
from edge_secl.station.settings import WatchSettings
from edge_secl.station.station import Station

GLANCES = 1.0  # frames a second that are answered where no option asks for answers
REJECTS_SHARE, REJECTS_BYTES = 1 / 32, 16 * MIB  # of the budget, and at most
FAREWELL_SECONDS = 10.0
log = logging.getLogger(__name__)


class Inspector:
    """While entered, it answers the camera whether or not anyone is looking."""

    def __init__(self, station: Station, settings: WatchSettings | None) -> None:
        """Without `settings` it leaves most of the processor to requests, and a folder's position to `watch`."""
        assert station.camera
        patient = settings is None or station.teacher is not None  # a task may be yet to come
        if settings is None:
            station.camera.source = replace(station.camera.source, resume=nullcontext)
            settings = WatchSettings(fps=None if station.camera.source.triggered else GLANCES)
        self.settings, self._loop = settings, Loop(station, settings, jobs_of(settings), patient)
        self.controls = self._loop.controls
        self.rejects = Rejects(min(REJECTS_BYTES, int(REJECTS_SHARE * station.budget.total)))
        if self._loop.by_part or self._loop.source.triggered:
            self._loop.outputs.append(self.rejects)
        self.on_answer: Callable[[Answer], None] = lambda _: None
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> "Inspector":
        """Raises what keeps an output from opening."""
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

    def _run(self) -> None:
        try:
            for answer in self._loop.run():
                self.on_answer(answer)
        except Exception as error:  # requests are still answered, and the fault says why parts are not
            self._error = error
            self.controls.stop(f"The station has stopped: {error}")
            if self._loop.opened.is_set():
                log.error("%s", self.controls.problem, exc_info=not isinstance(error, EdgeSeclError))
