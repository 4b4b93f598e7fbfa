"""What the view looks like when it is empty, and where a frame differs from that.

Differences are shares of the background's brightness. Light and exposure are fitted anew to each frame, so they may
change at any speed. How much a cell may differ comes from the belt's own texture and the camera's noise.
"""

import numpy as np

from edge_secl.errors import InputError
from edge_secl.station.parts.ghosts import DARK, edges_of, without_ghosts
from edge_secl.station.parts.masks import blobs_of, blurred, brightness, closed, grown, middle, opened, steps

# The smallest difference that counts: brightness, colour.
LEAST_CHANGE = np.array([0.08, 0.06], np.float32)[:, None, None]
NOISES = 5  # a change must also be this many times the cell's usual difference
MOST_TEXTURE = 0.25  # the most difference that is put down to the belt's texture before the belt has moved
SHADE = 0.6  # a soft shadow takes at most this share of the light
EDGE = 0.12  # a step this large between neighbouring cells is an edge, and no soft shadow
OUTLINED = 0.4  # at least this share of a faint part's outline must be sharp; motion blurs the rest
LEAST_CELLS = 12  # the smallest part
# A part's cells must exceed their allowed differences by this much in all, counted in those allowances. That rules out
# a scuff, which is both small and faint.
LEAST_EXCESS = 50
MOST_THINGS = 256
CALM = 0.03  # the share of cells that may differ between two frames of one scene
RATE = 0.15  # how far the background moves towards a frame; it learns from every second one
YOUNG = 12  # at the start, it learns from each of this many frames


class Background:
    """Pictures are float32 [3, rows, columns]."""

    def __init__(self, first: np.ndarray) -> None:
        self.picture = first.copy()  # always in the light of the first frame
        self.gain = 1.0  # the latest frame's light, relative to the first's
        down, across = np.meshgrid(*(np.linspace(-1, 1, side) for side in first.shape[1:]), indexing="ij")
        self._slopes = np.stack([np.ones_like(down), down, across]).astype(np.float32)
        self._sample = np.arange(down.size).reshape(down.shape)[::4, ::4].ravel()  # the cells that measure the light
        self._noise = np.zeros((2, *down.shape), np.float32)  # each cell's usual difference
        self._covered = np.zeros(down.shape, bool)
        self._before, self._latest, self._frames = first, first, 0
        self._allow()

    def boxes_in(self, frame: np.ndarray) -> np.ndarray:
        """The left, top, right and bottom of each thing in the frame. The background learns from the rest of it."""
        free = self._sample[~self._covered.take(self._sample)]
        free = free if 10 * len(free) > len(self._sample) else self._sample
        light = self._light(frame, free)
        self._before, self._latest, expected = self._latest, frame / light, self.picture * light
        differences, changed = self._compare(frame, expected, free)
        if (mended := without_ghosts(expected, frame, changed, self._edges)) is not None:
            self.picture, expected = mended / light, mended
            self._allow()
            differences, changed = self._compare(frame, expected, free)
        boxes, self._covered = np.zeros((0, 4), int), np.zeros_like(changed)
        if np.count_nonzero(changed) >= LEAST_CELLS:
            blobs = blobs_of(things := self._things(frame, expected, differences, changed))
            if blobs.spanning.any():  # a thin line right across the view is a seam in the belt
                blobs = blobs_of(things & (opened(things, 1) | ~blobs.cells(blobs.spanning)))
            excess = blobs.total((differences / self._allowed).max(0) - 1)
            large = (blobs.areas >= LEAST_CELLS) & (excess >= LEAST_EXCESS)
            if np.count_nonzero(large) > MOST_THINGS:
                raise InputError(f"Over {MOST_THINGS} things move in the picture. Move the camera closer to the parts.")
            boxes, self._covered = _outermost(blobs.boxes[large]), grown(blobs.cells(large), 2)
        self._frames += 1
        if self._frames < YOUNG or self._frames % 2:
            self._learn(differences, changed)
        if self._frames < YOUNG or self._frames % YOUNG == 0:
            self._allow()
        return boxes

    @property
    def calm(self) -> bool:
        """Whether the things on the background stood still between the last two frames."""
        now, before = brightness(self._latest), brightness(self._before)
        moved = np.abs(now - before) > 2 * self._allowed[0] * (before + DARK)
        return bool(np.count_nonzero(moved & self._covered) <= CALM * np.count_nonzero(self._covered))

    def absorb(self, box: np.ndarray) -> None:
        """Make what the latest frame shows in this box part of the background."""
        left, top, right, bottom = np.maximum(0, np.add(box, (-2, -2, 2, 2))).astype(int)
        self.picture[:, top:bottom, left:right] = self._latest[:, top:bottom, left:right]
        self._allow()

    def _light(self, frame: np.ndarray, free: np.ndarray) -> np.ndarray:
        """A gain for each channel that may slope across the view, fitted to the cells that no part covers."""
        slopes = _at(self._slopes, free)
        ratios = _at(frame, free) / _at(self.picture, free)
        gains = middle(ratios)[:, None]
        self.gain, rest = float(gains.mean()), ratios / gains - 1
        misses = np.abs(rest).max(0)
        for _ in range(2):
            near = slopes * (misses <= 2.5 * middle(misses))
            fit = np.linalg.solve(near @ slopes.T + np.eye(3, dtype=np.float32), near @ rest.T).T
            misses = np.abs(rest - fit @ slopes).max(0)
        fit[:, 0] += 1
        return np.maximum(0.01, np.einsum("cs,syx->cyx", gains * fit, self._slopes))

    def _compare(self, frame: np.ndarray, expected: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The differences in brightness and in colour, and the cells where either is more than usual."""
        expected = np.minimum(expected, 256)
        now, before = brightness(frame), brightness(expected)
        colour = np.abs(frame - expected * (now / before)).max(0)
        differences = np.stack([np.abs(now - before), colour]) / (before + DARK)
        # This frame's own noise counts too: a belt's texture shows the moment that the belt starts.
        usual = np.minimum(1.2 * NOISES * middle(_at(differences, free)), SHADE)[:, None, None]
        over = (differences > self._allowed) & (differences > usual)
        return differences, over[0] | over[1]

    def _things(
        self, frame: np.ndarray, expected: np.ndarray, differences: np.ndarray, changed: np.ndarray
    ) -> np.ndarray:
        """The changed cells, without patches of light or shade (which have no outline) and parts' soft shadows."""
        lighter = (brightness(frame) - brightness(expected)) / (brightness(expected) + DARK)
        sharp = steps(np.stack([lighter, differences[1]])) > np.maximum(EDGE, self._allowed[0])
        firm = closed(changed & (sharp | (differences[0] > SHADE) | (differences[1] > 2 * self._allowed[1])))
        blobs = blobs_of(changed := closed(changed))
        firmness, rim = blobs.holding(firm), changed & grown(~changed)
        # A cell is firm if it is clearly no shadow. A faint part has few firm cells, only its outline, so darker cells
        # are trimmed as shadow only from a blob that is largely firm.
        shadows = blobs.cells(firmness >= blobs.areas / 3) & (lighter < 0)
        patches = blobs.cells(blobs.holding(rim & firm) < OUTLINED * blobs.holding(rim))
        return blobs.cells(firmness >= LEAST_CELLS) & (firm | ~(shadows | patches))

    def _learn(self, differences: np.ndarray, changed: np.ndarray) -> None:
        rate = np.float32(max(RATE, 1 / (self._frames + 3))) * ~self._covered
        self._noise += rate * (np.minimum(differences, self._allowed) - self._noise)
        rate[changed] /= 4
        new, old = rate * self._latest, rate * self.picture
        # The total brightness is kept, or during a long stop the free cells would drift away from the covered ones.
        self.picture += new * ((old.sum((1, 2)) + 1) / (new.sum((1, 2)) + 1))[:, None, None] - old

    def _allow(self) -> None:
        """Work out how much each cell may differ, allowing for a texture that starts to move and a
        camera that shakes.
        """
        self._edges = edges_of(self.picture)
        texture = 2.5 * blurred(np.minimum(self._edges, MOST_TEXTURE / 2), 5)
        self._allowed = np.maximum(LEAST_CHANGE, NOISES * blurred(self._noise, 2))
        self._allowed[0] = np.maximum(self._allowed[0], np.minimum(texture, MOST_TEXTURE))
        self._allowed = np.maximum(self._allowed, np.minimum(grown(self._edges) / 2, SHADE))


def _at(picture: np.ndarray, places: np.ndarray) -> np.ndarray:
    return picture.reshape(len(picture), -1).take(places, 1)


def _outermost(boxes: np.ndarray) -> np.ndarray:
    """The boxes without those that lie inside a much larger one, as the middle of a ring does."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    within = (boxes[:, None, :2] >= boxes[:, :2] - 1).all(2) & (boxes[:, None, 2:] <= boxes[:, 2:] + 1).all(2)
    return boxes[~(within & (areas[:, None] < 0.7 * areas)).any(1)]
