"""A network camera, over HTTP: MJPEG, or one JPEG for each request."""

from contextlib import closing

import av
from av.container import InputContainer

from edge_secl.errors import InputError
from edge_secl.station.addresses import shown
from edge_secl.station.frames import Frames, Source
from edge_secl.station.sources import network
from edge_secl.station.streams import read_stream


def source(text: str, timeout: float) -> Source | None:
    scheme, _, rest = text.strip().partition("://")
    if scheme.lower() not in ("http", "https"):
        return None
    url = f"{scheme.lower()}://{rest}"

    def connect(form: str | None) -> InputContainer:
        container = network.connect(url, timeout, {}, form)
        if (container.duration or 0) >= av.time_base:  # played again and again, it would pass for the present
            container.close()
            raise InputError(f"{shown(url)} is a recording, not a camera. Download it, and watch the file.")
        return container

    def read() -> Frames:
        heard = False
        try:
            with closing(read_stream(lambda: connect(None), shown(url), timeout=timeout)) as frames:
                for frame in frames:
                    heard = heard or frame is not None
                    yield frame
        except av.InvalidDataError:
            # Small cameras wrap their JPEGs in ways that FFmpeg refuses. This reader finds them in any wrapping.
            if not heard:  # or the frames' numbers would start again
                yield from read_stream(lambda: connect("jpeg_pipe"), shown(url), timeout=timeout)
            raise

    return Source(shown(url), read)
