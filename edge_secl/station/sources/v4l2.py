"""A USB camera: `/dev/video0`, or with FFmpeg's options, `/dev/video0?video_size=1280x720&input_format=mjpeg`."""

from urllib.parse import parse_qsl

from av.container import InputContainer

from edge_secl.data.images.video import open_container
from edge_secl.station.frames import Frames, Source
from edge_secl.station.streams import read_stream

# AVFMT_FLAG_NONBLOCK, which has no name as an option. Without it no time-out ends FFmpeg's wait for a hung camera.
NOT_BLOCKING = {"fflags": "+4"}


def source(text: str, timeout: float) -> Source | None:
    if not text.startswith(("/dev/video", "/dev/v4l/")):
        return None
    device, _, query = text.partition("?")
    return Source(device, lambda: read(device, dict(parse_qsl(query)), timeout))


def read(device: str, options: dict[str, str], timeout: float) -> Frames:
    def connect() -> InputContainer:
        return open_container(device, format="v4l2", container_options=options | NOT_BLOCKING, timeout=timeout)

    return read_stream(connect, device, timeout=timeout, device=True)
