"""Which lessons a task has had. A task is a function of its approved parameters and its open lessons."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edge_secl.model.gaussian import Gaussian
from edge_secl.model.tensors import Tensor


@dataclass(frozen=True, eq=False)
class Lesson:
    """One call of `teach`, or of `learn --extend`."""

    id: str  # what the user calls it
    serial: int  # what copies of the task know it by. Lessons count in the order of these
    time: str  # ISO 8601, UTC
    by: str
    label: str | None  # None where its pictures have several
    images: int
    names: tuple[str, ...]  # of its first pictures
    was: tuple[str | None, ...]  # the label that each of those got beforehand
    doubt: str | None  # why it may be a mistake
    counts: Mapping[str, int]  # its pictures, by the keys of the sums that they went into
    reply: Mapping[str, Any] | None = None  # kept where the caller gave the id, and may ask again
    digest: str = ""  # of its pixels, while it is open
    added: Any = None  # what it adds to the task, in the kind's own type, while it is open


@dataclass(frozen=True, eq=False)
class Approved:
    """A task's parameters without its open lessons."""

    gaussian: Gaussian | None
    parameters: Any
    taught: int  # pictures, in the lessons that are folded in


@dataclass(frozen=True, eq=False)
class Ledger:
    origin: str  # the same in all copies of one task
    # None where the task's own parameters are the approved ones. Then no lesson is open, except in an earlier version
    # from which one was erased: there the rest are applied again if the store goes back to it.
    approved: Approved | None = None
    open: tuple[Lesson, ...] = ()  # oldest first
    folded: Tensor | None = None  # the serials of the lessons in the approved parameters: uint64
    undone: Tensor | None = None  # and of those taken back, which no merge may bring in while they are open
    closed: Tensor | None = None  # the newest of both as `Lesson`s, in JSON. It is read only when it is needed
