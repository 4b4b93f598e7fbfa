"""The ways in which a task's pictures may differ from those that it learned: `--vary`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from edge_secl.errors import InputError

# How many varied copies of each image a way needs. Turning changes a part's look the most, so it needs the most.
COPIES = {"rotate": 5, "light": 2, "blur": 2}


@dataclass(frozen=True)
class Variation:
    ways: tuple[str, ...]  # keys of `COPIES`, in its order
    # The aspect ratio of what the task looks at, before it is scaled to the model's input: a low value among the task's
    # pictures, the median and a high one.
    proportions: tuple[float, ...] = (1.0, 1.0, 1.0)
    whole: bool = True  # whether a turned copy is shrunk to fit the frame; if not, its corners are cut off

    def __str__(self) -> str:
        return ",".join(self.ways)

    @classmethod
    def parse(cls, given: str | Sequence[str]) -> "Variation":
        """From "rotate,light" or a list of ways."""
        words = re.findall(r"[^\s,]+", (given if isinstance(given, str) else ",".join(map(str, given))).lower())
        if not words or not set(words) <= set(COPIES):
            raise InputError(f"--vary cannot be {given!r}. Give one or more of {','.join(COPIES)}.")
        return cls(tuple(way for way in COPIES if way in words))

    @property
    def copies(self) -> int:
        """How many copies of each image are learned, counting the original.

        A copy varies in all the ways at once, so each further way adds only one.
        """
        return max(COPIES[way] for way in self.ways) + len(self.ways)
