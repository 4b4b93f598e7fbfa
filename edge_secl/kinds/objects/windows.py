"""The windows that a block trains on: parts of the pictures at other scales, angles and light, with objects pasted in.

Boxes here are rows of left, top, right, bottom, class id and trust, in pixels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from edge_secl.core.framing import Size
from edge_secl.features.cache import Rows

CLASS, TRUST = 4, 5
# How far a box is trusted. It is rough once turned by a free angle, and is ignored if mostly cut off.
EXACT, ROUGH, CUT = 1.0, 0.15, 0.0
WHOLE_ENOUGH = 0.6  # the share of a box's area that must be in the window
ZOOM, STRETCH = 1.5, 1.12  # the most, either way
# Most windows are not mirrored, and upright is by far the commonest angle. So classes that differ only in which way
# they face are still told apart.
MIRRORED, QUARTER_TURNED, FREELY_TURNED = 0.3, 0.45, 0.25
EXPOSURE, COLOUR, GAMMA = 0.25, 0.06, 0.25
ANYWHERE = 0.2  # the share of windows, and of pasted patches, that are not placed on an object
PASTES, CROWDED = 6, 8  # attempts to paste into each window, which stop once it has CROWDED objects
RIM = 0.2  # the margin of background that is pasted with an object and fades out, as a share of its side
GREY = (114, 114, 114)


class Piece(NamedTuple):
    picture: int
    matrix: np.ndarray  # [2, 3]: from the picture's pixels to the window's
    place: tuple[int, int, int, int]  # left, top, right and bottom of what it covers in the window
    rim: float  # pixels


@dataclass(frozen=True)
class Window:
    pieces: tuple[Piece, ...]
    boxes: np.ndarray
    levels: np.ndarray  # [3, 256]: what each channel's values become


@dataclass(frozen=True)
class Windows:
    """Pixels with a row for each window, drawn when it is read."""

    pictures: Rows
    side: int
    windows: Sequence[Window]

    def __len__(self) -> int:
        return len(self.windows)

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"image": np.stack([self._drawn(self.windows[row]) for row in rows])}

    def _drawn(self, window: Window) -> np.ndarray:
        canvas = Image.new("RGB", (self.side, self.side))
        for picture, matrix, (left, top, right, bottom), rim in window.pieces:
            source = Image.fromarray(self.pictures.read(np.array([picture]))["image"][0])
            back = np.linalg.inv(matrix[:, :2])
            affine = np.column_stack([back, back @ ([left, top] - matrix[:, 2])]).ravel().tolist()
            size = right - left, bottom - top
            piece = source.transform(size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR, fillcolor=GREY)
            canvas.paste(piece, (left, top), _fading(size, rim) if rim else None)
        return np.asarray(canvas.point(window.levels.ravel().tolist()))


def _fading(size: tuple[int, int], rim: float) -> Image.Image:
    across, down = (np.minimum(np.arange(side) + 1, side - np.arange(side)) / rim for side in size)
    return Image.fromarray((255 * np.outer(down.clip(0, 1), across.clip(0, 1))).astype(np.uint8))


class Layout:
    """Picks random windows from some pictures, favouring objects of rare classes and those in emptier pictures."""

    def __init__(
        self, boxes: Mapping[int, np.ndarray], shapes: np.ndarray, view: Size, side: int, random: "np.random.Generator"
    ) -> None:
        """`shapes` has each picture's width over its height, before it was squeezed into the `view`."""
        self._boxes, self._view, self._side, self._random = boxes, np.array(view), side, random
        self._squeeze = np.sqrt(shapes * view.height / view.width)
        self._objects = [(row, box) for row, own in boxes.items() for box in own if box[TRUST] == EXACT]
        classes = np.array([box[CLASS] for _, box in self._objects], int)
        crowds = np.array([len(boxes[row]) for row, _ in self._objects])
        odds = np.bincount(classes)[classes] ** -0.6 * crowds**-0.5
        self._odds = odds / odds.sum()

    def window(self) -> Window:
        random, side = self._random, self._side
        picture, box = self._pick(ANYWHERE)
        linear, trust = self._warp(picture)
        spot = random.uniform(0, self._view) if box is None else (box[:2] + box[2:4]) / 2
        # The window stays inside the picture if it can, so the picture's edges are often the window's too.
        low, high = _moved(np.array([[0, 0, *self._view]]), linear, ellipse=False).reshape(2, 2)
        corner = linear @ spot - side * random.uniform(0.2, 0.8, 2)
        corner = corner.clip(np.minimum(low, high - side), np.maximum(low, high - side))
        pieces = [Piece(picture, np.column_stack([linear, -corner]), (0, 0, side, side), 0)]
        boxes = self._seen(pieces[0], trust)
        for _ in range(PASTES):
            if len(boxes) < CROWDED and (pasted := self._paste(boxes, [piece.place for piece in pieces[1:]])):
                pieces.append(pasted[0])
                boxes = np.concatenate([boxes, pasted[1]])
        gains = np.exp(random.uniform(-EXPOSURE, EXPOSURE) + random.uniform(-COLOUR, COLOUR, 3))
        levels = np.outer(gains, np.linspace(0, 1, 256) ** np.exp(random.uniform(-GAMMA, GAMMA)))
        return Window(tuple(pieces), boxes.astype(np.float32), (255 * levels + 0.5).clip(0, 255).astype(np.uint8))

    def _pick(self, anywhere: float) -> tuple[int, np.ndarray | None]:
        if not self._objects or self._random.random() < anywhere:
            return int(self._random.choice(list(self._boxes))), None
        return self._objects[self._random.choice(len(self._objects), p=self._odds)]

    def _warp(self, picture: int) -> tuple[np.ndarray, float]:
        """A random transform and the trust in its boxes.

        It restores the picture's proportions, turns it, and squeezes it like a random other picture.
        """
        random, lot = self._random, self._random.random()
        free = lot < FREELY_TURNED
        angle = random.uniform(0, 4) if free else random.integers(1, 4) * (lot < FREELY_TURNED + QUARTER_TURNED)
        cos, sin = np.cos(angle * np.pi / 2), np.sin(angle * np.pi / 2)
        own = self._squeeze[picture]
        other = self._squeeze[random.choice(list(self._boxes))] * STRETCH ** random.uniform(-0.5, 0.5)
        mirror = -1 if random.random() < MIRRORED else 1
        linear = np.diag([1 / other, other]) @ np.array([[cos, -sin], [sin, cos]]) @ np.diag([mirror * own, 1 / own])
        return linear * ZOOM ** random.uniform(-1, 1), ROUGH if free else EXACT

    def _seen(self, piece: Piece, trust: float) -> np.ndarray:
        """The picture's boxes that show in a piece of it."""
        own = self._boxes[piece.picture]
        moved = _moved(own, piece.matrix[:, :2]) + np.tile(piece.matrix[:, 2], 2)
        inside = moved.clip(np.tile(piece.place[:2], 2), np.tile(piece.place[2:], 2))
        share = _areas(inside) / _areas(moved)
        opaque = np.add(piece.place, np.multiply([1, 1, -1, -1], piece.rim / 2))
        whole = (moved[:, :2] >= opaque[:2]).all(1) & (moved[:, 2:] <= opaque[2:]).all(1)
        trusts = np.where(whole if piece.rim else share >= WHOLE_ENOUGH, np.minimum(own[:, TRUST], trust), CUT)
        return np.column_stack([inside, own[:, CLASS], trusts])[share > 0.1]

    def _paste(self, boxes: np.ndarray, places: list[tuple[int, int, int, int]]) -> tuple[Piece, np.ndarray] | None:
        """An object to paste, or at times a random patch, so that seams give no object away.

        None if there is no room.
        """
        random = self._random
        picture, box = self._pick(0)
        if box is None:
            return None
        linear, trust = self._warp(picture)
        size = np.diff(_moved(box[None], linear).reshape(2, 2), axis=0)[0] * (1 if trust == EXACT else 1.15)
        spot = (box[:2] + box[2:4]) / 2
        if random.random() < ANYWHERE:
            picture, spot = self._pick(1)[0], random.uniform(0, self._view)
        rim = 4 + RIM * size.min()
        size = np.ceil(size + 2 * rim).astype(int)
        if size.max() >= self._side:
            return None
        corners = random.integers(0, self._side - size, (8, 2))
        taken = np.concatenate([boxes[:, :4], np.reshape(places, (-1, 4))])
        apart = (corners[:, None] >= taken[:, 2:]) | (corners[:, None] + size <= taken[:, :2])
        if not len(free := corners[apart.any(2).all(1)]):
            return None
        (left, top), (width, height) = free[0].tolist(), size.tolist()
        matrix = np.column_stack([linear, free[0] + size / 2 - linear @ spot])
        piece = Piece(picture, matrix, (left, top, left + width, top + height), rim)
        return piece, self._seen(piece, trust)


def _moved(boxes: np.ndarray, linear: np.ndarray, ellipse: bool = True) -> np.ndarray:
    """The boxes around what `linear` makes of the boxes, or of the ellipses within them."""
    centres, halves = (boxes[:, :2] + boxes[:, 2:4]) / 2 @ linear.T, (boxes[:, 2:4] - boxes[:, :2]) / 2
    halves = np.sqrt(halves**2 @ (linear**2).T) if ellipse else halves @ np.abs(linear).T
    return np.hstack([centres - halves, centres + halves])


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:4] - boxes[:, :2]).prod(1)
