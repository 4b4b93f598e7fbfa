"""The points at which work under a memory budget can be stopped.

A thread cannot be stopped from outside, so whatever takes memory, or is about to, calls `check`.
"""

from contextvars import ContextVar
from typing import Protocol


class Guard(Protocol):
    @property
    def peak_mib(self) -> float: ...

    def check(self, ahead: int) -> None: ...


current: ContextVar[Guard | None] = ContextVar("guard", default=None)  # set only on the thread that learns


def check(ahead: int = 0) -> None:
    """Raise if this thread's budget is nearly spent, or has no room for `ahead` more bytes."""
    if guard := current.get():
        guard.check(ahead)
