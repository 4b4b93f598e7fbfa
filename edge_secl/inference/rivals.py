"""Which other task of a view a picture may belong to, by the tasks' class means alone.

That takes a few kilobytes a class and no session, so a named task can afford it for every picture.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from edge_secl.errors import StoreError
from edge_secl.kinds.router import mean_readers
from edge_secl.model.graph import Graph

# Two tasks count as sharing their pictures if two of their means are closer than this share of the features' energy.
# Two labellings of the same pictures are that close, and so are two days of one camera.
SHARED = 0.025


class Rivals:
    """The class means of a view's tasks. `entries` are in the router's order. Threads may share it."""

    def __init__(self, graph: Graph, entries: Mapping[str, Mapping[str, Any]]) -> None:
        self._entries, self._means = entries, {}
        for name, read in zip(entries, mean_readers(graph), strict=True):
            with suppress(StoreError):  # one damaged task must not stop the others' answers
                self._means[name] = read()
        self._lengths = {name: np.square(means).sum(1) for name, means in self._means.items()}
        self._sharing: dict[tuple[str, str], bool] = {}

    def nearer(self, task: str, pooled: np.ndarray) -> str | None:
        """The task with the mean nearest to one picture's features, unless that is `task` or shares its pictures.

        A task with another region would have seen other pixels, and has no say.
        """
        if task not in self._means:
            return None
        names = (name for name in self._means if self._entries[name]["region"] == self._entries[task]["region"])
        other = min(names, key=lambda name: (self._lengths[name] - 2 * (self._means[name] @ pooled)).min())
        if other != task and (task, other) not in self._sharing:
            self._sharing[task, other] = share_pictures(self._means[task], self._means[other])
        return None if other == task or self._sharing[task, other] else other


def share_pictures(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether any mean of one task nearly equals one of the other. Each task's overall mean counts too."""
    ours, theirs = (np.vstack([means, means.mean(0)]) for means in (ours, theirs))
    our_energy, their_energy = np.square(ours).sum(1), np.square(theirs).sum(1)
    gap = (our_energy[:, None] + their_energy - 2 * ours @ theirs.T).min()
    return bool(gap < SHARED * (our_energy.mean() + their_energy.mean()) / 2)
