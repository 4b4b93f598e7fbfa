"""The four Modbus tables, apart from any network.

Values are computed when they are read, so a stuck loop cannot leave an old verdict standing.
"""

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from weakref import WeakSet

from edge_secl.errors import InputError
from edge_secl.station.controls import Controls
from edge_secl.station.outputs.modbus.gate import Gate
from edge_secl.station.outputs.output import News
from edge_secl.station.results import Result, Trigger

WORD = 2**16
BITS = 16  # the size of each table of bits; some PLCs read a whole word at a time
HOLD_SECONDS = 2.0  # the result of the PLC's own trigger stays this long before another may replace it
VERDICTS = {None: 0, "pass": 1, "fail": 2}
UNJUDGED = 3
log = logging.getLogger(__name__)


class Table(Enum):
    COILS = 0
    DISCRETE_INPUTS = 1
    INPUT_REGISTERS = 3
    HOLDING_REGISTERS = 4


class Registers:
    """Any thread may use it. An address outside the map is an `IndexError`, and an unknown job an `InputError`."""

    def __init__(self, controls: Controls, gate: Gate | None = None, files: bool = False) -> None:
        """`files` says that the source is a folder, so that every frame is a part."""
        self._controls, self._gate, self._files = controls, gate, files
        self._lock = threading.Lock()
        self._job = controls.job
        self._seen: Result | None = None  # the station's last result
        self._latest: Result | None = None  # that result while it is still valid, unless the PLC triggered it
        self._triggers: WeakSet[Trigger] = WeakSet()  # the triggers that came from the PLC
        self._awaited: Trigger | None = None  # the PLC's last trigger, until it has a result
        self._answer: Result | None = None  # the result of the PLC's last trigger
        self._held_until = 0.0
        self._number = 0  # the number of the last result that was shown

    def tell(self, news: News) -> None:
        result, controls = news.result, self._controls
        if result and result.job.find and not result.trigger and self._gate and not self._gate.expect(result):
            controls.alarm(
                "A verdict came too late for the reject signal, and its part went by the gate. "
                f"Move the gate further from the camera, and raise --reject-delay from {self._gate.delay:g}."
            )
        with self._lock:
            self._shown()
            if self._follows_frames:  # a frame's answer can stay valid, or lapse, without a new result
                seen = self._seen if news.online and news.current and news.complete else None
                self._latest = replace(seen, answers=news.current) if seen and seen.job is self._job else None

    def read(self, table: Table, address: int, count: int) -> list[int]:
        with self._lock:
            values = self._table(table)
        if address + count > len(values):
            raise IndexError(address + count - 1)
        return values[address : address + count]

    def write(self, table: Table, address: int, values: Sequence[int]) -> None:
        if table is Table.HOLDING_REGISTERS:
            if address + len(values) > 1:
                raise IndexError(address + len(values) - 1)
            self._want_job(values[0])
            return
        raised = {address + i for i, value in enumerate(values) if value}
        if address + len(values) > BITS or raised - {0, 1}:
            raise IndexError(address + len(values) - 1)
        if 1 in raised:
            self._controls.reset_counts()
        if 0 in raised:
            with self._lock:
                self._awaited, self._answer = self._controls.trigger("modbus"), None
                self._triggers.add(self._awaited)

    @property
    def _follows_frames(self) -> bool:
        return not (self._files or self._controls.triggered or self._job.find)

    def _want_job(self, number: int) -> None:
        """Change to the job with that number. 0 changes nothing, since a PLC's memory starts at 0."""
        controls, before = self._controls, self._controls.job
        try:
            if not number:
                controls.wrong_job = None
            elif controls.change_job(number) is not before:
                self._held_until = 0.0
        except InputError as error:  # the fault stays, or a PLC that ignores the refusal would run the wrong job
            if (reason := f"The PLC cannot have the job that it wants. {error}") != controls.wrong_job:
                log.warning("%s", reason)
            controls.wrong_job = reason
            raise

    def _shown(self) -> tuple[Result | None, bool]:
        """The result that the PLC may act on, and whether there is a fault."""
        controls, now = self._controls, time.monotonic()
        waiting = controls.waiting  # read before `last`, or an old result could pass for that of a new trigger
        if self._job is not controls.job:
            self._job, self._latest = controls.job, None
        if (last := controls.last) and last is not self._seen:
            self._seen = last
            if last.trigger not in self._triggers and not self._follows_frames:
                self._latest = last
        if self._awaited and self._awaited.result.done():
            self._answer, self._held_until = self._awaited.result.result(), now + HOLD_SECONDS
            self._awaited = self._latest = None
        if self._answer and now >= self._held_until and (self._latest or self._answer.job is not self._job):
            self._answer = None
        if fault := controls.fault:  # a fault cancels a pass for good, even after the fault has gone
            self._answer, self._latest = (
                replace(x, error=fault) if x and x.verdict == "pass" else x for x in (self._answer, self._latest)
            )
        if self._answer and now < self._held_until:
            shown: Result | None = self._answer
        else:
            shown = None if self._awaited or waiting else self._answer or self._latest
        if shown and shown.number:
            self._number = shown.number
        return shown, bool(fault)

    def _table(self, table: Table) -> list[int]:
        controls = self._controls
        if table is Table.COILS:
            return [0] * BITS
        if table is Table.HOLDING_REGISTERS:
            return [controls.job.number]
        result, fault = self._shown()
        verdict = 0 if result is None else UNJUDGED if result.error else VERDICTS[result.verdict]
        if table is Table.DISCRETE_INPUTS:
            ready, reject = controls.ready and not fault, self._gate is not None and self._gate.on
            bits = [ready, result is not None, verdict == VERDICTS["pass"], fault, reject]
            return [*map(int, bits)] + [0] * (BITS - len(bits))
        passed, failed, _ = controls.counts
        return [
            controls.heartbeat % WORD,
            self._number % WORD,
            verdict,
            *_first_answer(result),
            self._job.number,
            0,
            *divmod(passed % WORD**2, WORD),
            *divmod(failed % WORD**2, WORD),
        ]


def _first_answer(result: Result | None) -> list[int]:
    """Its class id, its score or confidence in thousandths, and its number of objects."""
    keys = vars(result.answers[0]) if result and result.answers and not result.error else {}
    score = keys.get("score", keys.get("confidence")) or 0
    values = keys.get("class_id") or 0, score * 1000, len(keys.get("objects", ()))
    return [round(min(WORD - 1, max(value, 0))) for value in values]
