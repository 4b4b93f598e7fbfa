"""What lessons add to an evidence: centres that let good parts pass, and flaws that make bad ones fail."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_secl.kinds.defect import mixture, nodes
from edge_secl.kinds.defect.cached import CachedImages, as_function
from edge_secl.kinds.defect.parameters import AMOUNT, COLOUR, LAYOUT, SURFACE, Evidence, Further
from edge_secl.model.tensors import Tensor

# These bounds keep a task under 4 MB. Past them, the most redundant centres and the oldest flaws are dropped.
MOST_CENTRES = {SURFACE: 1664, LAYOUT: 128, AMOUNT: 256, COLOUR: 256}
MOST_FLAWS = 64
MOST_ADDED = 600  # the most centres that one batch adds. At the default size, a picture has fewer patches than this
SHRINKAGE = 1.0  # this times the centres' mean variance is added to the diagonal of their covariance
# A taught flaw multiplies a distance by at most this. An evidence that would need more cannot see that flaw.
MOST_RAISED = 3
# Likeness to a taught flaw rises from 0 to 1 between these shares of the way from a typical good vector to the flaw's
# worst one.
ALIKE = (0.3, 0.7)


def covering(evidence: Evidence, cached: CachedImages, rows: np.ndarray, risk: float, level: float) -> Further:
    """New centres that make these good rows pass.

    Only rows whose heat exceeds `risk` are treated. A centre is added at the farthest vector, again and again, until
    their heat is down to `level`.
    """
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
    """A new flaw that raises the worst place of this picture to `level`, and raises similar places by their likeness.

    The flaw is the mean of the vectors around that place. Likeness is measured along the direction that best separates
    it from the centres, and starts beyond all of them. So a place that looks like good parts gives no flaw.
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
    if nodes.is_blurred(evidence):  # the other evidences have one centre, and are whitened around it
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
    """`evidence` with the further centres and flaws, cut down to the bounds above."""
    rows = joined(evidence.name, [evidence, *further])
    return replace(evidence, centres=rows.centres, slack=rows.slack, flaws=rows.flaws)  # type: ignore[arg-type]


def joined(name: str, parts: Sequence[Further | Evidence]) -> Further:
    """The centres and flaws of all `parts`, without repeats and within the bounds. Unchanged tensors are not read."""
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
    """The index of the first occurrence of each different row, in order."""
    return np.array(sorted({bytes(row): place for place, row in reversed(list(enumerate(rows)))}.values()))


def _thinned(centres: np.ndarray, slack: np.ndarray, count: int) -> np.ndarray:
    """The indices of `count` centres to keep.

    First come the newest with positive slack, since no other centre covers what they do. The rest lie far apart.
    """
    if len(centres) <= count:
        return np.arange(len(centres))
    needed = np.flatnonzero(slack > 0)[::-1][: count // 4]
    spread = mixture.farthest_first(centres.astype(np.float32), count)
    return np.sort(np.concatenate([[0], np.setdiff1d(needed, 0), spread[1:][~np.isin(spread[1:], needed)]])[:count])
