"""What every source of frames gives."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from PIL import Image

from edge_secl.data.images.sources import Unconverted

if TYPE_CHECKING:  # PyAV is large, and a service with no camera does without it
    from edge_secl.data.images.video import Decoded


@dataclass(frozen=True)
class Frame:
    number: int  # from 0; frames that were skipped leave gaps
    time: float  # seconds into a recording; when live, the Unix time at which it arrived
    path: str  # its file, or the source's name
    load: Callable[[], Image.Image | bytes]
    done: Callable[[], None] = lambda: None  # to be called once its answers are out
    unconverted: Unconverted | None = None  # the same picture, for tasks that look only at parts of it

    @classmethod
    def of(cls, decoded: "Decoded", path: str) -> "Frame":
        return cls(decoded.number, decoded.seconds, path, decoded.picture, unconverted=decoded.unconverted())

    @cached_property
    def image(self) -> Image.Image | bytes:
        """For `Predictor.predict`: an upright RGB picture, or the bytes of an image file."""
        return self.load()


Frames = Generator[Frame | None, None, None]


@dataclass(frozen=True)
class Source:
    name: str  # safe to show: it has no password
    # Yields one connection's frames, and None now and then while it waits. It raises `OSError` or `av.FFmpegError` for
    # a fault that may pass, and `InputError` for one that will not.
    read: Callable[[], Frames]
    live: bool = True
    reopens: bool = True  # False where the end of the frames is the end of the source
    triggered: bool = False  # a frame comes when a part does: each one counts, and silence is no fault
    # While this is entered, each frame waits until the one before is `done`, and the source goes on from where the
    # last watcher of that name stopped.
    resume: Callable[[str], AbstractContextManager[object]] = nullcontext
    lost: Callable[[], int] = lambda: 0  # how many of a triggered source's frames vanished before they were read
