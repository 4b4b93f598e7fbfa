"""What every output is told, and what it provides."""

import logging
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from PIL import Image

from edge_secl.station.answers import Answer
from edge_secl.station.drift.track import Report
from edge_secl.station.results import Result

log = logging.getLogger(__name__)


class News(NamedTuple):
    """Of one frame, or of a moment without one."""

    online: bool | None  # frames are answered on time; None until the camera has been heard or missed
    current: Sequence[Answer]  # the latest about each task and region
    reported: Sequence[Answer] = ()  # those of this frame that --hold and --on-change let through
    fresh_for: float | None = None  # seconds until this frame is too old
    pictures: Sequence[tuple[Answer, Callable[[], Image.Image | bytes]]] = ()  # all its answers, and what each saw
    drift: Sequence[Report] = ()  # of each task and region
    result: Result | None = None  # of a part, trigger or file; or of a frame that had something to report
    cut: Image.Image | None = None  # a found part, as it was judged
    complete: bool = True  # `current` lacks no task or region that has yet to hold


class Output(AbstractContextManager["Output"]):
    """Making one checks its settings. It is entered for as long as frames are answered."""

    def __init__(self) -> None:
        self.lost: Counter[str] = Counter()  # how many of what, such as "rows could not be written"
        self.failing = False

    def __exit__(self, *_: object) -> None:
        pass

    @abstractmethod
    def tell(self, news: News) -> None:
        """It must not keep the loop waiting, nor raise for a fault that may pass."""

    def lose(self, what: str, count: int, warning: str) -> None:
        """Only the first loss is worth a warning, until `failing` is cleared."""
        self.lost[what] += count
        if not self.failing:
            log.warning("%s", warning)
        self.failing = True
