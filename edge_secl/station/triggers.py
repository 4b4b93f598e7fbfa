"""Chooses which of a camera's frames are answered. Each way of choosing is a function that `TRIGGERS` lists.

While entered, it yields the chosen frames or the parts in them, and None for each moment without one. Each is answered
before the next is asked for, unless the source is a recording.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from edge_secl.station.camera import Camera
from edge_secl.station.finding import each_part
from edge_secl.station.requests import on_request
from edge_secl.station.sources.source import Frame
from edge_secl.station.turns import TICK_SECONDS, Chosen, Line

Picked = Iterator[Frame | None]


@contextmanager
def every_frame(line: Line) -> Iterator[Picked]:
    """Every frame of a recording, or always the newest frame of a live camera."""
    if line.camera.source.live:
        with line.camera:
            yield _newest(line.camera)
    else:
        with closing(line.camera.source.read()) as frames:
            yield frames


@contextmanager
def at_a_rate(line: Line) -> Iterator[Picked]:
    assert line.settings.fps
    with every_frame(line) as frames:
        yield (_paced if line.camera.source.live else _thinned)(frames, line.settings.fps)


@contextmanager
def each_arrival(line: Line) -> Iterator[Picked]:
    """Each file waits for its turn, from where the last watcher of this name stopped."""
    pace = at_a_rate if line.settings.fps else every_frame
    with line.camera.source.resume(line.settings.device_name or ""), pace(line) as frames:
        yield frames


# Each trigger, and the condition under which it is used. The first that applies wins.
TRIGGERS: list[tuple[Callable[[Line], AbstractContextManager[Chosen]], Callable[[Line], object]]] = [
    (each_part, lambda line: line.controls.job.find),
    (on_request, lambda line: line.settings.trigger),
    (each_arrival, lambda line: line.camera.source.triggered),
    (at_a_rate, lambda line: line.settings.fps),
    (every_frame, lambda _: True),
]


def _newest(camera: Camera) -> Picked:
    number = -1
    while True:
        ended = camera.ended
        if frame := camera.after(number, TICK_SECONDS):
            number = frame.number
        elif ended:
            break
        yield frame
    if camera.error:
        raise camera.error


def _paced(frames: Picked, fps: float) -> Picked:
    due = time.monotonic()
    for frame in frames:
        if frame:
            due = max(due + 1 / fps, time.monotonic() + 0.5 / fps)
        yield frame
        while (early := due - time.monotonic()) > 0:
            time.sleep(min(early, TICK_SECONDS))
            yield None


def _thinned(frames: Picked, fps: float) -> Picked:
    """The first frame of each 1/fps seconds of the recording."""
    last = None
    for frame in filter(None, frames):
        if (slot := int(frame.time * fps + 1e-3)) != last:  # times are rounded
            last = slot
            yield frame
