"""A USB camera: `/dev/video0`, or with FFmpeg's options, `/dev/video0?video_size=1280x720&input_format=mjpeg`."""

from urllib.parse import parse_qsl

from av.container import InputContainer

from edge_secl.camera.frames import Source
from edge_secl.camera.streams import read_stream
from edge_secl.data.video import open_container


def source(text: str, timeout: float) -> Source | None:
    if not text.startswith(("/dev/video", "/dev/v4l/")):
        return None
    device, _, query = text.partition("?")

    def connect() -> InputContainer:
        return open_container(device, format="v4l2", container_options=dict(parse_qsl(query)), timeout=timeout)

    return Source(device, lambda: read_stream(connect, device, borrowed=True))
