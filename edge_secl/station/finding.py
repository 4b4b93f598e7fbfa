"""With --find: frames go to a finder, and its parts to the model. Live, neither waits for the other."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from queue import Empty, Queue

from PIL import Image

from edge_secl.device.memory import MIB
from edge_secl.errors import BudgetError, InputError
from edge_secl.station import parts
from edge_secl.station.results import Finder, Part
from edge_secl.station.sources.source import Frame
from edge_secl.station.turns import TICK_SECONDS, Chosen, Line, Turn

BACKLOG = 32  # the most frames that wait for the finder, as far as they fit in BACKLOG_BYTES
BACKLOG_BYTES = 48 * MIB
CUT_BYTES = 32 * MIB  # the most memory for parts that wait for the model; further parts fail
WAITING = 1000  # with this many waiting, failed ones included, the finder pauses and frames are lost
STUCK = "Finding has been stuck for longer than --timeout."
GAP_FRAMES = 3  # losing more frames than this in a row raises a fault, since a part may have slipped by
GAP_SECONDS = 1.0  # the same limit, for a finder that takes only the newest frame


@contextmanager
def each_part(line: Line) -> Iterator[Chosen]:
    if line.camera.source.triggered:
        raise InputError("--find follows parts through a video, and each of a folder's files is one part. Drop it.")
    if line.camera.source.live:
        with _Live(line) as live, line.camera:
            yield live.turns()
    else:
        with closing(line.camera.source.read()) as frames:
            yield _recorded(_Following(line), frames)


class _Following:
    """The finder of the job in force. Jobs that find alike share one, which keeps what it knows of the belt."""

    def __init__(self, line: Line) -> None:
        self._line, self._job = line, line.controls.job
        self._finder: Finder | None = None
        self._last: Frame | None = None
        self._seen = self._skipped = 0
        self.fault: str | None = None  # why the last frame could not be searched

    @property
    def every_frame(self) -> bool:
        return self._finder is None or self._finder.every_frame

    def see(self, frame: Frame) -> Iterator[Turn]:
        try:
            yield from self._see(frame)
        except (InputError, BudgetError) as error:
            self._line.controls.in_view = None
            self.fault = f"No parts can be found. {error}"
            self._line.controls.alarm(self.fault)
        else:
            self.fault = None

    def _see(self, frame: Frame) -> Iterator[Turn]:
        if (job := self._line.controls.job).find != self._job.find:
            yield from self.end()
            self._finder = None
        self._job = job
        assert job.find
        self._finder = self._finder or parts.finder(job.find, lambda: self._line.model.current)
        self._mind_the_gap(frame)
        self._last, self._skipped, self._seen = frame, frame.number - self._seen, self._seen + 1
        found = self._finder.see(frame)
        self._line.controls.in_view = frame, self._finder.followed()
        yield from self._turns(found)

    def end(self) -> list[Turn]:
        self._last = self._line.controls.in_view = None
        return self._turns(self._finder.end()) if self._finder else []

    def _mind_the_gap(self, frame: Frame) -> None:
        if self._last and (lost := frame.number - self._last.number - 1):
            too_long = lost > GAP_FRAMES if self.every_frame else frame.time - self._last.time > GAP_SECONDS
            if too_long:
                self._line.controls.alarm("Frames were lost, so a part may have passed unseen. Lower the frame rate.")

    def _turns(self, found: Sequence[Part]) -> list[Turn]:
        name = self._line.camera.name
        return [Turn(_cut(part, name), self._job, part.box, error=part.error, skipped=self._skipped) for part in found]


def _cut(part: Part, path: str) -> Frame:
    return Frame(part.frame, part.time, path, lambda: part.image)


def _recorded(following: _Following, frames: Iterator[Frame | None]) -> Chosen:
    due = 0.0
    for frame in filter(None, frames):
        yield from following.see(frame)
        if time.monotonic() > due:
            yield None
            due = time.monotonic() + TICK_SECONDS
    yield from following.end()


class _Live:
    """While entered, it finds on a thread of its own."""

    def __init__(self, line: Line) -> None:
        self._camera, self._controls, self._timeout = line.camera, line.controls, line.settings.timeout
        self._following = _Following(line)
        self._frames: deque[Frame | None] = deque()  # None where the frames broke off
        self._room = BACKLOG
        self._changed = threading.Condition()
        self._turns: Queue[tuple[Turn, int]] = Queue()  # each with the bytes of its cut
        self._given = self._taken = 0  # those bytes put in and taken out; one thread writes each count
        self._looked = time.monotonic()
        self._error: Exception | None = None
        self._stopped = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> "_Live":
        self._camera.listeners.append(self._hear)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._thread.join(self._timeout)
        if left := self._turns.qsize():
            self._controls.alarm(f"The station stopped before it had judged {left} of the parts that it found.")

    def turns(self) -> Chosen:
        while self._thread.is_alive() or not self._turns.empty():
            stuck = time.monotonic() - self._looked > self._timeout
            self._controls.blind = STUCK if stuck else self._following.fault
            try:
                turn, size = self._turns.get(timeout=TICK_SECONDS)
            except Empty:
                yield None
            else:
                self._taken += size
                yield turn
        if error := self._error or self._camera.error:
            raise error

    def _hear(self, frame: Frame | None) -> None:
        """Queue a frame, dropping the oldest if there are too many. It runs on the camera's thread."""
        with self._changed:
            if frame or not self._frames or self._frames[-1]:
                self._frames.append(frame)
            while len(waiting := [*filter(None, self._frames)]) > self._room:
                self._frames.remove(waiting[0])
            self._changed.notify()

    def _run(self) -> None:
        try:
            while not self._stopped and not (self._camera.ended and not self._frames):
                with self._changed:
                    self._changed.wait_for(lambda: self._frames, TICK_SECONDS)
                    frames = [self._frames.popleft()] if self._frames else []
                self._looked = time.monotonic()
                for frame in frames:
                    self._show(frame)
            self._show(None)
        except Exception as error:  # for the loop to raise
            self._error = error

    def _show(self, frame: Frame | None) -> None:
        for turn in self._following.see(frame) if frame else self._following.end():
            self._hand_over(turn)
        if frame and not self._following.fault:  # a waiting frame is still YUV, which takes half the bytes of RGB
            fitting = max(2, min(BACKLOG, BACKLOG_BYTES * 2 // (3 * _pixels(frame))))
            self._room = fitting if self._following.every_frame else 1

    def _hand_over(self, turn: Turn) -> None:
        assert turn.frame
        size, held = 4 * _pixels(turn.frame), self._given - self._taken
        if held and held + size > CUT_BYTES:
            reason = "Parts come faster than the model judges them. Slow the belt, or learn at a smaller --size."
            self._controls.alarm(reason)
            turn, size = replace(turn, frame=replace(turn.frame, load=bytes), error=reason), 0
        while self._turns.qsize() >= WAITING and not self._stopped:
            time.sleep(TICK_SECONDS)
        self._given += size
        self._turns.put((turn, size))


def _pixels(frame: Frame) -> int:
    assert isinstance(frame.image, Image.Image)
    return frame.image.width * frame.image.height
