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
    """A task's sums as they once stood, where another copy may have parted from this one."""

    lessons: Tensor | None  # the serials of those in the sums. Release 0.2 kept only their checksum
    checksum: int  # their sum, modulo 2**64
    keys: tuple[str, ...]
    taught: tuple[int, ...]
    gaussian: Gaussian


@dataclass(frozen=True, eq=False)
class Evidence:
    """How the task answered images before it took them in, as tables of a fixed size."""

    distances: Tensor  # [rows, bins]: histograms, which set the novelty scale
    losses: Tensor  # the log loss at each of a grid of temperatures, which sets `sharpness`
    sharpness: float = 1.0  # the Gaussian head's inverse temperature over the usual one; all heads change with it
    lenient: bool = True  # it aims at 99% known. That of a task from release 0.2 or earlier aims at 94%


@dataclass(frozen=True, eq=False)
class Blend:
    """A task's first head is its block's taps + `offset` + `share` * the Gaussian head at its usual temperature."""

    share: float
    offset: Head
    least: float = 0.0  # that inverse temperature at first. Were it to fall, the block would win corrections back


@dataclass(frozen=True, eq=False)
class Rows:
    keys: tuple[str, ...]  # a name for each row, which is the same in all copies and outlives `rename`
    owners: Mapping[str, int]  # key → class id; also of the rows that open lessons add
    taught: tuple[int, ...]  # images since `learn`, by row
    learned: int  # the first so many came from `learn`
    evidence: Evidence
    blend: Blend | None = None
    shifts: Tensor | None = None  # [rows, D]: the heads see the Gaussian's means moved by this, so corrections hold
    bases: tuple[Base, ...] = ()  # fewest lessons first
    forgotten: tuple[str, ...] = ()  # the keys of rows that no merge may bring back


@dataclass(frozen=True, eq=False)
class Classifier:
    """The first head covers the classes learned first; each later one shares probability with added classes."""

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
    rows: tuple[int, ...]  # the place in `keys` of each picture that is kept
    values: Tensor  # [pictures, copies, width], fp16
    summed: int  # the first so many are a fair sample, and are added to the sums. The others only have to hold
    rest: Gaussian | None = None  # by `keys`, the sums of a large lesson's pictures beyond that sample
    moves: Tensor | None = None  # [pictures, D], fp16: how a nudge moved each one's pooled features, if the task asks


def rows_of(task: Task) -> Rows:
    return task.parameters.rows


def with_rows(task: Task, **changes: Any) -> Task:
    return task.with_parameters(rows=replace(task.parameters.rows, **changes))


def class_ids_of(task: Task) -> tuple[int, ...]:
    """The class of each row of the heads."""
    rows = task.parameters.rows
    return tuple(rows.owners[key] for key in rows.keys) if rows else tuple(range(len(task.classes)))
