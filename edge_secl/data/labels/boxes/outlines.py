"""From what a file says of an object to a checked box in the upright picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from edge_secl.core.framing import Size
from edge_secl.data.images.pixels import size_and_orientation
from edge_secl.data.images.sources import File
from edge_secl.data.labels.boxes.marks import Marked
from edge_secl.data.labels.samples import Found
from edge_secl.errors import ImageError, InputError

OVERHANG = 0.02  # the share of the picture by which a box may reach over its edge; it is cut there
PROPORTIONS_DIFFER = 0.02
MOST_OBJECTS = 5000  # in one picture


class Outline(NamedTuple):
    place: str  # the file and line
    label: str
    xs: Sequence[float]  # of two corners, or of a polygon's
    ys: Sequence[float]


@dataclass
class Reading:
    """What the label files of one format say about a folder's pictures."""

    names: Found = field(default_factory=Found)  # the classes as they were met, and what is skipped or doubted
    marks: dict[File, tuple[Marked, ...]] = field(default_factory=dict)  # by picture
    files: dict[File, File] = field(default_factory=dict)  # for each picture, the file that gave its boxes
    left_out: list[str] = field(default_factory=list)  # the file and line of each shape that could not be used as a box

    def no_picture(self, labels: object) -> None:
        self.names.skipped[str(labels)] = "These labels are for a picture that is not there."

    def add_shares(self, picture: File, file: File, outlines: Sequence[Outline], orientation: int = 1) -> None:
        if len(outlines) > MOST_OBJECTS:
            raise InputError(f"{file} marks more than {MOST_OBJECTS:,} objects in one picture, which is the limit.")
        boxes = (self._box(_turned(outline, orientation)) for outline in outlines)
        marks = tuple(dict.fromkeys(filter(None, boxes)))  # a box that is written twice is one object
        if self.marks.setdefault(picture, marks) != marks:
            raise InputError(
                f"{picture} has other boxes in {file} than in {self.files[picture]}. Remove the ones that are wrong, "
                "or pick a COCO file with --labels."
            )
        self.files[picture] = file

    def add_pixels(self, picture: File, file: File, outlines: Sequence[Outline], stated: Size) -> None:
        """Add boxes that are given in pixels.

        `stated` is the picture's size according to the label file, or 0 × 0 if it gives none. That shows whether the
        labelling tool turned the picture upright.
        """
        try:
            upright, orientation = size_and_orientation(picture)
        except ImageError as error:
            self.names.skipped[str(picture)] = str(error)
            return
        seen = stated if min(stated) > 0 else upright
        if _alike(seen, upright):
            orientation = 1
        elif orientation < 5 or not _alike(seen, Size(*upright[::-1])):
            raise InputError(
                f"{file} is for a picture of {seen.width} × {seen.height}, and {picture} is {upright.width} × "
                f"{upright.height}. It was turned or cut after it was labelled: put the first one back, or label anew."
            )
        for outline in outlines:
            corners = [*outline.xs, *outline.ys]
            if max(corners) <= 1 + OVERHANG and any(value % 1 for value in corners):
                raise InputError(f"{outline.place}: the box is in shares of the picture, and this form takes pixels.")
        shares = [
            Outline(place, label, [x / seen.width for x in xs], [y / seen.height for y in ys])
            for place, label, xs, ys in outlines
        ]
        self.add_shares(picture, file, shares, orientation)

    def _box(self, outline: Outline) -> Marked | None:
        place, label, xs, ys = outline
        if not all(map(math.isfinite, (*xs, *ys))):
            raise InputError(f"{place}: the box has a value that is no number. Draw it again.")
        spans = [(min(values), max(values)) for values in (xs, ys)]
        for start, end in spans:
            # The corners of a rotated box, a polygon or a circle may lie outside the picture, but its middle may not.
            over = max(-start, end - 1) > OVERHANG and len(xs) == 2
            if over or not 0 <= (start + end) / 2 <= 1:
                raise InputError(
                    f"{place}: the box lies outside the picture. It spans {start:.0%} to {end:.0%} of a side. Correct "
                    "it, and check that these labels are for this picture."
                )
        (left, right), (top, bottom) = ((max(0.0, start), min(1.0, end)) for start, end in spans)
        if right <= left or bottom <= top:
            self.left_out.append(place)
            return None
        return Marked(self.names.label(label, place), left, top, right - left, bottom - top)


def _alike(first: Size, second: Size) -> bool:
    return abs(first.width * second.height / (first.height * second.width) - 1) <= PROPORTIONS_DIFFER


def _turned(outline: Outline, orientation: int) -> Outline:
    """From shares of the picture as it is stored, to shares of it as EXIF's `orientation` shows it."""
    xs, ys = (outline.ys, outline.xs) if orientation >= 5 else (outline.xs, outline.ys)
    return outline._replace(
        xs=[1 - x for x in xs] if orientation in (6, 7) else xs, ys=[1 - y for y in ys] if orientation in (7, 8) else ys
    )
