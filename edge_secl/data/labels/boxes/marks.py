"""An object that somebody marked in a picture."""

from collections.abc import Iterable
from typing import NamedTuple

from edge_secl.core.framing import Box, Size
from edge_secl.data.labels.samples import Sample

PICTURE = "picture"  # the label of every sample whose `truth` is its objects
LEAST_INSIDE = 0.5  # the share of an object that must lie in a region for it to count there


class Marked(NamedTuple):
    """Its top left corner and its size, in shares of the whole, upright picture."""

    label: str
    x: float
    y: float
    width: float
    height: float


def marks_of(sample: Sample) -> tuple[Marked, ...]:
    assert isinstance(sample.truth, tuple)
    return sample.truth


def within(marks: Iterable[Marked], seen: Box, picture: Size) -> tuple[Marked, ...]:
    """The marks that lie mostly inside the part that is `seen`, clipped to it and measured in shares of it."""
    inside = []
    for mark in marks:
        x, y = (mark.x * picture.width - seen.x) / seen.width, (mark.y * picture.height - seen.y) / seen.height
        width, height = mark.width * picture.width / seen.width, mark.height * picture.height / seen.height
        across, down = min(1.0, x + width) - max(0.0, x), min(1.0, y + height) - max(0.0, y)
        if across > 0 and across * down >= LEAST_INSIDE * width * height:
            inside.append(Marked(mark.label, max(0.0, x), max(0.0, y), across, down))
    return tuple(inside)
