"""What the monitor keeps of a part, and which frames show a new one."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from edge_secl.features.light import light_of, usual_light
from edge_secl.kinds.answers import Prediction
from edge_secl.model.usual import Usual, usual_of

SIDE = 24  # the side of the thumbnails that are compared
CHANGE = 0.06  # a frame shows a new part if a cell changes by this share of the brightest; noise never does
LEAST_CHANGE = 4  # grey levels
REMEMBERED = 6  # so many thumbnails are kept, so that a flickering lamp or a shaking camera makes no new parts


class Look(NamedTuple):
    """The light and a thumbnail of the pixels that a task was given."""

    light: np.ndarray
    thumbnail: np.ndarray

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Look":
        small = Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        return cls(light_of(pixels), np.asarray(small, np.int16))


class Part(NamedTuple):
    group: str  # the class whose usual light it is compared with; "" if the task has only one sort of part
    light: np.ndarray
    novelty: float | None
    score: float | None
    unknown: bool
    bad: bool  # it fails, but not as unknown

    @classmethod
    def of(cls, answer: Prediction, look: Look, by_label: bool) -> "Part":
        group, bad = (answer.label or "") if by_label else "", answer.verdict == "fail" and not answer.unknown
        return cls(group, look.light, answer.novelty, getattr(answer, "score", None), bool(answer.unknown), bad)


class Sightings:
    """Tells which frames show a new part, since a camera may look at one for a thousand frames."""

    def __init__(self) -> None:
        self._last: deque[np.ndarray] = deque(maxlen=REMEMBERED)

    def is_new(self, look: Look) -> bool:
        least = max(LEAST_CHANGE, CHANGE * look.thumbnail.max())
        if any(np.abs(look.thumbnail - earlier).max() <= least for earlier in self._last):
            return False
        self._last.append(look.thumbnail)
        return True


def values_of(parts: Sequence[Part], measure: str) -> np.ndarray:
    return np.array([value for part in parts if (value := getattr(part, measure)) is not None])


def usual_in(parts: Sequence[Part]) -> Usual:
    """What `learn` would have stored, had it seen these."""
    light = usual_light(np.stack([part.light for part in parts]), [part.group for part in parts])
    return {**usual_of(novelty=values_of(parts, "novelty"), score=values_of(parts, "score")), "light": light}
