"""Sources on this machine: a USB camera, a pipe and a video file."""

import logging
import os
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

import av
from av.container import InputContainer

from edge_secl.data.images.video import open_container, read_video
from edge_secl.errors import InputError
from edge_secl.station.sources.source import Frame, Frames, Source
from edge_secl.station.sources.streams import PROMPT, read_stream

# AVFMT_FLAG_NONBLOCK, which has no name as an option. Without it no time-out ends FFmpeg's wait for a hung camera.
NOT_BLOCKING = {"fflags": "+4"}
# The video gets a descriptor of its own, because nvarguscamerasrc prints to standard output.
EXAMPLE = "gst-launch-1.0 ... ! y4menc ! fdsink fd=3 3>&1 >&2 | edge-secl watch -"
log = logging.getLogger(__name__)


def usb(text: str, timeout: float) -> Source | None:
    """`/dev/video0`, or with FFmpeg's options, `/dev/video0?video_size=1280x720&input_format=mjpeg`."""
    if not text.startswith(("/dev/video", "/dev/v4l/")):
        return None
    device, _, query = text.partition("?")
    return Source(device, lambda: read_device(device, dict(parse_qsl(query)), timeout))


def read_device(device: str, options: dict[str, str], timeout: float) -> Frames:
    connect = partial(open_container, device, format="v4l2", container_options=options | NOT_BLOCKING, timeout=timeout)
    return read_stream(connect, device, timeout=timeout, device=True)


def standard_input(text: str, timeout: float) -> Source | None:
    """A video on standard input, in any format that FFmpeg knows by its first bytes, such as Y4M, MJPEG or MPEG-TS."""
    if text != "-":
        return None
    if os.isatty(0):
        raise InputError(f"Standard input is a terminal. Pipe a video in: {EXAMPLE}")
    if Path("/dev/stdin").is_file():
        return Source("-", lambda: _recorded("/dev/stdin", "-"), live=False)

    def connect() -> InputContainer:
        try:
            return open_container("pipe:0", container_options=PROMPT)
        except av.FFmpegError as error:
            raise InputError(f"Standard input is not a video ({error.strerror}). Pipe one in: {EXAMPLE}") from error

    return Source("-", lambda: read_stream(connect, "-"), reopens=False)


def named_pipe(text: str, timeout: float) -> Source | None:
    if not (os.path.exists(text) and Path(text).is_fifo()):  # noqa: PTH110 (it does not raise)
        return None
    return Source(text, lambda: read_stream(lambda: open_container(f"file:{text}", options=PROMPT), text))


def video(text: str, timeout: float) -> Source | None:
    if not os.path.isfile(text):  # noqa: PTH113 (it does not raise)
        return None
    return Source(text, lambda: _recorded(text, text), live=False)


def _recorded(path: str, name: str) -> Frames:
    for decoded in read_video(path, name, lambda loss: log.warning("%s %s", name, loss)):
        yield Frame.of(decoded, name)
