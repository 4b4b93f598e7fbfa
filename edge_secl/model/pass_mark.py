"""The point between pass and fail, and what `tune` measured when it set it."""

from dataclasses import dataclass
from typing import Literal

Goal = Literal["miss", "false_reject"]


@dataclass(frozen=True)
class Tuning:
    goal: Goal
    share: float  # of bad parts that may be missed, or of good ones that may be rejected
    bad_images: int
    missed: int
    good_images: int
    rejected: int
    model: str  # the task's hash just after, or empty once it is learned anew; if it differs, a check is due


@dataclass(frozen=True)
class PassMark:
    good: tuple[int, ...]  # class ids; every other class is bad, and so is one that is added later
    value: float  # an image fails when its kind's score is above this
    tuning: Tuning | None = None
