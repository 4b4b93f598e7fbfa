"""Which images are copies of one picture, or frames of one burst.

Two images are alike when their thumbnails differ by a small share of what makes either stand out: its own contrast,
or its distance from the task's average image if that is less. So the background of a fixed camera, which every image
shares, makes none alike. Where only a small part stands out, a thumbnail shows too little of it, and a sketch of all
the pixels must agree too. Only neighbours are compared, in the files' order and in a few orders by random hyperplanes
(Charikar, 2002), which takes n log n.

Sets of images are arrays of roots: for each image, the lowest position in its set.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from PIL import Image

SIDE = 10
# How far two thumbnails may differ and still be alike, as a share of what makes them stand out. The limits are for
# neighbouring files, for images of one class, and for images of different classes.
NEXT_FRAME, SAME_CLASS, OTHER_CLASS = 0.3, 0.12, 0.04
SAME_DETAIL = 0.25  # the same limit for the sketches of all pixels; two different parts score about 1
SMALL_PART = (15, 0.6)  # a part is small if this many thumbnail pixels hold this share of what stands out
# The numbers in a sketch of all the pixels. It is a prime, so that pixels above one another go into different sums.
DETAILS = 47
ORDERS, WINDOW, BITS = 8, 3, 24
_CHUNK = 1024
_FLAT = 1.0 * SIDE * 3**0.5  # the contrast of one grey level: thumbnails below it tell nothing apart


class Fingerprints:
    """A thumbnail, a hash and a sketch of each image. Several threads may add images at once."""

    def __init__(self, images: int) -> None:
        self.thumbnails = np.zeros((images, SIDE * SIDE * 3), np.uint8)
        self.digests = np.zeros(images, np.int64)
        self.details = np.zeros((images, DETAILS), np.float16)

    def add(self, i: int, picture: Image.Image) -> None:
        self.thumbnails[i] = np.frombuffer(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes(), np.uint8)
        pixels = picture.tobytes()
        self.digests[i] = hash(pixels)
        signs = _signs(len(pixels) // DETAILS)
        values = np.frombuffer(pixels, np.uint8, signs.size).reshape(signs.shape)
        self.details[i] = np.einsum("ij,ij->j", values, signs, dtype=np.int32) / max(1, signs.size) ** 0.5

    def copies(self, rows: np.ndarray) -> np.ndarray:
        """The sets of `rows` with the same pixels."""
        _, first, which = np.unique(self.digests[rows], return_index=True, return_inverse=True)
        return first[which]

    def alike(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The sets of `rows` that look alike. `labels` has one entry for each of `rows`."""
        scales, sketches, small = self._sketch(rows)
        usual = self.details[rows].mean(0, np.float32)
        roots = np.arange(len(rows))
        for left, right, within_class in _neighbours(sketches):
            limits = np.where(labels[left] == labels[right], within_class, OTHER_CLASS)
            limits = limits * np.minimum(scales[left], scales[right])
            close = np.zeros(len(left), bool)
            for part in _chunks(len(left)):
                a, b, limit = left[part], right[part], limits[part]
                # A sketch is a projection, so it never overstates a difference.
                maybe = np.flatnonzero((roots[a] != roots[b]) & (_length(sketches[a] - sketches[b]) < limit))
                a, b, limit = a[maybe], b[maybe], limit[maybe]
                one, other = (_standing_out(self.details[rows[x]].astype(np.float32), usual) for x in (a, b))
                same_part = _length(one - other) < SAME_DETAIL * _length(one)
                same_look = _length(self._vectors(rows[a]) - self._vectors(rows[b])) < limit
                close[part.start + maybe] = same_look & (same_part | ~(small[a] | small[b]))
            roots = joined(roots, left[close], right[close])
        return roots

    def _vectors(self, rows: np.ndarray, discount: float = 0.8) -> np.ndarray:
        """Thumbnails as vectors, in which overall brightness and tint count for less, since
        exposure drifts in a burst.
        """
        planes = self.thumbnails[rows].reshape(-1, SIDE * SIDE, 3).transpose(0, 2, 1).astype(np.float32, order="C")
        return (planes - discount * planes.mean(2, keepdims=True)).reshape(-1, 3 * SIDE * SIDE)

    def _sketch(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each image: how much it stands out, a short projection of it, and whether only a
        small part stands out.
        """
        average = np.sum([self._vectors(rows[part]).sum(0) for part in _chunks(len(rows))], 0) / len(rows)
        axes = np.linalg.qr(np.random.default_rng(0).standard_normal((3 * SIDE * SIDE, BITS)))[0].astype(np.float32)
        scales, sketches = np.empty(len(rows), np.float32), np.empty((len(rows), BITS), np.float32)
        small, (cells, share) = np.empty(len(rows), bool), SMALL_PART
        for part in _chunks(len(rows)):
            contrast, unusual = _length(self._vectors(rows[part], 1)), self._vectors(rows[part]) - average
            # If the whole task is one burst, no image differs from the average. The lower bound still finds that burst.
            scales[part] = np.clip(_length(unusual), 0.15 * contrast, contrast) * (contrast > _FLAT)
            sketches[part] = unusual @ axes
            energy = np.square(_standing_out(unusual + average, average)).reshape(-1, 3, SIDE * SIDE).sum(1)
            small[part] = np.sort(energy)[:, -cells:].sum(1) > share * energy.sum(1)
        return scales, sketches, small


def _standing_out(vectors: np.ndarray, average: np.ndarray) -> np.ndarray:
    """What is left of each when the average, at any exposure, is taken away."""
    return vectors - np.outer(vectors @ average / max(float(average @ average), 1e-9), average)


@lru_cache(8)
def _signs(rows: int) -> np.ndarray:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (rows, DETAILS))


def joined(roots: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The sets after each image in `left` is put with its partner in `right`."""
    roots = roots.copy()
    while (roots[left] != roots[right]).any():
        a, b = roots[left], roots[right]
        np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
        while (roots[roots] != roots).any():
            roots = roots[roots]
    return roots


def merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return joined(first, np.arange(len(first)), second)


def _neighbours(sketches: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    order, rng = np.arange(len(sketches)), np.random.default_rng(0)
    for step in (1, 2):
        yield order[:-step], order[step:], NEXT_FRAME
    for _ in range(ORDERS):
        planes = rng.standard_normal((BITS, BITS), np.float32)
        codes = [(sketches[part] @ planes > 0) @ (1 << np.arange(BITS)) for part in _chunks(len(sketches))]
        order = np.lexsort((sketches[:, 0], np.concatenate(codes)))
        for step in range(1, WINDOW + 1):
            yield order[:-step], order[step:], SAME_CLASS


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))
