"""`edge_secl.watch`."""

import os
from collections.abc import Generator
from typing import Any

from edge_secl.device.memory import parse_size
from edge_secl.station.answers import Answer
from edge_secl.station.controls import Controls
from edge_secl.station.drift.track import Report
from edge_secl.station.jobs import jobs_of
from edge_secl.station.limits import Limits
from edge_secl.station.loop import Loop
from edge_secl.station.settings import WatchSettings
from edge_secl.station.station import Station


def watch(source: str | os.PathLike[str], store: str | os.PathLike[str] | None = None, **options: Any) -> "Watch":
    """The answers for a video, a camera or a folder's new files. `options` are the fields of `WatchSettings`."""
    return Watch(source, store, WatchSettings(**options))


class Watch:
    """An iterator of answers. The camera and the outputs open with the first answer, and close when it is closed."""

    def __init__(
        self, source: str | os.PathLike[str], store: str | os.PathLike[str] | None, settings: WatchSettings
    ) -> None:
        jobs = jobs_of(settings)
        station = Station(
            store,
            source,
            provider=settings.provider,
            threads=settings.threads,
            limits=None if settings.memory_budget is None else Limits(memory=parse_size(settings.memory_budget)),
            timeout=settings.timeout,
            played=settings.trigger,
            frames=not jobs[0].find,
            awaited=jobs[0].find == "motion" and not jobs[0].tasks,
        )
        self.loop = Loop(station, settings, jobs)
        self._answers = _run(station, self.loop)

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
    def controls(self) -> Controls:
        """For any thread to trigger, change the job, and read or reset the counts."""
        return self.loop.controls

    @property
    def problem(self) -> str | None:
        """Why the last answers are not current. Any thread may ask."""
        return self.loop.problem

    @property
    def drift(self) -> list[Report]:
        """What the drift monitor says of each task and region."""
        return self.loop.drift

    @property
    def lost(self) -> dict[str, int]:
        """How many of each thing the outputs have lost. The counts are complete once it is closed."""
        return dict(self.loop.lost)


def _run(station: Station, loop: Loop) -> Generator[Answer, None, None]:
    with station:
        yield from loop.run()
