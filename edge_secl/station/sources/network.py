"""Network cameras. A URL may end in TLS options: `https://HOST/PATH#ca_file=camera.pem`."""

import errno
import re
import ssl
from contextlib import closing
from urllib.parse import parse_qsl

import av
from av.container import InputContainer

from edge_secl.data.images.video import open_container
from edge_secl.errors import InputError
from edge_secl.station.addresses import escaped, shown
from edge_secl.station.sources.source import Frames, Source
from edge_secl.station.sources.streams import PROMPT, read_stream

# TCP is preferred, because a packet lost over UDP smears the picture until the next key frame.
RTSP = {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
UNTRUSTED = (
    "no secure connection, as when its certificate is not trusted. To trust the camera's own, end the URL with "
    "#ca_file=CERTIFICATE.pem, and add &verifyhost=NAME if that is made out to another name"
)


def rtsp(text: str, timeout: float) -> Source | None:
    if not (url := _url(text, "rtsp")):
        return None
    return Source(shown(url), lambda: read_stream(lambda: _connect(url, timeout, RTSP), shown(url), timeout=timeout))


def http(text: str, timeout: float) -> Source | None:
    """MJPEG, or one JPEG for each request."""
    if not (url := _url(text, "http")):
        return None

    def connect(form: str | None) -> InputContainer:
        container = _connect(url, timeout, {}, form)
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


def _url(text: str, wanted: str) -> str:
    """The URL, if its scheme is `wanted` with or without TLS; otherwise empty."""
    scheme, _, rest = text.strip().partition("://")
    return f"{scheme.lower()}://{rest}" if scheme.lower() in (wanted, f"{wanted}s") else ""


def _connect(url: str, timeout: float, options: dict[str, str], form: str | None = None) -> InputContainer:
    address, *ending = re.split("#(?=(?:ca_file|verifyhost|tls_verify)=)", url, maxsplit=1)
    if secure := address.startswith(("https:", "rtsps:")):
        # Before release 9, FFmpeg checks no certificate by default. PyAV's build also does not know where this system
        # keeps its CA certificates.
        authorities = ssl.get_default_verify_paths().cafile
        options = options | {"tls_verify": "1"} | ({"ca_file": authorities} if authorities else {})
        options |= parse_qsl("".join(ending))
    try:
        return open_container(escaped(address), format=form, container_options=PROMPT | options, timeout=timeout)
    except OSError as error:
        if secure and error.errno == errno.EIO:  # FFmpeg reports a bad certificate only as EIO
            raise OSError(errno.EIO, UNTRUSTED) from error
        raise
