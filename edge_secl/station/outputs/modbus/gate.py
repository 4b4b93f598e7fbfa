"""The reject signal, which is on while a failed part is at the gate."""

import time

from edge_secl.station.results import Result

LONGEST_SECONDS = 60  # the longest delay or signal; a larger number was probably meant as milliseconds


class Gate:
    def __init__(self, delay: float, length: float) -> None:
        self.delay, self._length = delay, length
        self._starts: list[float] = []  # when each pending signal starts, on the monotonic clock

    @property
    def on(self) -> bool:
        now = time.monotonic()
        return any(start <= now < start + self._length for start in self._starts)

    def expect(self, result: Result) -> bool:
        """Schedule the signal if the part failed.

        False if the part is past the gate: a late signal could hit the next.
        """
        now, wait = time.monotonic(), result.time + self.delay - time.time()
        if wait >= 0 and result.verdict == "fail":
            self._starts = [start for start in self._starts if now < start + self._length] + [now + wait]
        return wait >= 0
