"""Fits the centres that stand for the patches of good parts.

Patches are first *whitened*: the directions in which they vary most are damped. Centres are then seeded farthest first,
like PatchCore's coreset (Roth et al., 2022). But each is the mean of several patches, so no patch is kept.
"""

from math import ceil

import numpy as np

CENTRES = 1024
FEWEST_PATCHES = 8  # a centre is the mean of at least so many
WHITENED = 15_000  # the covariance is estimated from at most so many vectors
SEED_WIDTH = 64  # seeds are chosen on a random projection to this many values, which keeps distances roughly
# A centre is fully trusted if this share of the parts, and at least this number, have a patch near it.
COMPANY, FEWEST_COMPANY = 0.1, 3
CHUNK = 2048  # patches compared with all centres at a time


def whitening(vectors: np.ndarray, shrinkage: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the fp16 matrix `projection` for `(vector - mean) @ projection.T`."""
    vectors = vectors[:: 1 + len(vectors) // WHITENED]
    mean, covariance = vectors.mean(0), np.zeros((vectors.shape[1],) * 2, np.float32)
    for chunk in _chunks(vectors):
        centred = chunk - mean
        covariance += centred.T @ centred / len(vectors)
    variances, directions = np.linalg.eigh(covariance)
    damping = np.sqrt(1 + np.maximum(variances, 0) / (shrinkage * variances.mean() + 1e-12))
    return mean, np.ascontiguousarray((directions / damping).T, np.float16)


def k_means(patches: np.ndarray, count: int) -> tuple[np.ndarray, float]:
    """Up to `count` fp16 means, each of several patches, and a patch's mean squared distance from the nearest."""
    means = patches[np.random.default_rng(0).permutation(len(patches))[:count]]
    for _ in range(8):
        members = np.eye(len(means), dtype=np.float32)[squared_distances(patches, means).argmin(1)]
        members = members[:, members.sum(0) >= min(FEWEST_PATCHES, members.sum(0).max())]
        means = members.T @ patches / members.sum(0)[:, None]
    return means.astype(np.float16), float(squared_distances(patches, means).min(1).mean())


def fit_centres(patches: np.ndarray, most: int = CENTRES) -> np.ndarray:
    """fp16 [centres, width], from whitened patches."""
    width = patches.shape[1]
    narrowing = np.linalg.qr(np.random.default_rng(0).normal(size=(width, min(width, SEED_WIDTH))))[0]
    count = max(1, min(most, len(patches) // FEWEST_PATCHES))
    seeds = patches[farthest_first(patches @ narrowing.astype(np.float32), count)]
    owners = np.concatenate([squared_distances(chunk, seeds).argmin(1) for chunk in _chunks(patches)])
    sizes = np.bincount(owners, minlength=len(seeds))
    centres = np.empty_like(seeds)
    for seed in np.flatnonzero(sizes >= FEWEST_PATCHES):
        centres[seed] = patches[owners == seed].mean(0)
    lonely = np.flatnonzero(sizes < FEWEST_PATCHES)
    for start in range(0, len(lonely), 64):
        chosen = lonely[start : start + 64]
        centres[chosen] = local_means(seeds[chosen], patches)
    return centres.astype(np.float16)


def rarity(centres: np.ndarray, patches: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """For each centre, how unusual it is among the good parts. A flaw that slipped in among them gives a high rarity.

    It is the squared distance within which a share `COMPANY` of the parts have a patch, less the median of that over
    all centres. `parts` says which part each patch belongs to.
    """
    starts = np.flatnonzero(np.diff(parts, prepend=-1))  # where each run of one part's patches begins
    names, rows = np.unique(parts[starts], return_inverse=True)
    nearest = np.full((len(names), len(centres)), np.inf, np.float32)
    centres = centres.astype(np.float32)
    for row, run in zip(rows, np.split(patches, starts[1:]), strict=True):
        np.minimum(nearest[row], squared_distances(run, centres).min(0), out=nearest[row])
    company = min(max(FEWEST_COMPANY, ceil(COMPANY * len(names))), len(names))
    reach = np.sort(nearest, axis=0)[company - 1]
    return np.maximum(reach - np.median(reach), 0)


def local_means(seeds: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """For each seed, the mean of the patches that are nearest to it."""
    count = min(FEWEST_PATCHES, len(patches))
    return patches[np.argpartition(squared_distances(seeds, patches), count - 1)[:, :count]].mean(1)


def farthest_first(points: np.ndarray, count: int, first: int = 0) -> np.ndarray:
    """The indices of up to `count` points, each as far as possible from those before it. Repeats are left out."""
    lengths = _squared_lengths(points)
    gaps, chosen = np.full(len(points), np.inf, np.float32), [first]
    while len(chosen) < count:
        np.minimum(gaps, lengths - 2 * (points @ points[chosen[-1]]) + lengths[chosen[-1]], out=gaps)
        gaps[chosen[-1]] = 0
        if gaps.max() <= 0:
            break
        chosen.append(int(gaps.argmax()))
    return np.array(chosen)


def squared_distances(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    found = (-2 * rows) @ columns.T
    found += _squared_lengths(columns)
    found += _squared_lengths(rows)[:, None]
    return found


def _squared_lengths(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def _chunks(patches: np.ndarray) -> list[np.ndarray]:
    return [patches[start : start + CHUNK] for start in range(0, len(patches), CHUNK)]
