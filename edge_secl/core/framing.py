"""How a picture becomes a model's pixels: the part of it that is cut out, the size, and the range of 16-bit values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edge_secl.errors import ImageError, InputError

SIDES = (16, 1024)  # the shortest and the longest side that a model's input may have, in pixels
PROPORTIONS_DIFFER = 0.01


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return str(self.width) if self.width == self.height else f"{self.width}x{self.height}"

    @classmethod
    def parse(cls, given: int | str | Sequence[int]) -> "Size":
        """From 128, "160x96" or (160, 96)."""
        text = "x".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        found = re.fullmatch(r"\s*(\d{1,9})(?:\s*[xX×]\s*(\d{1,9}))?\s*", text)
        if not found or not all(SIDES[0] <= int(side) <= SIDES[1] for side in found.groups() if side):
            raise InputError(
                f"--size cannot be {given}. Give a value between {SIDES[0]} and {SIDES[1]}, or two as WIDTHxHEIGHT."
            )
        return cls(int(found[1]), int(found[2] or found[1]))


class Box(NamedTuple):
    """A part of an upright picture, in its pixels."""

    x: int
    y: int
    width: int
    height: int

    def __str__(self) -> str:
        return ",".join(map(str, self))

    @classmethod
    def parse(cls, given: str | Sequence[int]) -> "Box":
        """From "40,90,120,240" or four numbers."""
        text = given if isinstance(given, str) else ",".join(map(str, given))
        found = re.fullmatch(r"[\s(\[]*" + r"\s*,\s*".join([r"(\d{1,9})"] * 4) + r"[\s)\]]*", text)
        if not found or not int(found[3]) or not int(found[4]):
            raise InputError(
                f"A region cannot be {text[:60]!r}. Give X,Y,WIDTH,HEIGHT in whole pixels from the picture's top left "
                "corner, such as 40,90,120,240."
            )
        return cls(*map(int, found.groups()))

    def within(self, picture: Size) -> "Box":
        if self.x + self.width > picture.width or self.y + self.height > picture.height:
            raise ImageError(
                f"The region {self} reaches outside this picture of {picture.width} × {picture.height} pixels. A "
                "region is X,Y,WIDTH,HEIGHT, not two corners."
            )
        return self


@dataclass(frozen=True)
class Region:
    """A box as fractions of the picture that it was drawn in, so that a camera's smaller stream works too."""

    x: float
    y: float
    width: float
    height: float
    picture_width: int
    picture_height: int

    @classmethod
    def of(cls, box: Box, picture: Size) -> "Region":
        across, down = picture
        box.within(picture)
        return cls(box.x / across, box.y / down, box.width / across, box.height / down, across, down)

    @property
    def drawn(self) -> Box:
        return self.within(Size(self.picture_width, self.picture_height))

    def within(self, picture: Size) -> Box:
        across, down = picture
        if abs(across * self.picture_height / (down * self.picture_width) - 1) > PROPORTIONS_DIFFER:
            raise ImageError(
                f"This picture is {across} × {down}, and the task's region was set in one of {self.picture_width} × "
                f"{self.picture_height}. Give a picture of those proportions, or a --region for this one."
            )
        x, y = min(round(self.x * across), across - 1), min(round(self.y * down), down - 1)
        right, bottom = round((self.x + self.width) * across), round((self.y + self.height) * down)
        return Box(x, y, max(1, right - x), max(1, bottom - y))


@dataclass(frozen=True)
class Framing:
    size: Size
    pixel_min: int = 0  # the value that is black in a 16-bit image
    pixel_max: int = 65535
    region: Region | Box | None = None  # a task's, or one that is given with the picture

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape of one image's array of pixels."""
        return self.size.height, self.size.width, 3

    def box(self, picture: Size) -> Box:
        """The part of `picture` that the model sees."""
        return self.region.within(picture) if self.region else Box(0, 0, *picture)


def framed(framing: Framing | int) -> Framing:
    """The argument as a `Framing`. A number stands for the whole picture, scaled to a square of that side."""
    return framing if isinstance(framing, Framing) else Framing(Size(framing, framing))
