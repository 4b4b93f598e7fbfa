"""A source that is read all the time and opened again for ever, of which only the newest frame is kept."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import av

from edge_secl.errors import InputError
from edge_secl.station.settings import TIMEOUT
from edge_secl.station.sources import find_source
from edge_secl.station.sources.source import Frame

RETRY_SECONDS = 0.5
CATCH_UP_SECONDS = 0.2  # a recording that has fallen behind catches up by at most this much
REWIND_SECONDS = 0.03  # the pause before a recording starts again
REFUSALS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError)
LOGIN_RETRY_SECONDS = 30.0
LOGIN_ADVICE = (
    "Check the user and password (write a % in it as %25), and set the camera's digest algorithm to MD5: FFmpeg knows "
    "no other"
)
STARTING = "no frame has come yet"
log = logging.getLogger(__name__)


class Camera:
    """While entered, it reads on a thread of its own. Any thread may ask it.

    with Camera("rtsp://...") as camera:
        if frame := camera.newest():
            predictor.predict(frame.image)

    A recording is played at its own speed, over and over.
    """

    def __init__(self, source: str | os.PathLike[str], timeout: float = TIMEOUT, played: bool = False) -> None:
        """A recording that is to be `played` counts as live."""
        self.source, self._timeout = find_source(source, timeout), timeout
        self.recorded = not self.source.live
        self.source = replace(self.source, live=self.source.live or played)
        # Called on the camera's thread with every frame, and with None where the frames break off. They must be quick.
        self.listeners: list[Callable[[Frame | None], None]] = []
        self.name = self.source.name  # without a password
        self.ended = False  # no more frames will come
        self.error: Exception | None = None  # what ended it, if not the source's own end
        self._frame: Frame | None = None
        self._count = 0
        self._accepted = False  # a frame has come since the last refused login
        self._heard = time.monotonic()
        self._fault: str | None = STARTING
        self._changed, self._stopped = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> "Camera":
        self._heard = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join(self._timeout)

    @property
    def problem(self) -> str | None:
        """Why the camera is not alive."""
        if self._fault is None and not self.source.triggered and time.monotonic() - self._heard > self._timeout:
            return self._silence
        return self._fault

    @property
    def alive(self) -> bool:
        return self.problem is None

    def newest(self) -> Frame | None:
        """None while the camera is not alive: an old frame is never given out."""
        with self._changed:
            return self._frame if self.alive else None

    def after(self, number: int, seconds: float) -> Frame | None:
        """The newest frame, once that is later than frame `number`. None if `seconds` pass first."""

        def later() -> Frame | None:
            frame = self._frame if self.ended else self.newest()
            return frame if frame and frame.number > number else None

        with self._changed:
            self._changed.wait_for(lambda: later() or self.ended, seconds)
            return later()

    @property
    def _silence(self) -> str:
        return f"no frame for {self._timeout:g} s"

    def _reason(self, error: av.FFmpegError | OSError) -> str:
        """The error in words. Its own text is not used, since that quotes the URL with its password."""
        return self._silence if isinstance(error, av.ExitError) else error.strerror or type(error).__name__

    def _run(self) -> None:
        try:
            while not self._stopped.is_set():
                count = self._count
                try:
                    self._read()
                except REFUSALS as error:
                    self._refused(self._reason(error))
                except (av.FFmpegError, OSError) as error:
                    # A camera that sends one picture and hangs up is not gone: the next try will tell.
                    if self._count == count:
                        self._fail(self._reason(error))
                if not self.source.reopens:
                    break
                if self.recorded:
                    self._pass_on(None)
                self._stopped.wait(REWIND_SECONDS if self.recorded and self._count > count else RETRY_SECONDS)
        except Exception as error:  # raised again by whoever asks for frames
            self.error = error
        with self._changed:
            self._fault = str(self.error) if isinstance(self.error, InputError) else "it has ended"
            self.ended = True
            self._changed.notify_all()

    def _refused(self, reason: str) -> None:
        """Handle a refused login.

        Cameras lock out repeated attempts, so only a login that has worked gets one retry.
        """
        if self._accepted:
            self._accepted = False
            self._fail(reason)
            self._stopped.wait(LOGIN_RETRY_SECONDS)
        else:
            outlook = "It is not tried again until a restart, since that could lock this device out."
            self._fail(f"{reason}. {LOGIN_ADVICE}", outlook)
            self._stopped.wait()

    def _read(self) -> None:
        first, started = self._count, time.monotonic()
        with closing(self.source.read()) as frames:
            for frame in frames:
                if frame and self.recorded:
                    # Frames that rushed to make up for a long stall would be lost, with the parts in them.
                    started = max(started, time.monotonic() - frame.time - CATCH_UP_SECONDS)
                    self._stopped.wait(started + frame.time - time.monotonic())
                    frame = replace(frame, time=time.time())
                if self._stopped.is_set():
                    return
                if frame or self.source.triggered:
                    self._hear(frame and replace(frame, number=first + frame.number))
                elif time.monotonic() - self._heard > self._timeout and self._fault in (None, STARTING):
                    self._fail(self._silence)

    def _hear(self, frame: Frame | None) -> None:
        with self._changed:
            if self._fault not in (None, STARTING):
                log.info("%s is back.", self.name)
            self._heard, self._fault = time.monotonic(), None
            if frame:
                self._frame, self._count, self._accepted = frame, frame.number + 1, True
                self._changed.notify_all()
        if frame:
            self._pass_on(frame)

    def _pass_on(self, frame: Frame | None) -> None:
        for listener in self.listeners:
            listener(frame)

    def _fail(self, fault: str, outlook: str = "Trying again.") -> None:
        with self._changed:
            news, self._fault = fault != self._fault, fault
            if not self.source.triggered:  # a part's frame may still await its answer
                self._frame = None
        if news:
            self._pass_on(None)
            log.warning("%s is offline: %s. %s", self.name, fault, outlook)
