"""Results in words, before they are printed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

LISTED = 10  # the files that plain output names, where there may be thousands


class Table(NamedTuple):
    header: Sequence[str]
    rows: Iterable[Sequence[object]]
    left: int = 1  # so many columns are text, and the others numbers


Text = list[str | Table]


def percent(share: float | None) -> str:
    return "not measured" if share is None else f"{share:.1%}"
