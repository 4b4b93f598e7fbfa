"""The boxes of a lesson, as `teach --box` takes them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from edge_secl.core.names import checked_name, natural_order
from edge_secl.data.images.pixels import picture_size
from edge_secl.data.labels.boxes.marks import Marked, marks_of
from edge_secl.data.labels.listing import Listing
from edge_secl.data.labels.samples import Sample
from edge_secl.errors import ImageError, InputError

GivenBox = str | tuple[str, Sequence[float]]
MOST_BOXES = 1000
SLACK = 1.0  # pixels, by which rounding may take a box over the picture's edge


def given_boxes(boxes: list[str] | None, empty: bool) -> list[str] | None:
    """From the options `--box` and `--empty`. None if neither was given."""
    if boxes and empty:
        raise InputError("--empty says that the picture shows no object, and --box gives one. Leave one of them out.")
    return [] if empty else boxes or None


def parsed(boxes: Iterable[GivenBox]) -> list[Marked]:
    """The boxes as `Marked`, but still in pixels rather than in shares of the picture."""
    found = []
    for given in [boxes] if isinstance(boxes, str) else boxes:
        try:
            label, numbers = given.rsplit("=", 1) if isinstance(given, str) else given
            x, y, width, height = map(float, numbers.split(",") if isinstance(numbers, str) else numbers)
        except (TypeError, ValueError):
            x = y = width = height = math.nan
        if not (math.isfinite(x + y + width + height) and min(width, height) >= 1):
            raise InputError(
                f"A box cannot be {str(given)[:80]!r}. Give LABEL=X,Y,WIDTH,HEIGHT in pixels from the picture's top "
                "left corner, such as screw=40,90,32,30."
            )
        found.append(Marked(checked_name(str(label)), x, y, width, height))
        if len(found) > MOST_BOXES:
            raise InputError(
                f"A lesson takes at most {MOST_BOXES:,} boxes. Teach a part of the picture, with --region."
            )
    return list(dict.fromkeys(found))


def with_boxes(listing: Listing, boxes: Sequence[Marked]) -> Listing:
    """The listing, which must have exactly one picture, with these boxes as that picture's truth."""
    if len(listing.samples) != 1:
        raise InputError(f"Boxes belong to one picture, and this lesson has {len(listing.samples)}. Teach each alone.")
    return replace(listing, samples=[_boxed(listing.samples[0], boxes)])


def with_all_boxes(listing: Listing, boxes: Sequence[Iterable[GivenBox]]) -> Listing:
    """Pictures to learn objects from, each with its own boxes."""
    samples = [_boxed(sample, parsed(own)) for sample, own in zip(listing.samples, boxes, strict=True)]
    names = sorted({mark.label for sample in samples for mark in marks_of(sample)}, key=natural_order)
    return replace(listing, samples=samples, objects=tuple(names))


def _boxed(sample: Sample, boxes: Sequence[Marked]) -> Sample:
    try:
        across, down = picture_size(sample.source)
    except ImageError as error:
        raise ImageError(f"{sample.source}: {error}") from error
    for label, x, y, width, height in boxes:
        if max(-x, -y, x + width - across, y + height - down) > SLACK:
            raise InputError(
                f"The box {label}={x:g},{y:g},{width:g},{height:g} reaches outside this picture of {across} × {down} "
                "pixels. A box is X,Y,WIDTH,HEIGHT, not two corners."
            )
    truth = tuple(Marked(x.label, x.x / across, x.y / down, x.width / across, x.height / down) for x in boxes)
    return replace(sample, truth=truth)
