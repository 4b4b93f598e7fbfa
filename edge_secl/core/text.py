"""The pieces of a result in plain words: lines, tables and percentages."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

LISTED = 10  # the most files that plain output lists; there may be thousands
RANGES = "The true figure lies in the bracketed range with a chance of 95%."


class Table(NamedTuple):
    header: Sequence[str]
    rows: Iterable[Sequence[object]]
    left: int = 1  # the first columns hold text and are aligned left; the others hold numbers


Text = list[str | Table]


class Step(NamedTuple):
    """Something that the user may do next."""

    purpose: str
    command: str  # the words after `edge-secl`. {task} stands for the task's name, and {images} for labelled images


def listed(names: Sequence[str]) -> str:
    """The first few names, separated by commas."""
    return ", ".join(names[:LISTED]) + (f" and {len(names) - LISTED} more" if len(names) > LISTED else "")


def number_of(count: int, thing: str) -> str:
    """As in "1 picture" and "2 pictures"."""
    return f"{count} {thing}{'s' * (count != 1)}"


def percent(share: float | None) -> str:
    return "not measured" if share is None else f"{share:.1%}"


def percent_within(share: float | None, bounds: Sequence[float] | None) -> str:
    """A share with its confidence interval, as in "90.0% (82.4% to 95.1%)"."""
    if share is None or not bounds:
        return percent(share)
    return f"{percent(share)} ({percent(bounds[0])} to {percent(bounds[1])})"
