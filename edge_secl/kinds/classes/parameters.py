"""What a task of classes stores: its heads, and what it keeps so that it can be taught and merged.

The Gaussian and the heads have a *row* for each class. Classes that were joined keep a row each.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from edge_secl.model.gaussian import Gaussian
from edge_secl.model.structure import Head, Task
from edge_secl.model.tensors import Tensor


@dataclass(frozen=True, eq=False)
class Base:
    """A snapshot of a task's statistics, at a point where another copy may have parted from this one."""

    lessons: Tensor | None  # the serials of the lessons in it; release 0.2 kept only their checksum
    checksum: int  # the sum of those serials, modulo 2**64
    keys: tuple[str, ...]
    taught: tuple[int, ...]
    gaussian: Gaussian


@dataclass(frozen=True, eq=False)
class Evidence:
    """How the task answered images before it took them in, as tables of a fixed size."""

    distances: Tensor  # [rows, bins]: histograms, which set the novelty scale
    losses: Tensor  # the log loss at each of a grid of temperatures, which sets `sharpness`
    sharpness: float = 1.0  # the Gaussian head's inverse temperature over the usual one; all heads change with it
    lenient: bool = True  # whether 99% of its own pictures should be known; tasks of release 0.2 or earlier aim at 94%


@dataclass(frozen=True, eq=False)
class Blend:
    """A task's first head is its block's taps + `offset` + `share` * the Gaussian head at its usual temperature."""

    share: float
    offset: Head
    least: float = 0.0  # the floor for that inverse temperature; if it fell, the block would overrule corrections


@dataclass(frozen=True, eq=False)
class Rows:
    keys: tuple[str, ...]  # a name for each row, which is the same in all copies and outlives `rename`
    owners: Mapping[str, int]  # key → class id; also of the rows that open lessons add
    taught: tuple[int, ...]  # for each row, the images taught since `learn`
    learned: int  # how many of the rows, from the first, came from `learn`
    evidence: Evidence
    blend: Blend | None = None
    shifts: Tensor | None = None  # [rows, D]: added to the means for the heads, so that corrections hold
    bases: tuple[Base, ...] = ()  # fewest lessons first
    forgotten: tuple[str, ...] = ()  # the keys of rows that no merge may bring back


@dataclass(frozen=True, eq=False)
class Classifier:
    """The first head covers the classes that were learned first. Each later head adds classes to those before it."""

    heads: tuple[Head, ...] = ()
    rows: Rows | None = None  # None until it is first taught or edited

    @property
    def sources(self) -> set[str]:
        return {tap.source for head in self.heads for tap in head.taps}


@dataclass(frozen=True, eq=False)
class Added:
    """What an open lesson adds. A picture is kept as its pooled features, and then the block's, for each copy."""

    keys: tuple[str, ...]  # the rows that it adds to
    names: tuple[str, ...]  # their classes, as they were called then
    rows: tuple[int, ...]  # for each kept picture, its row as an index into `keys`
    values: Tensor  # [pictures, copies, width], fp16
    # The first `summed` pictures are a fair sample, and go into the Gaussian. The others are kept only to make sure
    # that they get their label.
    summed: int
    rest: Gaussian | None = None  # the statistics of a large lesson's pictures beyond that sample, a row for each key
    # [pictures, D], fp16: how a nudge changed each one's pooled features, if the task allows for nudges.
    moves: Tensor | None = None


def rows_of(task: Task) -> Rows:
    return task.parameters.rows


def with_rows(task: Task, **changes: Any) -> Task:
    return task.with_parameters(rows=replace(task.parameters.rows, **changes))


def class_ids_of(task: Task) -> tuple[int, ...]:
    """The class of each row of the heads."""
    rows = task.parameters.rows
    return tuple(rows.owners[key] for key in rows.keys) if rows else tuple(range(len(task.classes)))
