"""Standard input, or a named pipe, in any format that FFmpeg knows by its first bytes: Y4M, MJPEG, MPEG-TS, ..."""

import os
from pathlib import Path

import av
from av.container import InputContainer

from edge_secl.data.images.video import open_container
from edge_secl.errors import InputError
from edge_secl.station.frames import Source
from edge_secl.station.sources import recording
from edge_secl.station.streams import read_stream

OPTIONS = {"analyzeduration": "1", "fpsprobesize": "0"}
# The video gets a descriptor of its own, because nvarguscamerasrc prints to standard output.
EXAMPLE = "gst-launch-1.0 ... ! y4menc ! fdsink fd=3 3>&1 >&2 | edge-secl watch -"


def source(text: str, timeout: float) -> Source | None:
    if text == "-":
        return _standard_input()
    if os.path.exists(text) and Path(text).is_fifo():  # noqa: PTH110 (it does not raise)
        return Source(text, lambda: read_stream(lambda: open_container(f"file:{text}", options=OPTIONS), text))
    return None


def _standard_input() -> Source:
    if os.isatty(0):
        raise InputError(f"Standard input is a terminal. Pipe a video in: {EXAMPLE}")
    if Path("/dev/stdin").is_file():
        return Source("-", lambda: recording.read("/dev/stdin", "-"), live=False)

    def connect() -> InputContainer:
        try:
            return open_container("pipe:0", container_options=OPTIONS)
        except av.FFmpegError as error:
            raise InputError(f"Standard input is not a video ({error.strerror}). Pipe one in: {EXAMPLE}") from error

    return Source("-", lambda: read_stream(connect, "-"), reopens=False)
