"""What good parts look like: centres that cover their patches, in a space whose strongest directions are damped.

The centres are seeded as PatchCore's coreset is (Roth et al., 2022), farthest first. But each is the mean of several
patches, so no patch is kept.
"""

import numpy as np

CENTRES = 1024
FEWEST_PATCHES = 8  # that a centre is the mean of
SHRINKAGE = 100  # times the mean variance: only directions that vary more than this are much damped
SEED_WIDTH = 64  # seeds are chosen on a random projection to this many values, which keeps distances roughly
CHUNK = 2048  # patches compared with all centres at a time


def whitening(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the fp16 matrix `projection` for `(patch - mean) @ projection.T`."""
    mean = patches.mean(0)
    variances, directions = np.linalg.eigh(np.cov(patches, rowvar=False, dtype=np.float32))
    damping = np.sqrt(1 + np.maximum(variances, 0) / (SHRINKAGE * variances.mean() + 1e-12))
    return mean, np.ascontiguousarray((directions / damping).T, np.float16)


def whitened(patches: np.ndarray, mean: np.ndarray, projection: np.ndarray) -> np.ndarray:
    return ((patches.reshape(-1, patches.shape[-1]) - mean) @ projection.T).reshape(patches.shape)


def fit_centres(patches: np.ndarray) -> np.ndarray:
    """fp16 [centres, width], from whitened patches."""
    width = patches.shape[1]
    narrowing = np.linalg.qr(np.random.default_rng(0).normal(size=(width, min(width, SEED_WIDTH))))[0]
    count = max(1, min(CENTRES, len(patches) // FEWEST_PATCHES))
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


def local_means(seeds: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """For each seed, the mean of the patches that are nearest to it."""
    count = min(FEWEST_PATCHES, len(patches))
    return patches[np.argpartition(squared_distances(seeds, patches), count - 1)[:, :count]].mean(1)


def farthest_first(points: np.ndarray, count: int, first: int = 0) -> np.ndarray:
    """The places of up to `count` points, each as far as can be from those before it. Repeats are left out."""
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
