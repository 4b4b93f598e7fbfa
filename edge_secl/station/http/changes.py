"""What `serve --teach` can ask of the process that teaches."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Setup:
    store: Path
    trunk: str | None  # of new tasks
    size: str | None
    memory_budget: int


@dataclass(frozen=True)
class Lesson:
    images: list[bytes]
    task: str
    label: str
    new: bool
    region: str | None


@dataclass(frozen=True)
class GoodParts:
    images: list[bytes]
    task: str
    region: str | None


@dataclass(frozen=True)
class Undo:
    version: int


Change = Lesson | GoodParts | Undo
