"""Which of a camera's frames are answered. A trigger is a function, and a line in `TRIGGERS`.

While it is entered, it gives those frames, and None for each moment without one. Each is answered before the next is
asked for, unless the source is a recording.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from edge_secl.station.camera import Camera
from edge_secl.station.settings import WatchSettings
from edge_secl.station.sources.source import Frame, Source

TICK_SECONDS = 0.1  # how often the outputs hear of the camera while no frame comes
Chosen = Iterator[Frame | None]
Trigger = Callable[[Camera, WatchSettings], AbstractContextManager[Chosen]]


@contextmanager
def every_frame(camera: Camera, _: WatchSettings) -> Iterator[Chosen]:
    """All of a recording's, and always a live camera's newest."""
    if camera.source.live:
        with camera:
            yield _newest(camera)
    else:
        with closing(camera.source.read()) as frames:
            yield frames


@contextmanager
def at_a_rate(camera: Camera, settings: WatchSettings) -> Iterator[Chosen]:
    assert settings.fps
    with every_frame(camera, settings) as frames:
        yield (_paced if camera.source.live else _thinned)(frames, settings.fps)


@contextmanager
def each_arrival(camera: Camera, settings: WatchSettings) -> Iterator[Chosen]:
    """Each file waits for its turn, from where the last watcher of this name stopped."""
    pace = at_a_rate if settings.fps else every_frame
    with camera.source.resume(settings.device_name or ""), pace(camera, settings) as frames:
        yield frames


# Each trigger, and when it is the one. The first wins.
TRIGGERS: list[tuple[Trigger, Callable[[Source, WatchSettings], object]]] = [
    (each_arrival, lambda source, _: source.triggered),
    (at_a_rate, lambda _, settings: settings.fps),
    (every_frame, lambda *_: True),
]


def _newest(camera: Camera) -> Chosen:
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


def _paced(frames: Chosen, fps: float) -> Chosen:
    due = time.monotonic()
    for frame in frames:
        if frame:
            due = max(due + 1 / fps, time.monotonic() + 0.5 / fps)
        yield frame
        while (early := due - time.monotonic()) > 0:
            time.sleep(min(early, TICK_SECONDS))
            yield None


def _thinned(frames: Chosen, fps: float) -> Chosen:
    """The first frame of each 1/fps seconds of the recording."""
    last = None
    for frame in filter(None, frames):
        if (slot := int(frame.time * fps + 1e-3)) != last:  # times are rounded
            last = slot
            yield frame
