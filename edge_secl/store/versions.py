"""The versions that a store keeps, and the change that made each."""

from dataclasses import dataclass, field
from enum import Enum

from edge_secl.model.structure import Model


class Verb(str, Enum):
    LEARN = "learn"
    EXTEND = "extend"
    REPLACE = "replace"
    RENAME = "rename"
    THRESHOLD = "threshold"
    ROLLBACK = "rollback"
    FORGET = "forget"
    MERGE = "merge"


@dataclass(frozen=True)
class Version:
    model: Model
    verb: Verb
    subject: str  # the task's name; for a rename or a rollback, the rest in words
    time: str  # ISO 8601, UTC
    parent: int | None  # where `rollback` goes from here

    @property
    def action(self) -> str:
        return f"{self.verb.value} {self.subject}"


@dataclass(frozen=True)
class History:
    versions: list[Version] = field(default_factory=list)  # oldest first
    exported: str = ""  # SHA-256 of the model.onnx that belongs to the last version
