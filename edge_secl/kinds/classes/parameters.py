"""A task's heads, and what it keeps so that it can go on being taught and be merged with its copies.

The Gaussian and the heads have a *row* for each class. Classes that were joined keep a row each.
"""

from dataclasses import dataclass

from edge_secl.model.structure import Gaussian, Head, Task
from edge_secl.model.tensors import Tensor


@dataclass(frozen=True, eq=False)
class Totals:
    """A task's sums, as they stood after some set of lessons."""

    checksum: int  # of that set, as in `Lineage`
    keys: tuple[str, ...]
    taught: tuple[int, ...]
    gaussian: Gaussian


@dataclass(frozen=True, eq=False)
class Lineage:
    """Which lessons a task holds."""

    origin: str  # the same in all copies of one task
    ids: Tensor  # of the newest lessons: uint64, ascending
    checksum: int = 0  # the sum of all lessons' ids, modulo 2**64
    place: str = ""  # the copy that gave the last lesson; empty after a merge
    bases: tuple[Totals, ...] = ()  # where other copies may have parted from this one, oldest first
    forgotten: tuple[str, ...] = ()  # the keys of rows that no merge may bring back


@dataclass(frozen=True, eq=False)
class Evidence:
    """How the task answered images before it took them in, as tables of a fixed size."""

    distances: Tensor  # [rows, bins]: histograms, which set the novelty scale
    losses: Tensor  # the log loss at each of a grid of temperatures, which sets `sharpness`
    sharpness: float = 1.0  # the Gaussian head's inverse temperature over the usual one; all heads change with it


@dataclass(frozen=True, eq=False)
class Blend:
    """A task's first head is its block's taps + `offset` + `share` * the Gaussian head at its usual temperature."""

    share: float
    offset: Head
    least: float = 0.0  # that inverse temperature at first. Were it to fall, the block would win corrections back


@dataclass(frozen=True, eq=False)
class Lessons:
    keys: tuple[str, ...]  # a name for each row, which is the same in all copies and outlives `rename`
    class_ids: tuple[int, ...]  # of each row
    taught: tuple[int, ...]  # images since `learn`, by row
    learned_rows: int  # the first so many came from `learn`
    lineage: Lineage
    evidence: Evidence
    blend: Blend | None = None


@dataclass(frozen=True, eq=False)
class Classifier:
    """The first head covers the classes learned first; each later one shares probability with added classes."""

    heads: tuple[Head, ...] = ()
    lessons: Lessons | None = None  # None until it is first taught or edited

    @property
    def sources(self) -> set[str]:
        return {tap.source for head in self.heads for tap in head.taps}


def class_ids_of(task: Task) -> tuple[int, ...]:
    """The class of each row of the heads."""
    return task.parameters.lessons.class_ids if task.parameters.lessons else tuple(range(len(task.classes)))
