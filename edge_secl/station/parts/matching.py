"""Matches this frame's boxes to the last frame's. A box is left, top, right and bottom, in pixels."""

import numpy as np

LEAST_OVERLAP = 0.25
SURE = 0.5  # boxes that overlap this much are surely the same part
REACH = 0.4  # the farthest that a part moves between two frames, as a share of the view's longer side


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def shared(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The area that each of `some` has in common with each of `others`."""
    sides = np.minimum(some[:, None, 2:], others[:, 2:]) - np.maximum(some[:, None, :2], others[:, :2])
    return sides.clip(0).prod(2)


def overlaps(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union."""
    common = shared(some, others)
    return common / np.maximum(1, sizes(some).prod(1)[:, None] + sizes(others).prod(1) - common)


def pairs(expected: np.ndarray, found: np.ndarray, view: np.ndarray, loose: np.ndarray) -> dict[int, int]:
    """Maps rows of `expected` to the rows of `found` that match. `loose` marks those whose speed is not known yet."""
    if not len(expected) or not len(found):
        return {}
    limits = np.tile(view, 2)
    scores = overlaps(expected.clip(0, limits), found)
    # In a row of identical parts, a shift by one whole part would also fit. So a shift of all boxes is tried only when
    # few match without it.
    if 2 * np.count_nonzero(scores.max(1) >= SURE) < min(scores.shape):
        expected = expected + np.tile(_jolt(expected, found, view), 2)
        scores = np.maximum(scores, overlaps(expected.clip(0, limits), found))
    # A part that is just coming in shows only a sliver. Its next box either contains that sliver or lies ahead of it.
    held = shared(expected.clip(0, limits), found) / np.maximum(1, sizes(expected.clip(0, limits)).prod(1))[:, None]
    offsets = np.abs(centres(expected)[:, None] - centres(found))
    alike = np.abs(np.log(sizes(expected).clip(1)[:, None] / sizes(found).clip(1))) < 0.4
    at_edge = (expected[:, :2] <= 0) | (expected[:, 2:] >= view)
    level = alike & (offsets < sizes(found) / 2)
    follows = alike.all(2) | (at_edge[:, None] & level[..., ::-1]).any(2)
    nearness = 1 - np.linalg.norm(offsets, axis=2) / (REACH * view.max())
    guesses = np.where(held > SURE, 1, nearness * (loose[:, None] & follows))
    scores = np.where(scores >= LEAST_OVERLAP, 1 + scores, guesses)
    paired: dict[int, int] = {}
    for row, column in sorted(np.argwhere(scores > 0).tolist(), key=lambda place: -scores[place[0], place[1]]):
        if row not in paired and column not in paired.values():
            paired[row] = column
    return paired


def _jolt(expected: np.ndarray, found: np.ndarray, view: np.ndarray) -> np.ndarray:
    """The shift that explains most boxes at once: a belt that starts, stops or backs up takes all its parts along."""
    inside = expected[((expected[:, :2] > 0) & (expected[:, 2:] < view)).all(1)]
    inside = inside[np.argsort(np.linalg.norm(centres(inside) - view / 2, axis=1))[:32]]
    best, most = np.zeros(2), overlaps(inside, found).max(1).sum() + SURE
    for centre in centres(inside[:2]):
        shifts = centres(found) - centre
        lengths = np.linalg.norm(shifts, axis=1) / (REACH * view.max())
        for nearest in np.argsort(lengths)[:8]:
            score = overlaps(inside + np.tile(shifts[nearest], 2), found).max(1).sum() - lengths[nearest] / 3
            if lengths[nearest] < 1 and score > most:
                best, most = shifts[nearest], score
    return best
