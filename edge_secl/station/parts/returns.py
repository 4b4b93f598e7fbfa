"""Parts that have left the view, and that a belt brings back when it backs up. They are not judged again.

To take a new part for an old one would let it pass unjudged, so in any doubt it is new.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from PIL import Image

from edge_secl.station.results import Part

REMEMBERED, SECONDS = 64, 120.0
NEAREST = 8  # the parts that left last come back first, but side by side their order is not known
OPPOSITE = -0.8  # the cosine between two directions
SAME_PLACE, SAME_LOOK = 0.12, 0.3  # as shares of a part's size and brightness


class Likeness(NamedTuple):
    centre: np.ndarray
    size: np.ndarray
    look: np.ndarray

    @classmethod
    def of(cls, part: Part) -> "Likeness":
        corner, size = np.array(part.box[:2]), np.array(part.box[2:])
        look = np.asarray(part.image.resize((5, 5), Image.Resampling.BOX), np.float32) + 1
        return cls(corner + size / 2, size, look / look.mean())

    def doubt(self, other: "Likeness", heading: np.ndarray) -> float:
        """Below 1, both may be one part: they have the same lane, size and look."""
        aside = abs((self.centre - other.centre) @ (heading[1], -heading[0])) / self.size.mean()
        place = max(aside, np.abs(self.size / other.size - 1).max())
        return float(max(place / SAME_PLACE, np.abs(self.look - other.look).max() / SAME_LOOK))


class Gone(NamedTuple):
    likeness: Likeness
    heading: np.ndarray
    time: float


class Returns:
    def __init__(self) -> None:
        self._gone: deque[Gone] = deque(maxlen=REMEMBERED)
        self._through = -np.inf  # when a part last went in at one side and out at the other

    def leave(self, likeness: Likeness, first_heading: np.ndarray, heading: np.ndarray, time: float) -> None:
        if first_heading @ heading > 0:
            self._through = time
        self._gone.append(Gone(likeness, heading, time))

    def empty(self, time: float) -> None:
        """Nothing is in view. Where all parts go back the way that they came, as on a drawer, the next are others."""
        if time - self._through > SECONDS:
            self._gone.clear()

    def is_back(self, likeness: Likeness, heading: np.ndarray, time: float) -> bool:
        """Whether this part, which came in with that `heading`, had left on that side."""
        there = [i for i, x in enumerate(self._gone) if x.heading @ heading < OPPOSITE and time - x.time < SECONDS]
        doubts = {i: likeness.doubt(self._gone[i].likeness, heading) for i in there[-NEAREST:]}
        back = [i for i, doubt in doubts.items() if doubt < 1]
        # A stranger shows that those before it are not coming: they would have come first.
        for i in [min(back, key=doubts.__getitem__)] if back else reversed(there):
            del self._gone[i]
        return bool(back)
