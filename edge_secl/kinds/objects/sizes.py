"""The size of the view, and of the windows that a block trains on. Both follow the objects."""

from collections.abc import Sequence
from math import prod, sqrt

import numpy as np

from edge_secl.core.framing import SIDES, Size

GRID = 32  # the coarsest map's stride, of which each side is a multiple
USUAL_SIDE, USUAL_OBJECT = 448, 1 / 8  # objects of that share of the picture's side get a view of that side
FOLLOWS = 0.45  # the power by which the view grows as they shrink: large ones need less, but must still be told apart
LEAST_OBJECT = 16  # pixels, that the usual object of each class should have
LEAST_SIDE, MOST_SIDE = 256, 768  # of a square of the view's area
MOST_ENLARGED, LARGE_ENOUGH = 1.6, 32  # a picture is enlarged only for objects of fewer pixels than that
WINDOWS = (192, 288)  # the least side and the most
AROUND = 2.5  # a window's side, in large objects


def view_for(part: Size, shares: Sequence[float]) -> Size:
    """In the proportions of `part`. `shares` has, for each class, its usual object's side over that of the part."""
    side = USUAL_SIDE * (USUAL_OBJECT / np.exp(np.log(shares).mean())) ** FOLLOWS
    side = np.clip(max(side, LEAST_OBJECT / min(shares)), LEAST_SIDE, MOST_SIDE)
    own = sqrt(prod(part))
    zoom = min(side / own, np.clip(LARGE_ENOUGH / (own * min(shares)), 1, MOST_ENLARGED), SIDES[1] / max(part))
    return on_grid(zoom * part.width, zoom * part.height)


def on_grid(width: float, height: float) -> Size:
    return Size(*(GRID * max(2, round(side / GRID)) for side in (width, height)))


def window_for(view: Size, sides: np.ndarray) -> int:
    """`sides` are the objects' longer ones, in the view's pixels."""
    side = min(np.clip(AROUND * np.quantile(sides, 0.9), *WINDOWS), *view)
    return on_grid(side, side).width
