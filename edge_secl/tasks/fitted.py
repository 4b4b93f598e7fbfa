"""What fitting a task gives, whatever its kind."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from edge_secl.model.structure import Task


@dataclass(frozen=True)
class Fitted:
    task: Task
    notes: tuple[str, ...] = ()  # what the user should know
    suspects: Mapping[int, float] = field(default_factory=dict)  # images that look defective → score, worst first
    taught: int = 0  # images, by `--extend`
    right: int = 0  # how many of those now get their label
    unlike: tuple[int, ...] = ()  # those of them that the task had called unknown
