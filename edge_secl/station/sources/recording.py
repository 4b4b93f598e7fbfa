"""A video file."""

import logging
import os

from edge_secl.data.images.video import read_video
from edge_secl.station.frames import Frame, Frames, Source

log = logging.getLogger(__name__)


def source(text: str, timeout: float) -> Source | None:
    if not os.path.isfile(text):  # noqa: PTH113 (it does not raise)
        return None
    return Source(text, lambda: read(text, text), live=False)


def read(path: str, name: str) -> Frames:
    for decoded in read_video(path, name, lambda loss: log.warning("%s %s", name, loss)):
        yield Frame(decoded.number, decoded.seconds, name, decoded.picture)
