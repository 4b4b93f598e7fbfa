"""With --trigger: each trigger is given the first frame after it, whether or not the model is free."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from statistics import median

from edge_secl.station.camera import STARTING
from edge_secl.station.results import Trigger
from edge_secl.station.sources.source import Frame
from edge_secl.station.turns import TICK_SECONDS, Chosen, Line, Turn

HELD = 16  # the most frames that may wait for the model
# A frame that follows its trigger by more than both of these came after a stall, and may show the next part.
LATE_SECONDS, LATE_FRAMES = 1.0, 3
TIMED = 16  # the camera's rate is measured over this many frames


@contextmanager
def on_request(line: Line) -> Iterator[Chosen]:
    requests = _Requests(line)
    line.camera.listeners.append(requests.hear)
    with line.camera:
        yield requests.turns()


class _Requests:
    def __init__(self, line: Line) -> None:
        self._camera, self._waiting, self._timeout = line.camera, line.controls.arrived, line.settings.timeout
        self._alarm = line.controls.alarm
        self._turns: deque[Turn] = deque()
        self._times: deque[float] = deque(maxlen=TIMED)
        self._changed = threading.Condition()

    def hear(self, frame: Frame | None) -> None:
        """Give a frame to the triggers that wait for one. It runs on the camera's thread."""
        with self._changed:
            self._give_up()
            while frame and self._waiting and self._waiting[0].time <= frame.time:
                if self._stalled(delay := frame.time - self._waiting[0].time):
                    self._take(None, f"The camera stalled, and gave its next frame only {delay:.1f} s later.")
                elif len({turn.frame.number for turn in self._turns if turn.frame} - {frame.number}) >= HELD:
                    self._alarm(reason := f"{HELD} frames are waiting for the model already. Trigger less often.")
                    self._take(None, reason)
                else:
                    self._take(frame)
            if frame:
                self._times.append(frame.time)

    def _stalled(self, delay: float) -> bool:
        """Whether a frame came suspiciously late. A folder, or a camera that has just started, has no rate to go by."""
        if delay <= LATE_SECONDS or self._camera.source.triggered or len(self._times) <= LATE_FRAMES:
            return False
        return delay > LATE_FRAMES * median(later - earlier for earlier, later in pairwise(self._times))

    def turns(self) -> Chosen:
        while True:
            with self._changed:
                ended = self._camera.ended
                self._give_up()
                self._changed.wait_for(lambda: self._turns or ended, TICK_SECONDS)  # noqa: B023 (it is called here)
                turn = self._turns.popleft() if self._turns else None
            if ended and not turn:
                break
            yield turn
        if self._camera.error:
            raise self._camera.error

    def _give_up(self) -> None:
        """Fail the triggers that can get no frame in time. When a lost camera is back, their parts will have gone."""
        while self._waiting and (reason := self._hopeless(self._waiting[0])):
            self._take(None, reason)

    def _hopeless(self, trigger: Trigger) -> str | None:
        if (problem := self._camera.problem) not in (None, STARTING):
            return f"The camera gives no picture: {problem}."
        if abs(time.time() - trigger.time) > self._timeout:  # the clock may have been set back
            return f"No frame came within {self._timeout:g} s of the trigger."
        return None

    def _take(self, frame: Frame | None, error: str | None = None) -> None:
        trigger = self._waiting.popleft()
        self._turns.append(Turn(frame, trigger.job, trigger=trigger, error=error))
        self._changed.notify()
