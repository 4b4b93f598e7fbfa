"""A network camera, over RTSP."""

from edge_secl.station.addresses import shown
from edge_secl.station.frames import Frames, Source
from edge_secl.station.sources import network
from edge_secl.station.streams import read_stream

OPTIONS = {
    "rtsp_flags": "prefer_tcp",  # a packet lost over UDP smears the picture until the next key frame
    "allowed_media_types": "video",
}


def source(text: str, timeout: float) -> Source | None:
    scheme, _, rest = text.strip().partition("://")
    if scheme.lower() not in ("rtsp", "rtsps"):
        return None
    url = f"{scheme.lower()}://{rest}"

    def read() -> Frames:
        return read_stream(lambda: network.connect(url, timeout, OPTIONS), shown(url), timeout=timeout)

    return Source(shown(url), read)
