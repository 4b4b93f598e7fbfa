"""A network camera, over HTTP: MJPEG, or one JPEG for each request."""

import av
from av.container import InputContainer

from edge_secl.camera.addresses import escaped, shown
from edge_secl.camera.frames import Source
from edge_secl.camera.streams import read_stream
from edge_secl.data.video import open_container
from edge_secl.errors import InputError

OPTIONS = {"analyzeduration": "1", "fpsprobesize": "0"}


def source(text: str, timeout: float) -> Source | None:
    scheme, _, rest = text.strip().partition("://")
    if scheme.lower() not in ("http", "https"):
        return None
    url = f"{scheme.lower()}://{rest}"

    def connect() -> InputContainer:
        container = open_container(escaped(url), container_options=OPTIONS, timeout=timeout)
        if (container.duration or 0) >= av.time_base:  # played again and again, it would pass for the present
            container.close()
            raise InputError(f"{shown(url)} is a recording, not a camera. Download it, and watch the file.")
        return container

    return Source(shown(url), lambda: read_stream(connect, shown(url), timeout=timeout))
