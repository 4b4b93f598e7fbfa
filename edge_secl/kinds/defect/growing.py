"""The rows that lessons add to an evidence: centres that let good parts pass, and flaws that make bad ones fail."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_secl.kinds.defect import mixture, nodes
from edge_secl.kinds.defect.cached import CachedImages, as_function
from edge_secl.kinds.defect.parameters import AMOUNT, COLOUR, LAYOUT, SURFACE, Evidence, Further
from edge_secl.model.tensors import Tensor

# Past these the most redundant centres go, and the oldest flaws, so that a task stays under 4 MB.
MOST_CENTRES = {SURFACE: 1664, LAYOUT: 128, AMOUNT: 256, COLOUR: 256}
MOST_FLAWS = 64
MOST_ADDED = 600  # centres, by one batch: a picture has no more patches than this at the default size
SHRINKAGE = 1.0  # of the centres' covariance, times their mean variance
MOST_RAISED = 3  # times its distance: an evidence that sees less of a flaw does not see it
ALIKE = (0.3, 0.7)  # of the way from a typical good vector to a flaw's worst: where likeness begins, and is full


def covering(evidence: Evidence, cached: CachedImages, rows: np.ndarray, risk: float, level: float) -> Further:
    """Add a centre at the farthest vector, again and again, until the rows that were above `risk` are at `level`."""
    sight, scoring = cached.sight(evidence, rows), cached.scoring
    if not (at_risk := sight.heat.max((1, 2, 3)) > risk).any():
        return Further()
    shape, width = sight.heat.shape[1:], sight.whitened.shape[-1]
    heat_of = as_function(shape, shape, lambda graph, x: nodes.add_heat(graph, x, evidence, scoring, shape[1:]))
    blurred = as_function(shape, shape, lambda graph, x: nodes.add_blurred(graph, x, scoring, shape[1:]))
    pool, vectors = sight.whitened.reshape(-1, width), sight.whitened[at_risk].reshape(-1, width)
    gaps, levels, centres, slack = sight.distances[at_risk], level / sight.raised[at_risk], [], []
    for _ in range(MOST_ADDED):
        hot = heat_of(gaps) > levels
        candidates = np.where(blurred(hot) > 0 if nodes.is_blurred(evidence) else hot, gaps, 0)
        if not candidates.any():
            break
        worst = int(candidates.argmax())
        centres.append(mixture.local_means(vectors[worst : worst + 1], pool).astype(np.float16))
        squared = mixture.squared_distances(vectors, centres[-1].astype(np.float32)).reshape(gaps.shape)
        allowed = nodes.distance_for(levels.flat[worst], evidence, gaps[worst // gaps[0].size].mean())
        slack.append(np.float32(max(0.0, squared.flat[worst] - (0.95 * min(allowed, gaps.flat[worst])) ** 2)))
        gaps = np.minimum(gaps, np.sqrt(np.maximum(squared - slack[-1], 0)))
    return Further(np.concatenate(centres), np.array(slack, np.float32))


def flaw(evidence: Evidence, cached: CachedImages, row: int, level: float) -> Further:
    """What brings the worst place of this picture to `level`, and places like it as far as they are alike.

    The flaw is the mean of the vectors around that place. Likeness is measured along the direction that best tells
    it from the centres, and begins beyond them all. So there is no row for a place that is no different from them.
    """
    sight = cached.sight(evidence, np.array([row]))
    heat, vectors = (sight.heat / sight.raised)[0, 0], sight.whitened[0]
    down, across = np.indices(heat.shape).reshape(2, -1)
    worst = int(sight.heat.argmax())
    around = (abs(down - down[worst]) <= 1) & (abs(across - across[worst]) <= 1)
    mean = np.average(vectors[around], 0, sight.distances.ravel()[around] ** 4 + 1e-12)

    centres = np.asarray(evidence.centres, np.float32)
    middle = centres.mean(0)
    direction = mean - middle
    if nodes.is_blurred(evidence):  # the others lie evenly around one centre
        covariance = np.cov(centres, rowvar=False, bias=True)
        shrunk = covariance + (SHRINKAGE * covariance.diagonal().mean() + 1e-9) * np.eye(len(middle))
        direction = np.linalg.solve(shrunk, direction)
    typical, farthest, peak = middle @ direction, (centres @ direction).max(), vectors[worst] @ direction
    begin, full = (typical + share * (peak - typical) for share in ALIKE)
    if (begin := max(begin, farthest)) >= full or level > MOST_RAISED * heat.flat[worst]:
        return Further()
    weights = np.append(direction, -begin) / (full - begin)
    return Further(flaws=np.append(weights, level / heat.flat[worst] - 1).astype(np.float32)[None])


def grown(evidence: Evidence, further: Sequence[Further | Evidence]) -> Evidence:
    """With those rows, within the bounds."""
    rows = joined(evidence.name, [evidence, *further])
    return replace(evidence, centres=rows.centres, slack=rows.slack, flaws=rows.flaws)  # type: ignore[arg-type]


def joined(name: str, parts: Sequence[Further | Evidence]) -> Further:
    """All their rows, each once and within the bounds. Tensors to which nothing is added are not read."""
    centres, slack = _stacked([x.centres for x in parts]), _stacked([x.slack for x in parts])
    if isinstance(centres, np.ndarray) and isinstance(slack, np.ndarray):
        kept = _distinct(np.column_stack([centres, slack]))
        kept = kept[_thinned(centres[kept], slack[kept], MOST_CENTRES[name])]
        centres, slack = centres[kept], slack[kept]
    if isinstance(flaws := _stacked([x.flaws for x in parts]), np.ndarray):
        flaws = flaws[_distinct(flaws)][-MOST_FLAWS:]
    return Further(centres, slack, flaws)


def _stacked(tensors: Sequence[Tensor | None]) -> Tensor | None:
    given = [tensor for tensor in tensors if tensor is not None]
    return np.concatenate([np.asarray(tensor) for tensor in given]) if len(given) > 1 else next(iter(given), None)


def _distinct(rows: np.ndarray) -> np.ndarray:
    """The place of the first of each, in order."""
    return np.array(sorted({bytes(row): place for place, row in reversed(list(enumerate(rows)))}.values()))


def _thinned(centres: np.ndarray, slack: np.ndarray, count: int) -> np.ndarray:
    """The places of `count` centres: the newest with slack, which no other stands in for, then those far apart."""
    if len(centres) <= count:
        return np.arange(len(centres))
    needed = np.flatnonzero(slack > 0)[::-1][: count // 4]
    spread = mixture.farthest_first(centres.astype(np.float32), count)
    return np.sort(np.concatenate([[0], np.setdiff1d(needed, 0), spread[1:][~np.isin(spread[1:], needed)]])[:count])
