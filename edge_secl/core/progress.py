"""The callback through which long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # what is being done, steps done, steps in all


def silent(doing: str, done: int, total: int) -> None:
    """Tell nobody."""
