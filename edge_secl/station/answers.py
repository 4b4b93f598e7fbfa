"""What `watch` says about a frame, and which of that is worth reporting."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, make_dataclass
from functools import cache
from typing import Any

from edge_secl.core.framing import Box
from edge_secl.kinds.answers import ERROR, Prediction

Subject = tuple[str | None, str | None]  # a task, or None for the model's pick; and a region's name
OPTIONAL = ("error", "job", "part", "box", "trigger", "trigger_id")


@dataclass(frozen=True, kw_only=True)
class Answer(Prediction):
    """The fields are the keys of `watch --json`."""

    path: str  # the frame's file, or the source without its password
    frame: int | None  # None for a trigger that got none
    time: float  # seconds into a file; Unix time when live
    region: str | None
    skipped: int  # frames so far that were not looked at
    # Why the frame could not be judged; from here on, a field is in the JSON only if it is set.
    error: str | None = None
    job: str | None = None
    part: int | None = None  # from 1
    box: Box | None = None  # where that part is in the frame
    trigger: int | None = None  # from 1; 0 for one that was turned away
    trigger_id: str | None = None  # what its sender called it

    def as_json(self) -> dict[str, Any]:
        keys = {"path": self.path, **asdict(self), "box": self.box and self.box._asdict()}
        return {key: value for key, value in keys.items() if value is not None or key not in OPTIONAL}

    @property
    def finding(self) -> str:
        """The label or, where a kind gives none, what it says instead."""
        return self.label or ", ".join(self.details())

    @property
    def state(self) -> tuple[object, ...]:
        """What `--on-change` and `--hold` compare."""
        return self.task, self.finding, self.unknown, self.verdict, self.error

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by way of `placed`, since the classes that it makes cannot be found by name."""
        return placed, (type(self).__bases__[-1], vars(self))


def placed(kind: type, fields: Mapping[str, Any]) -> Answer:
    """An answer that is also that `kind` of prediction, with the `fields` of both."""
    return _joined(kind)(**fields)


@cache
def _joined(kind: type) -> type[Answer]:
    return Answer if kind is Prediction else make_dataclass("Answer", [], bases=(Answer, kind), frozen=True)


def unjudged(task: str | None, version: int) -> Prediction:
    """What stands in for the prediction where a frame cannot be judged: no class, and a fail."""
    return Prediction(task, None, None, None, {}, None, None, version, verdict="fail", reason=ERROR)


class States:
    """Follows the answer about each subject from frame to frame."""

    def __init__(self, hold: int, on_change: bool) -> None:
        self._hold, self._on_change = hold, on_change
        self._streaks: dict[Subject, tuple[tuple[object, ...], int]] = {}  # a state, and the frames it has lasted
        self.current: dict[Subject, Answer] = {}  # the latest answer that has lasted for --hold frames

    def update(self, answers: Mapping[Subject, Answer]) -> list[Answer]:
        """Takes one frame's answers, and returns those to report."""
        reported = []
        for subject, answer in answers.items():
            state, frames = self._streaks.get(subject, (None, 0))
            frames = frames + 1 if state == answer.state else 1
            self._streaks[subject] = answer.state, frames
            if frames >= self._hold or answer.error:
                earlier, self.current[subject] = self.current.get(subject), answer
                if not self._on_change or earlier is None or earlier.state != answer.state:
                    reported.append(answer)
        return reported

    @property
    def complete(self) -> bool:
        """Whether every subject has an answer that has lasted for --hold frames."""
        return len(self.current) == len(self._streaks)

    def clear(self) -> None:
        """After an outage nothing is known, so the first state is reported again."""
        self._streaks.clear()
        self.current.clear()
