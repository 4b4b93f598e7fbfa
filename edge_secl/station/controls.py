"""What a PLC, a broker or the page may ask of a running station, and tell it."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from edge_secl.station.jobs import Job, LastJob, job_called
from edge_secl.station.results import Followed, Result, Trigger
from edge_secl.station.sources.source import Frame

QUEUE = 64  # the most triggers that may wait; any more fail
REFUSED = 10_000  # the most failed triggers that may wait to be reported
ALARM_SECONDS = 5.0  # a passing fault stays up this long, so that a slow poll sees it
STOPPED = "The station is not running."
log = logging.getLogger(__name__)


class Counts(NamedTuple):
    passed: int = 0
    failed: int = 0  # including those that could not be judged
    total: int = 0  # including those that have no verdict


class Controls:
    """The state of a running station, and the ways to steer it. Any thread may use it; no call waits for the loop."""

    def __init__(
        self, jobs: Sequence[Job], timeout: float, triggered: bool = False, last: LastJob | None = None
    ) -> None:
        self.jobs, self._last_job = jobs, last
        self.job = last.among(jobs) if last else jobs[0]  # in force: it judges what comes from now on
        self.triggered = triggered  # with --trigger
        self.counts = Counts()  # since the last reset
        self.last: Result | None = None
        self.in_view: tuple[Frame, Sequence[Followed]] | None = None  # what the finder saw last
        self.heartbeat = 0  # rises about ten times a second or with each result, and stops if the loop does
        self.on_job: list[Callable[[Job], None]] = []  # called on the thread that changes it
        self.on_reset: list[Callable[[], None]] = []
        self.arrived: deque[Trigger] = deque()  # for the loop to take
        # Set while a job is asked for that does not exist; choosing any job clears it.
        self.wrong_job: str | None = None
        self.refused: deque[Result] = deque(maxlen=REFUSED)  # for the loop to report
        self.blind: str | None = None  # why no part can be found
        self._timeout, self._lock = timeout, threading.RLock()
        self._open: set[Trigger] = set()
        self._running = False
        self._problem: str | None = STOPPED
        self._beaten = time.monotonic()
        self._alarms: dict[str, float] = {}  # when each passing fault ends, the latest last

    @property
    def problem(self) -> str | None:
        """Why nothing can be judged now: no frames, a missing task, a stuck loop."""
        if self._running and time.monotonic() - self._beaten > self._timeout:
            return f"The station has been stuck for more than {self._timeout:g} s."
        return self._problem

    @property
    def fault(self) -> str | None:
        """The `problem`, or a wrong job, or whatever went wrong in the last few seconds."""
        standing = (reason for reason, ends in reversed(self._alarms.items()) if ends > time.monotonic())
        return self.problem or self.wrong_job or next(standing, None)

    @property
    def ready(self) -> bool:
        """Whether a part or a trigger that came now would be judged."""
        return not self.problem and len(self._open) < QUEUE

    @property
    def waiting(self) -> int:
        """The number of triggers with no result yet. One leaves this count only after `last` has its result."""
        return len(self._open)

    def trigger(self, id: str | None = None) -> Trigger:
        """Ask for one result, from the next frame. If the trigger is refused, its result is a failure at once."""
        with self._lock:
            trigger = Trigger(self.job, id)
            if not self.triggered:
                self._turn_away(trigger, "The station takes no triggers. Start it with --trigger.")
            elif not self._running:
                self._turn_away(trigger, STOPPED)
            elif len(self._open) >= QUEUE:
                reason = f"{QUEUE} triggers are waiting already. Trigger less often."
                self.refused.append(self._turn_away(trigger, reason))
            else:
                self._open.add(trigger)
                self.arrived.append(trigger)
        return trigger

    def change_job(self, wanted: int | str) -> Job:
        """Change to a job, by its name or its number from 1. `InputError` if there is none, or it cannot be saved."""
        with self._lock:
            if (job := job_called(self.jobs, wanted)) is not self.job:
                if self._last_job:
                    self._last_job.save(job)
                self.job = job
                for listener in self.on_job:
                    listener(job)
                log.info("Now on job %d, %s.", job.number, job.name)
            self.wrong_job = None
        return job

    def choose_tasks(self, tasks: Sequence[str]) -> None:
        """For a station without a file of jobs: these judge what comes from now on."""
        with self._lock:
            self.job = replace(self.job, tasks=[*tasks])
            self.jobs = [self.job]

    def reset_counts(self) -> None:
        with self._lock:
            self.counts = Counts()
            for listener in self.on_reset:
                listener()

    def alarm(self, reason: str) -> None:
        """Raises the fault for a few seconds, and logs it unless it is up already."""
        now = time.monotonic()
        with self._lock:
            standing = {text: ends for text, ends in self._alarms.items() if ends > now}
            news = standing.pop(reason, None) is None
            self._alarms = standing | {reason: now + ALARM_SECONDS}
        if news:
            log.warning("%s", reason)

    # The rest is for the loop.

    def beat(self, problem: str | None) -> None:
        self._running, self._problem, self._beaten = True, problem, time.monotonic()
        self.heartbeat += 1

    def record(self, result: Result) -> None:
        """Count a result and hand it to its trigger. Call it before the outputs are told."""
        with self._lock:
            passed, failed, total = self.counts
            self.counts = Counts(passed + (result.verdict == "pass"), failed + (result.verdict == "fail"), total + 1)
            self.last = result
            if result.trigger:
                self._open.discard(result.trigger)
        if result.trigger:
            result.trigger.result.set_result(result)

    def stop(self, why: str = STOPPED) -> None:
        with self._lock:
            self._running, self._problem = False, why
            while self._open:
                self.refused.append(self._turn_away(self._open.pop(), STOPPED))

    def _turn_away(self, trigger: Trigger, reason: str) -> Result:
        self.alarm(f"A trigger was turned away. {reason}")
        result = Result(0, trigger.job, trigger.time, error=reason, trigger=trigger)
        trigger.result.set_result(result)
        trigger.told.set_result(result)
        return result
