"""One part's way through the view, and its best picture so far."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from edge_secl.core.framing import Box
from edge_secl.inference.cutting import cut_out
from edge_secl.station.parts.matching import centres, sizes
from edge_secl.station.results import Part
from edge_secl.station.sources.source import Frame

GRAZE = 0.04  # a box may vary by this share of the part's size and still be whole
JITTER = 0.015  # a box that moves less than this share of the view's longer side lies still
TRAVEL = 0.06  # one that has moved by this share has a direction


class Sight(NamedTuple):
    """A frame whose picture has been decoded."""

    image: Image.Image
    number: int
    time: float

    @classmethod
    def of(cls, frame: Frame) -> "Sight":
        assert isinstance(frame.image, Image.Image), "a folder's files are parts already"
        return cls(frame.image, frame.number, frame.time)

    @property
    def view(self) -> np.ndarray:
        return np.array(self.image.size, float)


@dataclass(eq=False)
class Track:
    box: np.ndarray  # left, top, right, bottom
    view: np.ndarray  # width, height
    seen: tuple[int, float]  # the number and time of the last frame that showed it
    speed: np.ndarray  # pixels a frame
    margin: float  # the background that is cut out with it on each side, as a share of its size
    sightings: int = 1
    misses: int = 0  # frames since it was last seen
    splits: int = 0  # frames in a row that showed it in pieces
    wholes: int = 0  # sightings in which all of it was in view
    done: bool = False  # whether its picture has been handed over to be judged
    cut: tuple[int, Box] | None = None  # the frame and box of that picture
    best: Part | None = None
    way: np.ndarray = field(default_factory=lambda: np.zeros(2))  # how far it has come
    heading: np.ndarray | None = None  # its latest direction, of length 1
    first_heading: np.ndarray | None = None
    others: int = 0  # parts that were handed over since it last moved

    def __post_init__(self) -> None:
        self.start, self.moved = centres(self.box), self.seen[1]  # where it was first seen, and when it last moved
        self.cut_off = _at_edge(self.box, self.view)  # for each side of its box, whether the view ends there
        self.whole, self._best_whole = not self.cut_off.any(), False
        self._rest, self._turn, self._size = self.way, self.way, sizes(self.box) * self.whole

    @property
    def still_for(self) -> float:
        return self.seen[1] - self.moved

    def expected(self, number: int) -> np.ndarray:
        """Where its box should be in that frame. A part that is coming in still reaches back to the edge."""
        moved, cut_off = self.box + np.tile(self.speed, 2) * (number - self.seen[0]), self.cut_off
        moved[:2] = np.where(cut_off[:2], np.minimum(0, moved[:2]), moved[:2])
        moved[2:] = np.where(cut_off[2:], np.maximum(self.view, moved[2:]), moved[2:])
        return moved

    def move(self, box: np.ndarray, sight: Sight) -> None:
        # Only the sides that were in view both times tell how far it went.
        cut_off = _at_edge(box, self.view)
        free = ~(self.cut_off | cut_off).reshape(2, 2)
        shifts, frames = (box - self.box).reshape(2, 2), max(1, sight.number - self.seen[0])
        step = np.where(free.any(0), (shifts * free).sum(0) / np.maximum(1, free.sum(0)), shifts.mean(0))
        jolted = self.sightings == 1 or np.linalg.norm(step / frames - self.speed) > JITTER * self.view.max()
        self.speed = step / frames if jolted else (self.speed + step / frames) / 2
        self.box, self.seen, self.way = box, (sight.number, sight.time), self.way + step
        self.sightings, self.misses, self.cut_off = self.sightings + 1, 0, cut_off
        self._size = self._size if cut_off.any() else sizes(box)
        # A part that touches an edge is still whole, as long as it keeps the size that it had away from the edge.
        kept = np.abs(sizes(box) - self._size) <= GRAZE * self._size
        self.whole = bool((kept | ~cut_off.reshape(2, 2).any(0)).all())
        if np.linalg.norm(self.way - self._rest) > JITTER * self.view.max():
            self._rest, self.moved, self.others = self.way, sight.time, 0
        if (length := np.linalg.norm(self.way - self._turn)) > TRAVEL * self.view.max():
            self.heading, self._turn = (self.way - self._turn) / length, self.way
            self.first_heading = self.heading if self.first_heading is None else self.first_heading

    def to_middle(self, centre: np.ndarray) -> float:
        """How far the middle of the view is ahead of `centre`; with no direction yet, how far off it is."""
        if self.heading is None:
            return float(np.linalg.norm(self.view / 2 - centre))
        along = self.way if self.way @ self.heading > TRAVEL * self.view.max() else self.heading
        return float((self.view / 2 - centre) @ along / np.linalg.norm(along))

    def consider(self, sight: Sight, *, settled: bool = False) -> None:
        """Keep this frame's cut if it is the best yet: whole, and then nearest the middle or `settled`."""
        self.wholes += self.whole
        if self.done or self._best_whole > self.whole:
            return
        if self.best and self._best_whole == self.whole and not settled:
            x, y, width, height = self.best.box
            if abs(self.to_middle(centres(self.box))) >= abs(self.to_middle(np.array([x + width / 2, y + height / 2]))):
                return
        size = np.minimum(self.view, np.rint(sizes(self.box) + 2 * self.margin * np.sqrt(sizes(self.box).prod())))
        corner = np.rint(centres(self.box) - size / 2).clip(0, self.view - size)
        box = Box(*(int(value) for value in (*corner, *size)))
        self.best, self._best_whole = Part(cut_out(sight.image, box), box, sight.number, sight.time), self.whole

    @property
    def past_its_best(self) -> bool:
        """Whether the next frame would show it no nearer the middle."""
        return self.heading is not None and self.to_middle(centres(self.box) + self.speed / 2) <= 0

    @property
    def crossed(self) -> bool:
        """Whether it has come from one side of the middle to the other."""
        return self.heading is not None and self.to_middle(self.start) > 0 >= self.to_middle(centres(self.box))


def _at_edge(box: np.ndarray, view: np.ndarray) -> np.ndarray:
    return np.concatenate([box[:2] < 1, box[2:] > view - 1])
