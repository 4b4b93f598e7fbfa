"""Where frames come from. A kind of source is a file here, and a line in `SOURCES`."""

import os

from edge_secl.errors import InputError
from edge_secl.station.addresses import shown
from edge_secl.station.frames import Source
from edge_secl.station.sources import folder, http, pipe, recording, rtsp, v4l2

# Each takes what the user wrote and the time-out, and gives a `Source` if it is of its kind. The first one wins.
SOURCES = (
    rtsp.source,
    http.source,
    v4l2.source,
    pipe.source,
    folder.source,
    recording.source,
)


def find_source(source: str | os.PathLike[str], timeout: float) -> Source:
    """Nothing is opened yet."""
    text = os.fspath(source)
    for kind in SOURCES:
        if found := kind(text, timeout):
            return found
    raise InputError(
        f"There is no file or folder {shown(text)!r}. A source is a video, a folder, rtsp://HOST/PATH, "
        "http://HOST/PATH, /dev/video0, or - for standard input."
    )
