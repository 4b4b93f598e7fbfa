"""The ways in which a task's pictures may differ from those that it learned: `--vary`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from edge_secl.errors import InputError

# The varied copies of an image that each way asks for. A turned part looks least like itself.
COPIES = {"rotate": 5, "light": 2, "blur": 2}


@dataclass(frozen=True)
class Variation:
    ways: tuple[str, ...]  # keys of `COPIES`, in its order
    # Width over height of what the task looks at, before it is squeezed to the view's size: a low, the median, a high.
    proportions: tuple[float, ...] = (1.0, 1.0, 1.0)
    whole: bool = True  # a turned copy shrinks to fit. Otherwise it loses what leaves the frame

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
        """Of each image, itself included. One copy varies in all ways at once, so a further way adds only one."""
        return max(COPIES[way] for way in self.ways) + len(self.ways)
