"""What the page shows of the parts that were just judged, and the parts that it collects. In memory alone."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from PIL import Image

from edge_secl.core.framing import Box, Size, framed
from edge_secl.data.images.pixels import load_picture
from edge_secl.errors import InputError
from edge_secl.station.answers import Answer
from edge_secl.station.outputs.output import News, Output
from edge_secl.station.outputs.rejects import jpeg_of, name_of
from edge_secl.station.parts.following import CUT_OFF
from edge_secl.station.results import Result
from edge_secl.station.trays import Held, Trays

IN_VIEW = 200  # verdicts that are kept, for the parts that the camera may still see
PICTURES = 2  # so that the page can still fetch one when the next has come
Seen = Callable[[], Image.Image | bytes]


class Verdict(NamedTuple):
    cut: tuple[int | None, Box]  # as in `Followed`
    number: int
    verdict: str | None


class Latest(Output):
    """Any thread may read it."""

    def __init__(self, trays: Trays | None) -> None:
        super().__init__()
        self._trays = trays
        self._verdicts: deque[Verdict] = deque(maxlen=IN_VIEW)
        self._pictures: deque[tuple[int, Seen]] = deque(maxlen=PICTURES)

    def verdicts(self) -> dict[tuple[int | None, Box], Verdict]:
        return {each.cut: each for each in self._verdicts.copy()}

    def picture(self, number: int) -> Image.Image | bytes | None:
        """What the first task that failed the part saw, or else the first task."""
        return next((seen() for known, seen in self._pictures.copy() if known == number), None)

    def tell(self, news: News) -> None:
        if not (result := news.result):
            return
        if result.box and result.answers:
            self._verdicts.append(Verdict((result.answers[0].frame, result.box), result.number, result.verdict))
        if news.pictures:
            _, seen = min(news.pictures, key=lambda each: each[0].verdict != "fail")
            self._pictures.append((result.number, seen))
        if self._trays and result.error != CUT_OFF:
            for task in self._trays.collecting():
                for answer, seen in _for_task(task, news):
                    with suppress(InputError):  # a file that is no picture
                        self._trays.collect(task, _held(seen(), result, answer))


def _for_task(task: str, news: News) -> list[tuple[Answer, Seen]]:
    """One picture for each region: the task's own, if it is on the line."""
    own = [each for each in news.pictures if each[0].task == task] or news.pictures
    return list({answer.region: (answer, seen) for answer, seen in own}.values())


def _held(picture: Image.Image | bytes, result: Result, answer: Answer) -> Held:
    data = picture if isinstance(picture, bytes) else jpeg_of(picture)
    size: Size = load_picture(data, framed(16)).size
    return Held(data, size, ", ".join(filter(None, [name_of(result), answer.region])))
