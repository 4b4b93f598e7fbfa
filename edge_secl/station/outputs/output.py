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
    """What the loop tells each output after a frame, or after a moment without one."""

    online: bool | None  # whether frames are answered on time; None until the camera has sent one or timed out
    current: Sequence[Answer]  # the latest answer for each task and region
    reported: Sequence[Answer] = ()  # this frame's answers that --hold and --on-change let through
    fresh_for: float | None = None  # seconds until this frame is too old
    # All of this frame's answers, each with a function that returns the picture that was judged.
    pictures: Sequence[tuple[Answer, Callable[[], Image.Image | bytes]]] = ()
    drift: Sequence[Report] = ()  # for each task and region
    result: Result | None = None  # the result of a part, trigger or file, or of a frame with something to report
    cut: Image.Image | None = None  # a found part, as it was judged
    complete: bool = True  # False while some task or region has no answer yet, because of --hold


class Output(AbstractContextManager["Output"]):
    """A place where answers go. Making one checks its settings; it is then entered while frames are answered."""

    def __init__(self) -> None:
        # Counts of what was lost, by a description such as "rows could not be written".
        self.lost: Counter[str] = Counter()
        self.failing = False

    def __exit__(self, *_: object) -> None:
        pass

    @abstractmethod
    def tell(self, news: News) -> None:
        """Take the news. This must not keep the loop waiting, nor raise an error for a fault that may pass."""

    def lose(self, what: str, count: int, warning: str) -> None:
        """Count a loss. The `warning` is logged only for the first one, until `failing` is cleared."""
        self.lost[what] += count
        if not self.failing:
            log.warning("%s", warning)
        self.failing = True
