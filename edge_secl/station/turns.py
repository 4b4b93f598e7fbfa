"""What a trigger is given, and what it gives the loop."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from edge_secl.core.framing import Box
from edge_secl.inference.reloader import Reloader
from edge_secl.station.camera import Camera
from edge_secl.station.controls import Controls
from edge_secl.station.jobs import Job
from edge_secl.station.results import Trigger
from edge_secl.station.settings import WatchSettings
from edge_secl.station.sources.source import Frame

TICK_SECONDS = 0.1  # how often the outputs hear of the camera while there is nothing to answer


class Line(NamedTuple):
    camera: Camera
    settings: WatchSettings
    controls: Controls
    model: Reloader


@dataclass(frozen=True)
class Turn:
    """A frame, part or trigger that must get one result."""

    frame: Frame | None  # for a found part, just its cut-out picture; None for a trigger that got no frame
    job: Job
    box: Box | None = None  # of a found part
    trigger: Trigger | None = None
    error: str | None = None  # why it cannot be judged
    skipped: int = 0  # frames so far that the finder did not see
    since: float = field(default_factory=time.time)


Chosen = Iterator[Frame | Turn | None]  # a bare frame is for the job in force; None is a moment with nothing
