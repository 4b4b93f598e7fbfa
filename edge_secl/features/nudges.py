"""Nudges: the small changes of light and place that any camera shows from one day to the next."""

import zlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from edge_secl.features.cache import Rows

EXPOSURE, COLOUR = 0.15, 0.05  # the most by which all channels change together, and again each one
SHIFT = 0.04  # of each side
TURN = 3.0  # degrees
LEAST = 0.3  # a nudge is at least this share of each limit above, since a few copies must show the whole range
Border = Literal["edge", "reflect", "plain"]
BORDERS: tuple[Border, ...] = ("edge", "reflect", "plain")


class Nudge(NamedTuple):
    gains: tuple[float, ...]  # of red, green and blue
    shift: tuple[float, ...]  # to the right and down, as shares of the width and height
    turn: float  # degrees

    @classmethod
    def drawn(cls, random: "np.random.Generator") -> "Nudge":
        exposure, right, down, turn = random.uniform(LEAST, 1, 4) * random.choice([-1, 1], 4)
        gains = (1 + EXPOSURE * exposure) * random.uniform(1 - COLOUR, 1 + COLOUR, 3)
        return cls(tuple(gains.tolist()), (SHIFT * right, SHIFT * down), TURN * turn)


@dataclass(frozen=True)
class WithTwins:
    """`pixels`, and from row `first` on each image's twin: a nudged copy of it, made when it is read.

    Twins differ in their border, since what a shift brings into view may be anything.
    """

    pixels: Rows
    first: int

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        images = self.pixels.read(np.where(rows < self.first, rows, rows - self.first))["image"].copy()
        for i in np.flatnonzero(rows >= self.first):
            random = np.random.default_rng([zlib.crc32(images[i].tobytes()), int(rows[i]) - self.first])
            images[i] = nudged(images[i], Nudge.drawn(random), BORDERS[random.integers(3)])
        return {"image": images}


def nudged(image: np.ndarray, nudge: Nudge, border: Border = "edge") -> np.ndarray:
    """uint8 [H, W, 3]. What comes into view continues the picture's edge, mirrors it, or has its median colour."""
    height, width = image.shape[:2]
    cos, sin = np.cos(np.radians(nudge.turn)), np.sin(np.radians(nudge.turn))
    matrix, centre = np.array([[cos, -sin], [sin, cos]]), np.array([width, height]) / 2
    offset = centre - matrix @ (centre + 2 * centre * nudge.shift)
    colour = None
    if border == "plain":
        edge = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
        colour = tuple(np.median(edge, 0).astype(int).tolist())
    else:
        margin = int(np.abs(offset).max() + (abs(sin) + 1 - cos) * max(width, height)) + 3
        image, offset = np.pad(image, ((margin, margin), (margin, margin), (0, 0)), border), offset + margin
    affine = np.column_stack([matrix, offset]).ravel().tolist()
    moved = Image.fromarray(image).transform(
        (width, height), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR, fillcolor=colour
    )
    levels = (np.outer(nudge.gains, np.arange(256)) + 0.5).clip(0, 255).astype(int)
    return np.asarray(moved.point(levels.ravel().tolist()))
