"""A network camera, over RTSP."""

from av.container import InputContainer

from edge_secl.camera.addresses import escaped, shown
from edge_secl.camera.frames import Source
from edge_secl.camera.streams import read_stream
from edge_secl.data.video import open_container

OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # a packet lost over UDP smears the picture until the next key frame
    "allowed_media_types": "video",
    "analyzeduration": "1",  # in microseconds; the default holds the first five seconds back
    "fpsprobesize": "0",
}


def source(text: str, timeout: float) -> Source | None:
    scheme, _, rest = text.strip().partition("://")
    if scheme.lower() not in ("rtsp", "rtsps"):
        return None
    url = f"{scheme.lower()}://{rest}"

    def connect() -> InputContainer:
        return open_container(escaped(url), container_options=OPTIONS, timeout=timeout)

    return Source(shown(url), lambda: read_stream(connect, shown(url), timeout=timeout))
