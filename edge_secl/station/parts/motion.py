"""`--find motion`: a part is whatever differs from the empty background."""

import numpy as np
from PIL import Image

from edge_secl.errors import InputError
from edge_secl.station.parts.background import Background
from edge_secl.station.parts.following import STOPPED, Follower
from edge_secl.station.parts.ghosts import DARK
from edge_secl.station.parts.track import Sight
from edge_secl.station.results import Followed, Part
from edge_secl.station.sources.source import Frame

CELLS = 16_000  # parts are sought in a copy of the frame with about this many pixels
DAWN = 3.0  # if the light rises this many times, the background was learned in the dark and starts again
WAKING_SECONDS = 1.0  # a camera that has just been opened may give black frames for this long
PASSED_BY = 5  # something that lies still while this many parts go by becomes background


class MotionFinder:
    every_frame = True

    def __init__(self) -> None:
        self._follower = Follower(outlines=True)
        self._background: Background | None = None
        self._size = (0, 0)
        self._first_time: float | None = None
        self._has_seen_light = False

    def see(self, frame: Frame) -> list[Part]:
        sight = Sight.of(frame)
        small, parts = _shrunk(sight.image), []
        if self._background is None or sight.image.size != self._size or self._background.gain > DAWN:
            parts = self.end()
            self._background, self._size = Background(small), sight.image.size
        self._require_light(small, self._background, frame.time)
        cell = np.tile(sight.view / small.shape[:0:-1], 2)
        parts += self._follower.see(sight, self._background.boxes_in(small) * cell)
        for track in list(self._follower.tracks):
            if track.still_for < STOPPED:
                continue
            # Something that stays and reaches from side to side is given as a failed part. A changed scene fails once,
            # and a row of parts with no gaps fails again and again.
            spanning = bool(track.cut_off.reshape(2, 2).all(0).any())
            if self._background.calm if spanning else track.others >= PASSED_BY:
                self._background.absorb(track.box / cell)
            if spanning or track.others >= PASSED_BY:
                parts += self._follower.drop(track, owed=spanning)
        return parts

    def _require_light(self, small: np.ndarray, background: Background, now: float) -> None:
        """A covered lens looks like an empty black belt, so a view counts as covered until something shows in it."""
        if self._first_time is None:
            self._first_time = now
        if small.max() >= DARK:
            self._has_seen_light = True
        elif 2 * small.mean() < background.picture.mean():
            raise InputError("The picture is too dark to find parts in. Check the light, and that the lens is clear.")
        elif not self._has_seen_light and now - self._first_time > WAKING_SECONDS:
            raise InputError(
                "The picture has been black from the start. Check the light, and that the lens is clear. If the belt "
                "itself is black, send one part along it."
            )

    def followed(self) -> list[Followed]:
        return self._follower.followed()

    def end(self) -> list[Part]:
        return self._follower.end()


def _shrunk(image: Image.Image) -> np.ndarray:
    """The small copy of a frame. Its values run from 1 to 256, so that dividing by them is safe."""
    factor = max(1, round((image.width * image.height / CELLS) ** 0.5))
    return np.asarray(image.reduce(factor)).transpose(2, 0, 1).astype(np.float32, order="C") + 1
