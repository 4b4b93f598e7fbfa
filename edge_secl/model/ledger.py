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
    serial: int  # identifies it in all copies of the task. Lessons are applied in this order
    time: str  # ISO 8601, UTC
    by: str
    label: str | None  # None where its pictures have several
    images: int
    names: tuple[str, ...]  # the names of its first pictures
    was: tuple[str | None, ...]  # the label that each of those got beforehand
    doubt: str | None  # why it may be a mistake
    counts: Mapping[str, int]  # how many of its pictures went into each of the task's sums
    # What `teach` replied. It is kept if the caller gave the id, since that caller may send the lesson again.
    reply: Mapping[str, Any] | None = None
    digest: str = ""  # a hash of its pixels, while it is open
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
    # None if the task's own parameters are the approved ones. No lesson is then open, except in an earlier version from
    # which a lesson was erased. There the remaining lessons are applied again if the store goes back to it.
    approved: Approved | None = None
    open: tuple[Lesson, ...] = ()  # oldest first
    folded: Tensor | None = None  # the serials of the lessons in the approved parameters: uint64
    # The serials of the lessons that were taken back. No merge may bring those in while they are open.
    undone: Tensor | None = None
    # The newest folded and undone lessons, as the JSON of `Lesson`s. It is read only when it is needed.
    closed: Tensor | None = None
