"""Fit the four kinds of evidence to good parts, and bring them to one scale.

The *surface* asks whether good parts have such a patch anywhere. The *layout* asks whether they have that in this
place. The *amounts* ask whether they have as much of each sort of patch. The *colour* asks whether they have
such a colour anywhere: a trunk hardly tells a blue part from a grey one.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt

import numpy as np

from edge_secl.core.sampling import evenly_spaced
from edge_secl.kinds.defect import mixture, nodes
from edge_secl.kinds.defect.cached import CachedImages
from edge_secl.kinds.defect.parameters import AMOUNT, COLOUR, LAYOUT, SURFACE, Areas, Evidence, Sorts
from edge_secl.kinds.defect.pass_mark import QUARTILE_GAP
from edge_secl.kinds.defect.patches import Cells
from edge_secl.model.graph import Graph
from edge_secl.model.structure import Trunk

SAMPLE = 40_000  # the most patches that the centres are fitted to
FEWEST_AN_IMAGE = 16  # the fewest patches taken from an image. If that exceeds `SAMPLE`, some images are skipped
# This share of a centre's `mixture.rarity` is added to squared distances from it. So a flaw still stands out if a few
# of the good parts had it. A larger share would also reject rare things that are harmless.
DISTRUST = 0.45
MOST_WHOLE = 200  # the most pictures that the layout and the amounts are fitted to
AREAS_A_SIDE = 12  # about so many areas lie along the side of a square picture
MODES, PICTURES_A_MODE, MODES_BYTES = 8, 4, 900_000
# For the amounts, patches are clustered into `SORTS` groups. `SOFTNESS` blurs the borders between the groups, as a
# share of a patch's mean squared distance from its own. With more or sharper groups, a thing that moves a little would
# change its group.
SORTS, SOFTNESS = 10, 0.5
# Red minus green, and blue minus green, so that brightness does not count.
HUES = np.array([[1, -1, 0], [0, -1, 1], [0, 0, 0]])
# The number of colour centres, and the difference, in levels of 255, below which two colours count as the same.
COLOURS, SAME_COLOUR = 64, 10
# Whitening mainly damps the directions whose variance exceeds this many times the mean variance.
SHRINKAGE = {SURFACE: 4, LAYOUT: 0.1, AMOUNT: 0.01}
UNSCALED = 20.0  # the offset before `scales` has given one. It keeps every logarithm above 0
DISCOUNT = {SURFACE: 0.5, LAYOUT: 0.7, AMOUNT: 0.0, COLOUR: 0.0}
# The other evidences must stand out by this many standard deviations more than the surface, so that they add few false
# alarms.
HANDICAP = 2.0
# The layout's handicap depends on how loosely parts are placed: the share of an area's variance that its place does not
# explain. It rises from 0 to `LOOSE_HANDICAP` as that share crosses the range `LOOSE`.
LOOSE_HANDICAP, LOOSE = 3.0, (0.1, 0.3)
# The least standard deviation that is assumed, since a few parts may be alike by chance. The surface's is a share of
# its median. The others are on a log scale.
LEAST_SPREAD = {SURFACE: 0.04, LAYOUT: 0.06, AMOUNT: 0.2, COLOUR: 0.2}
NINTH_DECILE = 1.282  # of a normal distribution, in standard deviations above its median


class GoodParts:
    """A sample of the good parts' patches, kept in memory so that each fold of cross-validation can be fitted to it."""

    def __init__(self, cached: CachedImages, rows: np.ndarray, part_of: np.ndarray, trunk: Trunk) -> None:
        self._patches, colours, self._origins = _sample(cached, rows)
        order = np.argsort(rows)
        self._parts = part_of[order[np.searchsorted(rows, self._origins, sorter=order)]]
        self._hues = (HUES * 255 * trunk.std).astype(np.float16)
        self._colours = colours @ self._hues.T.astype(np.float32)
        self._whole = rows[evenly_spaced(len(rows), MOST_WHOLE)]
        means, spread = mixture.k_means(self._patches[:: 1 + len(self._patches) // 10_000], SORTS)
        self._sorts = sorts = Sorts(means, SOFTNESS * max(spread, 1e-6))
        self._amounts = cached.through(
            lambda graph, x: nodes.add_amounts(graph, x, sorts), means.shape[:1], self._whole
        )

        self._stride = stride = max(1, round(sqrt(cached.grid[0] * cached.grid[1]) / AREAS_A_SIDE))
        self._window = window = (min(2 * stride, cached.grid[0]), min(2 * stride, cached.grid[1]))
        areas = [(cells - side) // stride + 1 for cells, side in zip(cached.grid, window, strict=True)]
        self._areas = cached.through(
            lambda graph, x: nodes.add_areas(graph, x, window, stride), (*areas, cached.shape[2]), self._whole
        )

        by_place = sum(row.var(0).mean() for row in self._areas.swapaxes(0, 1)) / areas[0]
        between = self._areas.mean(0).var((0, 1)).mean()
        self._looseness = by_place / (by_place + between + 1e-12)

        self._whitening = mean, projection = mixture.whitening(self._patches, SHRINKAGE[SURFACE])
        for chunk in np.array_split(self._patches, 16):
            chunk[:] = (chunk - mean) @ projection.T.astype(np.float32)

    def fit(self, rows: np.ndarray) -> tuple[Evidence, ...]:
        """Fit the four evidences to these rows. Each is still on its own scale."""
        sampled, whole = np.isin(self._origins, rows), np.isin(self._whole, rows)
        patches = self._patches if sampled.all() else self._patches[sampled]
        centres = mixture.fit_centres(patches)
        slack = -DISTRUST * mixture.rarity(centres, patches, self._parts[sampled])
        surface = Evidence(SURFACE, *self._whitening, centres, slack, DISCOUNT[SURFACE])
        del patches
        amounts = replace(_around_their_mean(self._amounts[whole], AMOUNT), sorts=self._sorts)
        centres = mixture.fit_centres(self._colours[sampled], COLOURS)
        floor = np.full(len(centres), -(SAME_COLOUR**2), np.float32)
        colour = Evidence(COLOUR, np.zeros(3, np.float32), self._hues, centres, floor, DISCOUNT[COLOUR])
        return surface, *(replace(x, offset=UNSCALED) for x in (self._layout(self._areas[whole]), amounts, colour))

    def scales(self, evidence: Sequence[Evidence], unseen: np.ndarray, plain: np.ndarray) -> np.ndarray:
        """The gain and the offset that put each evidence on the surface's scale.

        `unseen` is [rows, evidence]: the distances of good parts that were left out of the fit. `plain` marks the rows
        that are no changed copies. Quantiles are used, since a few bad parts hardly move them. An evidence counts for
        less if good parts vary much in it, and the layout does if parts have no fixed place, as in a texture.
        """
        groups = [unseen[chosen] for chosen in (plain, ~plain) if chosen.any()]
        medians = [np.median(group, axis=0) for group in groups]
        deviations = np.concatenate([group - middle for group, middle in zip(groups, medians, strict=True)])
        median, (low, high, higher) = np.max(medians, 0), np.quantile(deviations, [0.25, 0.75, 0.9], axis=0)
        least = np.array([LEAST_SPREAD[x.name] * (median[0] if x.name == SURFACE else 1) for x in evidence]).clip(1e-6)
        spreads = np.max([(high - low) / QUARTILE_GAP, higher / NINTH_DECILE, least], 0)
        handicaps = {SURFACE: 0.0, LAYOUT: float(np.interp(self._looseness, LOOSE, (0, LOOSE_HANDICAP)))}
        gains = spreads[0] / spreads
        lowered = spreads[0] * np.array([handicaps.get(x.name, HANDICAP) for x in evidence])
        return np.stack([gains, median[0] - gains * median - lowered])

    def _layout(self, areas: np.ndarray) -> Evidence:
        """Fit the layout's evidence. This overwrites `areas`, to save memory."""
        usual = areas.mean(0).astype(np.float16)
        areas -= usual
        pictures = areas.reshape(len(areas), -1)
        variances, mixes = np.linalg.eigh(pictures @ pictures.T)
        count = max(1, min(MODES, len(pictures) // PICTURES_A_MODE, MODES_BYTES // usual.nbytes))
        modes = (mixes[:, -count:] / np.sqrt(np.maximum(variances[-count:], 1e-6))).T @ pictures
        for picture in pictures:
            picture -= (modes @ picture) @ modes
        evidence = _around_their_mean(areas.reshape(-1, areas.shape[-1]), LAYOUT)
        return replace(evidence, areas=Areas(self._window, self._stride, usual, modes.astype(np.float16)))


def _around_their_mean(vectors: np.ndarray, name: str) -> Evidence:
    """An evidence with one centre, the vectors' mean. Its distances are therefore Mahalanobis distances."""
    mean, projection = mixture.whitening(vectors, SHRINKAGE[name])
    return Evidence(
        name, mean, projection, np.zeros((1, len(mean)), np.float16), np.zeros(1, np.float32), DISCOUNT[name]
    )


def held_bytes(patches: tuple[int, int, int], pictures: int) -> int:
    """The peak memory of `GoodParts` for patches of this shape: its sample, one fold's copy, and their distances."""
    down, across, width = patches
    areas = min(down * across, 2 * AREAS_A_SIDE**2) * min(pictures, MOST_WHOLE)
    return int(4 * width * (2.5 * min(SAMPLE, pictures * down * across) + areas))


def _sample(cached: CachedImages, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The patches and colours of at most `SAMPLE` cells, and the row of each."""
    down, across, width = cached.shape
    each = min(down * across, max(FEWEST_AN_IMAGE, SAMPLE // len(rows)))
    chosen = rows[evenly_spaced(len(rows), SAMPLE // each)]
    patches, colours = (np.empty((len(chosen), each, size), np.float32) for size in (width, 3))

    def add(graph: Graph, cells: Cells) -> list[str]:
        assert cells.colours is not None
        return [graph.declare(cells.patches, cached.shape), graph.declare(cells.colours, (down, across, 3))]

    random = np.random.default_rng(0)
    for place, values in enumerate(cached.each(add, chosen)):
        drawn = random.permutation(down * across)[:each]
        patches[place], colours[place] = (x.reshape(down * across, -1)[drawn] for x in values)
    return patches.reshape(-1, width), colours.reshape(-1, 3), np.repeat(chosen, each)
