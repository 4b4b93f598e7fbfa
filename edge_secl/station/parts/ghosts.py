"""A ghost is a part that was taken for background, because it was in view at the start. It shows when the part moves.

The floor tells which of the two is the part: it is the smooth surface that runs through the picture. Where the frame
has floor and the background has an island, the island has gone.
"""

import numpy as np

from edge_secl.station.parts.masks import blobs_of, blurred, brightness, grown, middle, opened, steps

DARK = 24  # grey levels added before any ratio is taken, since dark cells are mostly noise
SMOOTH = 0.07  # a step, as a share of the brightness, that is no edge on any floor
SHADING = 0.3  # how far a floor's colour strays from its median, as such a share
LEAST_CELLS = 6
MOST_AT_ONCE = 24  # floors or islands, so that no frame takes long


def edges_of(picture: np.ndarray) -> np.ndarray:
    return steps(picture) / (brightness(picture) + DARK)


def floor_of(picture: np.ndarray) -> np.ndarray:
    """The smooth surfaces that reach from side to side, and the largest. If parts cut that up, all of its colour."""
    edges = edges_of(picture)
    smooth = edges <= max(SMOOTH, 2.5 * float(middle(edges.ravel()[::7])))
    surfaces, floor = blobs_of(smooth), np.zeros_like(smooth)
    for label in np.flatnonzero(surfaces.spanning | (surfaces.areas == surfaces.areas.max()))[:MOST_AT_ONCE]:
        cells = surfaces.only(label)
        floor |= _alike(picture, picture, cells) & (cells if surfaces.spanning[label] else smooth)
    return floor


def without_ghosts(
    background: np.ndarray, frame: np.ndarray, changed: np.ndarray, edges: np.ndarray
) -> np.ndarray | None:
    """The mended background, or None if it has no ghost. Both pictures are in the same light.

    `edges` are the background's.
    """
    vanished = grown(changed, 2) & (edges > 2 * SMOOTH)
    if np.count_nonzero(vanished) >= LEAST_CELLS:
        vanished &= edges > 2 * edges_of(frame) + SMOOTH
    if np.count_nonzero(vanished) < LEAST_CELLS:
        return None
    floor, bare = floor_of(background), floor_of(frame)
    islands = blobs_of(~floor)
    if islands.spanning.any():  # the edge of a rail joins all that touches it
        islands = blobs_of(~floor & (opened(~floor, 2) | ~islands.cells(islands.spanning)))
    gone = islands.holding(vanished & bare) >= LEAST_CELLS
    if not gone.any():
        return None
    mended = background.copy()
    # The part still hides most of its ghost, so the floor around stands in for what is beneath.
    for label in np.flatnonzero(gone & ~islands.spanning)[:MOST_AT_ONCE]:
        (left, top, right, bottom), island = islands.boxes[label], islands.only(label)
        belt = floor & _alike(background, frame, island & vanished & bare)
        around = blurred(np.concatenate([background * belt, belt[None]]), min(right - left, bottom - top) // 2 + 3)
        cells = grown(island) & ~grown(floor & ~belt) & (around[3] > 0.001)
        mended[:, cells] = around[:3, cells] / around[3, cells]
    return np.where(grown(islands.cells(gone)) & bare, frame, mended)


def _alike(picture: np.ndarray, sample: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Where `picture` has nearly the colour that `sample` has in those `cells`."""
    colour = middle(sample.reshape(3, -1).take(np.flatnonzero(cells), 1))[:, None, None]
    return np.abs(picture - colour).max(0) < SHADING * (colour.mean() + DARK)
