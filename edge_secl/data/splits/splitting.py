"""Hold images out for validation, such that nothing like them is left to train on."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from edge_secl.data.images.sources import Still
from edge_secl.data.labels.samples import Sample
from edge_secl.data.labels.tree import file_name
from edge_secl.data.splits.near_duplicates import joined

VALIDATION_SHARE = 0.15
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9A-Za-z]+\.\w+")


def declared_groups(samples: Sequence[Sample]) -> np.ndarray:
    """Groups known without looking at pixels: a group column, Roboflow's copies of one photo, and
    sections of videos.
    """
    stems = (_ROBOFLOW.fullmatch(file_name(sample.source)) for sample in samples)
    roots = clip_stretches(samples)
    for keys in ((sample.group for sample in samples), (found[1] if found else "" for found in stems)):
        roots = joined(roots, np.arange(len(samples)), _first_with_same(keys))
    return roots


def filmed(samples: Sequence[Sample]) -> np.ndarray:
    """True for the frames of videos."""
    return np.array([isinstance(sample.source, Still) for sample in samples], bool)


def clip_stretches(samples: Sequence[Sample]) -> np.ndarray:
    sources = (sample.source for sample in samples)
    return _first_with_same(f"{s.stretch} {s.clip.source}" if isinstance(s, Still) else "" for s in sources)


def _first_with_same(keys: Iterable[str]) -> np.ndarray:
    first: dict[str, int] = {}
    return np.fromiter((first.setdefault(key, i) if key else i for i, key in enumerate(keys)), int)


def crowded(roots: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """True for images in a set too large to be a burst. Either the whole class looks alike, or it is one long video."""
    _, which, sizes = np.unique(roots * (labels.max() + 1) + labels, return_inverse=True, return_counts=True)
    size, share = sizes[which], sizes[which] / np.bincount(labels)[labels]
    return np.isin(roots, roots[((size > 50) & (share > 0.75)) | ((size > 300) & (share > 0.25))])


def in_stretches(roots: np.ndarray, labels: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Put the `chosen` images of each class in runs of consecutive files, each about a validation set long."""
    roots = roots.copy()
    for label in np.unique(labels[chosen]):
        for run in np.array_split(np.flatnonzero(chosen & (labels == label)), round(1 / VALIDATION_SHARE)):
            roots[run] = run[:1]
    return roots


def held_out(roots: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """True for the images to validate on: whole sets, about `VALIDATION_SHARE` of each class but never all of one."""
    rng, sizes = np.random.default_rng(seed), np.bincount(labels)
    wanted, taken = np.maximum(1, np.rint(VALIDATION_SHARE * sizes)), np.zeros_like(sizes)
    by_root, by_label = np.argsort(roots, kind="stable"), np.argsort(labels, kind="stable")
    starts = np.searchsorted(roots[by_root], np.arange(len(roots) + 1))
    shuffled = [rng.permutation(members) for members in np.split(by_label, np.cumsum(sizes)[:-1])]
    val = np.zeros(len(roots), bool)

    def contents(root: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        members = by_root[starts[root] : starts[root + 1]]
        if len(members) == 1:
            return members, labels[members], np.ones(1, int)
        return members, *np.unique(labels[members], return_counts=True)

    for label in np.argsort(sizes, kind="stable"):  # rare classes first: they have the least choice
        candidates = roots[shuffled[label]]
        candidates = candidates[np.sort(np.unique(candidates, return_index=True)[1])]
        too_large = []
        for root in candidates:
            if taken[label] >= wanted[label]:
                break
            members, classes, counts = contents(root)
            if val[root] or (taken[classes] + counts >= sizes[classes]).any():
                continue
            if (counts <= 2 * (wanted[classes] - taken[classes])).all():  # it brings each class nearer its share
                val[members], taken[classes] = True, taken[classes] + counts
            else:
                too_large.append((len(members), root))
        if not taken[label] and too_large:  # too many is better than a class that is not measured
            members, classes, counts = contents(min(too_large)[1])
            val[members], taken[classes] = True, taken[classes] + counts
    return val
