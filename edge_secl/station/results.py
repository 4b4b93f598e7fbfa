"""What passes along the line: a part or a trigger, and the one result that each gets."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from PIL import Image

from edge_secl.core.framing import Box
from edge_secl.kinds.answers import ERROR
from edge_secl.station.answers import Answer
from edge_secl.station.jobs import Job
from edge_secl.station.sources.source import Frame


@dataclass(frozen=True)
class Part:
    """One thing that passed the camera, at its best moment."""

    image: Image.Image  # cut as it is to be judged
    box: Box  # where it is in the frame
    frame: int  # that frame's number
    time: float  # and its time
    error: str | None = None  # why it cannot be judged. It is counted, and fails


class Followed(NamedTuple):
    """A part in view."""

    box: Box  # where it is now
    cut: tuple[int, Box] | None  # the `frame` and `box` of its `Part`, once that has been handed over


class Finder(Protocol):
    """Follows parts, and hands each over once. It has a thread to itself, so a slow model does not hold it up."""

    every_frame: bool  # whether live frames queue up for it; if not, it always gets the newest

    def see(self, frame: Frame) -> Sequence[Part]:
        """Take a frame, and return the parts that are ready to judge. An `InputError` or `BudgetError` may pass."""

    def followed(self) -> Sequence[Followed]:
        """The parts in the frame that it saw last."""

    def end(self) -> Sequence[Part]:
        """The frames have stopped: return the parts not yet handed over. After an outage, `see` is called again."""


@dataclass(frozen=True, eq=False)
class Trigger:
    """A request for one result. Any thread may wait for `result`, which is always set in the end."""

    job: Job  # in force when it came
    id: str | None = None  # the caller's own word for it, which the answers repeat
    time: float = field(default_factory=time.time)
    result: "Future[Result]" = field(default_factory=Future)
    told: "Future[Result]" = field(default_factory=Future)  # the same, once every output has it


@dataclass(frozen=True)
class Result:
    """All that a job's tasks say of one part, trigger, file or frame."""

    number: int  # from 1 at each start; 0 for a trigger that was turned away, which is not counted
    job: Job
    time: float  # of its frame: Unix time, or seconds into a recording
    answers: Sequence[Answer] = ()  # in the order of the job's tasks
    error: str | None = None  # why it could not be judged
    box: Box | None = None  # of a found part
    trigger: Trigger | None = None

    @property
    def reason(self) -> str | None:
        """Why it fails: the first reason that a task has."""
        return ERROR if self.error else next((answer.reason for answer in self.answers if answer.reason), None)

    @property
    def verdict(self) -> Literal["pass", "fail"] | None:
        """None where no task has a pass mark."""
        verdicts = {answer.verdict for answer in self.answers}
        return "fail" if self.reason or "fail" in verdicts else "pass" if "pass" in verdicts else None

    def as_json(self) -> dict[str, Any]:
        return {
            "number": self.number,
            "id": self.trigger and self.trigger.id,
            "time": self.time,
            "job": self.job.name,
            "verdict": self.verdict,
            "reason": self.reason,
            "answers": [answer.as_json() for answer in self.answers],
        } | ({"error": self.error} if self.error else {})
