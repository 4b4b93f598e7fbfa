"""From a video's frames to upright RGB pictures, as a player shows them. PyAV decodes."""

import os
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from edge_secl.errors import InputError

MAX_PIXELS = 8192 * 4320  # of a frame
REMEDY = "Copy it again, or save it as MP4."
File = str | os.PathLike[str] | IO[bytes]
# Before release 19, PyAV must be told to bear tags that are not UTF-8. From then on it has no such argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
Turn = Image.Transpose | None
# By the signs of the display matrix's a, b, c and d (ISO/IEC 14496-12).
_TURNS = {
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class _Converter(threading.local):
    """Setting one up costs more than a conversion, and threads cannot share it."""

    def __init__(self) -> None:
        self.reformat = VideoReformatter().reformat


_converter = _Converter()


@dataclass(frozen=True)
class Decoded:
    """A frame as the decoder left it. Many are never looked at, so RGB is made only on demand."""

    frame: av.VideoFrame
    turn: Turn
    number: int
    seconds: float

    def picture(self) -> Image.Image:
        rgb = _converter.reformat(self.frame, format="rgb24", src_color_range=self.frame.color_range, threads=1)
        picture = Image.fromarray(rgb.to_ndarray())
        return picture if self.turn is None else picture.transpose(self.turn)


def open_container(target: str | IO[bytes], **how: Any) -> InputContainer:
    return av.open(target, "r", **how, **_ANY_TAGS)


def turn_of(frame: av.VideoFrame) -> Turn:
    """What sets the frame upright. Ask once a stream: side data ties a frame into a cycle, which is freed late."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return None
    a, b, _, c, d = np.sign(np.frombuffer(bytes(matrix), np.int32)[:5]).tolist()
    return _TURNS.get((a, b, c, d))


def video_stream(container: InputContainer, name: str) -> av.VideoStream:
    # FFmpeg would play a text file, as a terminal's screen.
    if not container.streams.video or container.format.name == "tty":
        raise InputError(f"{name} has no video in it. Give a video, or a camera.")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        raise InputError(f"{name} is in a codec that cannot be decoded. Use H.264, H.265 or MJPEG.")
    if stream.width * stream.height > MAX_PIXELS:
        raise InputError(f"{name} is {stream.width} × {stream.height} pixels, and the limit is 8K. Scale it down.")
    return stream


def read_video(file: File, name: str) -> Generator[Decoded, None, None]:
    """Every frame of a recording. A damaged frame is left out, and leaves a gap in the numbers."""
    with _opened(file, name) as container:
        frames = _frames(container, video_stream(container, name))
        if (first := next(frames, None)) is None:
            raise InputError(f"{name} has no frame that can be decoded. {REMEDY}")
        yield first
        yield from frames


def extent(file: File, name: str, most: int) -> tuple[int, float]:
    """The frames of a recording, counted up to `most` without decoding; and how many make a second."""
    with _opened(file, name) as container:
        stream = video_stream(container, name)
        return sum(1 for packet in islice(container.demux(stream), most) if packet.size), _rate(stream)


@contextmanager
def _opened(file: File, name: str) -> Iterator[InputContainer]:
    # Without the prefix, FFmpeg takes what stands before a colon in the name for a protocol.
    target = f"file:{Path(file)}" if isinstance(file, str | os.PathLike) else file
    try:
        with open_container(target) as container:
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{name} is not a readable video ({error.strerror}). {REMEDY}") from error


def _rate(stream: av.VideoStream) -> float:
    return float(stream.guessed_rate or 25)


def _frames(container: InputContainer, stream: av.VideoStream) -> Iterator[Decoded]:
    rate = _rate(stream)  # for a bare stream, which has no times
    number, start, turn = 0, None, None
    for packet in container.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            number += 1
            continue
        for frame in frames:
            seconds = number / rate if frame.pts is None else frame.time
            if start is None:
                start, turn = seconds, turn_of(frame)
            yield Decoded(frame, turn, number, round(seconds - start, 6))
            number += 1
