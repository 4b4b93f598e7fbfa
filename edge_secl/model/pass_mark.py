"""The point between pass and fail, and what `tune` measured when it set it."""

from dataclasses import dataclass
from typing import Literal

Goal = Literal["miss", "false_reject"]
Ranges = dict[str, list[int | None]]  # a class, and the least and the most objects of it; None is no limit


@dataclass(frozen=True)
class Tuning:
    goal: Goal
    share: float  # of bad parts that may be missed, or of good ones that may be rejected
    bad_images: int
    missed: int
    good_images: int
    rejected: int
    # The task's hash just after tuning, or empty once it is learned anew. If the hash differs now, a check is due.
    model: str


@dataclass(frozen=True)
class Expected:
    """How many objects of a class a picture that passes has."""

    label: str
    least: int
    most: int | None


@dataclass(frozen=True)
class PassMark:
    good: tuple[int, ...]  # class ids; every other class is bad, and so is one that is added later
    value: float  # an image fails when its kind's score is above this
    tuning: Tuning | None = None
    expected: tuple[Expected, ...] = ()  # for a kind that counts; it then has no good classes

    @property
    def ranges(self) -> Ranges | None:
        return {x.label: [x.least, x.most] for x in self.expected} or None


def counts_in_words(ranges: Ranges) -> str:
    return ", ".join(f"{_range_in_words(*bounds)} {label}" for label, bounds in ranges.items())


def _range_in_words(least: int | None, most: int | None) -> str:
    if most is None:
        return f"at least {least}"
    return f"{least} to {most}" if least != most else str(most or "no")
