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

SAMPLE = 40_000  # patches that the centres are fitted to
FEWEST_AN_IMAGE = 16  # patches; with too many images for that, an even share of the images is sampled
# The share of a centre's rarity that is added to squared distances from it, so that a flaw which a few good parts
# have still stands out. More would also reject rare things that are harmless.
DISTRUST = 0.45
MOST_WHOLE = 200  # pictures that the layout and the amounts are fitted to
AREAS_A_SIDE = 12  # about, of a square picture
MODES, PICTURES_A_MODE, MODES_BYTES = 8, 4, 900_000
# With more sorts or sharper ones, a thing that moves a little changes sort. The softness is a share of a patch's mean
# squared distance from its sort.
SORTS, SOFTNESS = 10, 0.5
HUES = np.array([[1, -1, 0], [0, -1, 1], [0, 0, 0]])  # red and blue, each less green: brightness does not count
COLOURS, SAME_COLOUR = 64, 10  # centres; and the levels of 255 below which a difference hardly counts
# Times the mean variance. Only directions that vary more than this are much damped.
SHRINKAGE = {SURFACE: 4, LAYOUT: 0.1, AMOUNT: 0.01}
UNSCALED = 20.0  # the offset until `scales` gives one: it keeps every logarithm above 0
DISCOUNT = {SURFACE: 0.5, LAYOUT: 0.7, AMOUNT: 0.0, COLOUR: 0.0}
# The standard deviations by which an evidence must stand out more than the surface, so that it adds few false alarms.
HANDICAP = 2.0
# The layout's rises from 0 to this while the share of the areas' variance that their place leaves unexplained does so.
LOOSE_HANDICAP, LOOSE = 3.0, (0.1, 0.3)
# Of the median, for that deviation: a few parts may be alike by chance.
LEAST_SPREAD = {SURFACE: 0.04, LAYOUT: 0.06, AMOUNT: 0.2, COLOUR: 0.2}
NINTH_DECILE = 1.282  # of a normal distribution, in standard deviations above its median


class GoodParts:
    """Holds what fitting needs of some rows, so that it can be done again without any of them."""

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
        """To those of its rows, each evidence on its own scale."""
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
        """The gains and offsets for the distances [parts, evidence] of good parts that were not fitted.

        They go by quantiles, which a few bad parts hardly move, of the `plain` pictures or the others, whichever lie
        higher. An evidence by which many good parts stand out counts less, and so does the layout of a texture.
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
        """Changes `areas`."""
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
    """Its distances are Mahalanobis distances."""
    mean, projection = mixture.whitening(vectors, SHRINKAGE[name])
    return Evidence(
        name, mean, projection, np.zeros((1, len(mean)), np.float16), np.zeros(1, np.float32), DISCOUNT[name]
    )


def held_bytes(patches: tuple[int, int, int], pictures: int) -> int:
    """The most that `GoodParts` takes, for patches of this shape: what it holds, a fold of it, and their distances."""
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
