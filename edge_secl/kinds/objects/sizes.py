"""The size of the view, and of the windows that a block trains on. Both follow the objects."""

from collections.abc import Sequence
from math import prod, sqrt

import numpy as np

from edge_secl.core.framing import SIDES, Size

GRID = 32  # the coarsest map's stride, of which each side is a multiple
USUAL_SIDE, USUAL_OBJECT = 448, 1 / 8  # objects an eighth of the picture wide get a view 448 pixels wide
# The view grows by this power as the objects shrink. Large objects need fewer pixels, but must still be told apart.
FOLLOWS = 0.45
LEAST_OBJECT = 16  # the side, in the view's pixels, that each class's usual object should have at least
LEAST_SIDE, MOST_SIDE = 256, 768  # bounds for the side of a square with the view's area
# A picture is enlarged by at most this, and only for objects under so many pixels.
MOST_ENLARGED, LARGE_ENOUGH = 1.6, 32
WINDOWS = (192, 288)  # the least side and the most
AROUND = 2.5  # a window's side, as a multiple of a large object's


def view_for(part: Size, shares: Sequence[float]) -> Size:
    """The view's size, in the proportions of `part`. `shares` has each class's usual side, as a share of the part's."""
    side = USUAL_SIDE * (USUAL_OBJECT / np.exp(np.log(shares).mean())) ** FOLLOWS
    side = np.clip(max(side, LEAST_OBJECT / min(shares)), LEAST_SIDE, MOST_SIDE)
    own = sqrt(prod(part))
    zoom = min(side / own, np.clip(LARGE_ENOUGH / (own * min(shares)), 1, MOST_ENLARGED), SIDES[1] / max(part))
    return on_grid(zoom * part.width, zoom * part.height)


def on_grid(width: float, height: float) -> Size:
    return Size(*(GRID * max(2, round(side / GRID)) for side in (width, height)))


def window_for(view: Size, sides: np.ndarray) -> int:
    """The side of the training windows. `sides` has each object's longer side, in the view's pixels."""
    side = min(np.clip(AROUND * np.quantile(sides, 0.9), *WINDOWS), *view)
    return on_grid(side, side).width
