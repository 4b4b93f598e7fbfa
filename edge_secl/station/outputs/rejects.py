"""The pictures of the latest parts that failed, for the page. They are in memory alone."""

import io
import threading
from collections import deque
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from PIL import Image

from edge_secl.errors import InputError
from edge_secl.station.outputs.output import News, Output
from edge_secl.station.results import Result

MOST = 50
SIDE = 1280


class Reject(NamedTuple):
    result: dict[str, Any]  # as JSON
    picture: bytes | None  # None if it had none, or one too large
    media_type: str


class Rejects(Output):
    """Any thread may read them."""

    def __init__(self, limit: int) -> None:
        """`limit` is for all the pictures, in bytes."""
        super().__init__()
        self._limit, self._lock = limit, threading.Lock()
        self._held: deque[Reject] = deque(maxlen=MOST)

    def newest_first(self) -> list[Reject]:
        with self._lock:
            return [*reversed(self._held)]

    def tell(self, news: News) -> None:
        if not news.result or news.result.verdict != "fail":
            return
        data, media_type = None, "application/octet-stream"  # a dropped file goes as it is
        if failed := [picture for answer, picture in news.pictures if answer.verdict == "fail"]:
            with suppress(InputError):
                picture = failed[0]()
                data, media_type = (
                    (picture, media_type) if isinstance(picture, bytes) else (jpeg_of(picture), "image/jpeg")
                )
        with self._lock:
            self._held.append(
                Reject(described(news.result), data if len(data or b"") <= self._limit else None, media_type)
            )
            while sum(len(reject.picture or b"") for reject in self._held) > self._limit:
                self._held.popleft()


def described(result: Result) -> dict[str, Any]:
    return result.as_json() | {"name": name_of(result)}


def name_of(result: Result) -> str:
    """What a part's picture is listed as, in a tray and in a lesson."""
    return f"part {result.number} at {datetime.fromtimestamp(result.time):%Y-%m-%d %H:%M:%S}"


def jpeg_of(picture: Image.Image) -> bytes:
    """Close to lossless, since the model may be taught it."""
    if (factor := -(-max(picture.size) // SIDE)) > 1:
        picture = picture.reduce(factor)
    picture.save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return file.getvalue()
