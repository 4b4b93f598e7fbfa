"""From a video's frames to upright RGB pictures, as a player shows them. PyAV decodes."""

import os
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition, Stream
from av.video.plane import VideoPlane
from av.video.reformatter import ColorTrc, VideoReformatter
from PIL import Image

from edge_secl.core.framing import Box, Size
from edge_secl.data.images.sources import Unconverted
from edge_secl.errors import InputError

MAX_PIXELS = 8192 * 4320  # of a frame
SLACK_SECONDS = 0.2  # by how much a whole recording may end before the length that its header states
REMEDY = "Copy it again, or save it as MP4."
Warn = Callable[[str], None]  # takes the rest of a sentence that begins with the recording's name
File = str | os.PathLike[str] | IO[bytes]
# Before release 19, PyAV must be told to tolerate tags that are not UTF-8. Later releases have no such argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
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
# The formats that can be cut before they are converted: for each plane, the bytes of 2 pixels and the rows of 2.
_PLANES = {
    **dict.fromkeys(("yuv420p", "yuvj420p"), ((2, 2), (1, 1), (1, 1))),
    **dict.fromkeys(("yuv422p", "yuvj422p"), ((2, 2), (1, 2), (1, 2))),
    "nv12": ((2, 2), (2, 1)),
    "yuyv422": ((4, 2),),
}
MARGIN = 16  # pixels: a cut's own edges, where colours may be filled in differently, lie so far out, on such a grid


class _Converter(threading.local):
    """Each thread's own colour converter. Making one costs more than a conversion, and threads cannot share one."""

    def __init__(self) -> None:
        self.whole, self.part = VideoReformatter(), VideoReformatter()


_converter = _Converter()


@dataclass(frozen=True)
class Display:
    """How a stream's frames are to be shown."""

    aspect: float  # a pixel's width, over its height
    turn: Image.Transpose | None


@dataclass(frozen=True)
class Decoded:
    """A frame as the decoder left it. Many are never looked at, so RGB is made only on demand."""

    frame: av.VideoFrame
    display: Display
    number: int
    seconds: float

    def picture(self) -> Image.Image:
        picture, turn = _rgb(self.frame, self.display.aspect, _converter.whole), self.display.turn
        return picture if turn is None else picture.transpose(turn)

    def unconverted(self) -> Unconverted | None:
        """None where a part's pixels would not be those of `picture`."""
        size = Size(self.frame.width, self.frame.height)
        plain = self.display == Display(1, None) and self.frame.format.name in _PLANES
        return Unconverted(size, self._around) if plain and not (size.width % MARGIN or size.height % 2) else None

    def _around(self, box: Box) -> tuple[Image.Image, Box]:
        frame = self.frame
        left, top = (max(0, (start // MARGIN - 1) * MARGIN) for start in (box.x, box.y))
        right = min(frame.width, ((box.x + box.width) // MARGIN + 2) * MARGIN)
        bottom = min(frame.height, ((box.y + box.height) // MARGIN + 2) * MARGIN)
        part = av.VideoFrame(right - left, bottom - top, frame.format.name)
        part.colorspace, part.color_range = frame.colorspace, frame.color_range
        for source, target, (across, down) in zip(frame.planes, part.planes, _PLANES[frame.format.name], strict=True):
            values = _bytes_of(source)[top * down // 2 : bottom * down // 2, left * across // 2 : right * across // 2]
            _bytes_of(target)[:, : values.shape[1]] = values
        return _rgb(part, 1, _converter.part), Box(left, top, part.width, part.height)


def _bytes_of(plane: VideoPlane) -> np.ndarray:
    return np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, plane.line_size)


def _rgb(frame: av.VideoFrame, aspect: float, converter: VideoReformatter) -> Image.Image:
    width = round(frame.width * aspect)
    rgb = converter.reformat(frame, width, format="rgb24", src_color_range=frame.color_range, threads=1)
    return Image.fromarray(rgb.to_ndarray())


def open_container(target: str | IO[bytes], **how: Any) -> InputContainer:
    return av.open(target, "r", **how, **_ANY_TAGS)


def pixel_aspect(stream: av.VideoStream) -> float:
    return float(stream.sample_aspect_ratio or 1)


def display_of(frame: av.VideoFrame, aspect: float, name: str) -> Display:
    """How a stream's frames are to be shown.

    Call it once a stream: reading a frame's side data makes a reference cycle, which delays freeing the frame.
    """
    # FFmpeg's tone mapping does not give the colours of a photo, and a task may take the difference for a flaw.
    if frame.color_trc in (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084):
        raise InputError(
            f"{name} is HDR video, whose colours do not match a photo's. Switch HDR off and record again. On an "
            "iPhone it is Settings > Camera > Record Video > HDR Video; on Android, the camera's HDR10+ or 10-bit HDR."
        )
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Display(aspect, None)
    a, b, _, c, d = np.sign(np.frombuffer(bytes(matrix), np.int32)[:5]).tolist()
    return Display(aspect, _TURNS.get((a, b, c, d)))


def video_stream(container: InputContainer, name: str) -> av.VideoStream:
    """The main video stream: the largest one with several frames. Cover art and previews are video streams too."""
    films = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    # FFmpeg would play a text file, as a terminal's screen.
    if not films or container.format.name == "tty":
        raise InputError(f"{name} has no video in it. Give a video, or a camera.")
    stream = max(films, key=lambda film: (film.frames != 1, _pixels(film)))
    if (codec := stream.codec_context) is None:
        raise InputError(f"{name} is in a codec that cannot be decoded. Use H.264, H.265 or MJPEG.")
    if _pixels(stream) * max(1, pixel_aspect(stream)) > MAX_PIXELS:
        raise InputError(f"{name} is {codec.width} × {codec.height} pixels, and the limit is 8K. Scale it down.")
    return stream


def _pixels(stream: av.VideoStream) -> int:
    return stream.codec_context.width * stream.codec_context.height if stream.codec_context else 0


def read_video(file: File, name: str, warn: Warn = lambda _: None) -> Generator[Decoded, None, None]:
    """Every frame of a recording. `warn` is told of those that are lost, which leave a gap in the numbers."""
    with _opened(file, name) as container:
        stream = video_stream(container, name)
        rate, number, expected, start, display, reached = _rate(stream), 0, 0, 0.0, None, 0.0
        for packet in container.demux():  # the audio too, since the stated length may be the audio's
            reached = max(reached, _seconds(packet.pts, packet.stream) + _seconds(packet.duration, packet.stream))
            if packet.stream.index != stream.index:
                continue
            frames = None
            with suppress(av.InvalidDataError):
                frames = None if packet.is_corrupt else stream.decode(packet)
            number += frames is None
            for frame in frames or ():
                seconds = number / rate if frame.pts is None else frame.time
                if display is None:
                    start, display = seconds, display_of(frame, pixel_aspect(stream), name)
                if number > expected:
                    warn(f"is damaged before frame {number}. What cannot be decoded is left out.")
                yield Decoded(frame, display, number, round(seconds - start, 6))
                number = expected = number + 1
        missing = (container.duration or 0) / av.time_base - reached if reached else 0
        if not expected:
            raise InputError(f"{name} has no frame that can be decoded. {REMEDY}")
        if number > expected or missing > max(SLACK_SECONDS, 2 * reached / number):
            warn(f"is cut short: it ends early, after {expected} frames. Copy it again to have the rest.")


def frame_times(file: File, name: str, most: int) -> list[float]:
    """The times in seconds of the first `most` frames that are shown. Nothing is decoded."""
    with _opened(file, name) as container:
        stream = video_stream(container, name)
        shown = (packet for packet in container.demux(stream) if packet.size and not packet.is_discard)
        stamps = [packet.pts for packet in islice(shown, most)]
        if None in stamps:
            return [number / _rate(stream) for number in range(len(stamps))]
        return sorted(_seconds(stamp, stream) for stamp in stamps)


def moves(file: File) -> bool:
    """Whether the file is a video with at least two frames. FFmpeg will open almost any bytes, so that is no test."""
    with _opened(file, "The file") as container:
        return len(list(islice(container.decode(video_stream(container, "The file")), 2))) == 2


@contextmanager
def _opened(file: File, name: str) -> Iterator[InputContainer]:
    # Without the prefix, FFmpeg takes what stands before a colon in the name for a protocol.
    target = f"file:{Path(file)}" if isinstance(file, str | os.PathLike) else file
    try:
        # Only files may be opened, because a playlist could name any network address.
        with open_container(target, container_options={"protocol_whitelist": "file"}) as container:
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{name} is not a readable video ({error.strerror}). {REMEDY}") from error


def _rate(stream: av.VideoStream) -> float:
    """Frames a second, for a raw stream whose frames have no times."""
    return float(stream.guessed_rate or 25)


def _seconds(ticks: int | None, stream: Stream) -> float:
    return (ticks or 0) * float(stream.time_base or 0)
