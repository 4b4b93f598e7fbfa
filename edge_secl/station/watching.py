"""`edge_secl.watch`."""

import os
from typing import Any

from edge_secl.station.answers import Answer
from edge_secl.station.drift.track import Report
from edge_secl.station.loop import Loop
from edge_secl.station.settings import WatchSettings


def watch(source: str | os.PathLike[str], store: str | os.PathLike[str] | None = None, **options: Any) -> "Watch":
    """The answers for a video, a camera or a folder's new files. `options` are the fields of `WatchSettings`."""
    return Watch(Loop(source, store, WatchSettings(**options)))


class Watch:
    """An iterator of answers. The camera and the broker are open from the first until it is closed or dropped."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._answers = loop, loop.run()

    def __iter__(self) -> "Watch":
        return self

    def __next__(self) -> Answer:
        return next(self._answers)

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._answers.close()

    @property
    def problem(self) -> str | None:
        """Why the last answers are not current. Any thread may ask."""
        return self._loop.problem

    @property
    def drift(self) -> list[Report]:
        """What the drift monitor says of each task and region."""
        return self._loop.drift

    @property
    def lost(self) -> dict[str, int]:
        """What the outputs have lost, and how many of it. The counts are complete once it is closed."""
        return dict(self._loop.lost)
