"""Removes ghosts: parts that were taken for background because they were in view at the start.

When such a part moves, the frame differs from the background both where it is and where it was. The *floor*, the smooth
surface that runs through the picture, tells the two apart. Where the frame shows floor and the background shows an
island, that island was a part.
"""

import numpy as np

from edge_secl.station.parts.masks import blobs_of, blurred, brightness, grown, middle, opened, steps

DARK = 24  # grey levels added before any ratio is taken, since dark cells are mostly noise
SMOOTH = 0.07  # a smaller step than this share of the brightness is never an edge
SHADING = 0.3  # how far a floor's colour may stray from its median, as a share of the brightness
LEAST_CELLS = 6
MOST_AT_ONCE = 24  # the most floors or islands handled in a frame, so that none takes long


def edges_of(picture: np.ndarray) -> np.ndarray:
    return steps(picture) / (brightness(picture) + DARK)


def floor_of(picture: np.ndarray) -> np.ndarray:
    """A mask of the floor: the smooth surfaces that reach from side to side, and the largest one.

    If parts cut the largest into pieces, every smooth cell of its colour counts.
    """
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
    if islands.spanning.any():  # a rail's edge would join all the islands that touch it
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
