"""Recognises parts that left the view and return when the belt backs up, so that they are not judged again.

Taking a new part for an old one would let it pass unjudged, so in any doubt a part counts as new.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from PIL import Image

from edge_secl.station.results import Part

REMEMBERED, SECONDS = 64, 120.0
NEAREST = 8  # a part is compared with this many that left last, since the order of parts side by side is unknown
OPPOSITE = -0.8  # two directions are opposite if their cosine is below this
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
        """How unlike the two are in lane, size and look. Below 1, they may be the same part."""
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
        """Note that nothing is in view. If no part has passed right through lately, as on a drawer, forget them all."""
        if time - self._through > SECONDS:
            self._gone.clear()

    def is_back(self, likeness: Likeness, heading: np.ndarray, time: float) -> bool:
        """Whether this part, which came in with that `heading`, had left on that side."""
        there = [i for i, x in enumerate(self._gone) if x.heading @ heading < OPPOSITE and time - x.time < SECONDS]
        doubts = {i: likeness.doubt(self._gone[i].likeness, heading) for i in there[-NEAREST:]}
        back = [i for i, doubt in doubts.items() if doubt < 1]
        # An unknown part shows that those that left on this side are not coming back, since they would have come first.
        for i in [min(back, key=doubts.__getitem__)] if back else reversed(there):
            del self._gone[i]
        return bool(back)
