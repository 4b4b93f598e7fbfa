"""Where frames come from. A kind of source is a function, and a line in `SOURCES`."""

import os

from edge_secl.errors import InputError
from edge_secl.station.addresses import shown
from edge_secl.station.sources import folder, local, network
from edge_secl.station.sources.source import Source

# Each takes what the user wrote and the time-out, and returns a `Source` if it recognises it. The first one wins.
SOURCES = [network.rtsp, network.http, local.usb, local.standard_input, local.named_pipe, folder.source, local.video]


def find_source(source: str | os.PathLike[str], timeout: float) -> Source:
    """The source that the user's text names. It is not opened yet."""
    text = os.fspath(source)
    for kind in SOURCES:
        if found := kind(text, timeout):
            return found
    raise InputError(
        f"There is no file or folder {shown(text)!r}. A source is a video, a folder, rtsp://HOST/PATH, "
        "http://HOST/PATH, /dev/video0, or - for standard input."
    )
