"""The versions that a store keeps, and the change that made each."""

from dataclasses import dataclass, field
from enum import Enum

from edge_secl.model.contents import Contents


class Verb(str, Enum):
    CREATE = "create"
    LEARN = "learn"
    EXTEND = "extend"
    TEACH = "teach"
    REPLACE = "replace"
    RENAME = "rename"
    THRESHOLD = "threshold"
    TUNE = "tune"
    ROLLBACK = "rollback"
    FORGET = "forget"
    MERGE = "merge"
    UNDO = "undo"
    APPROVE = "approve"


@dataclass(frozen=True)
class Version:
    contents: Contents
    verb: Verb
    subject: str  # the task's name; for a rename or a rollback, a description of the change
    time: str  # ISO 8601, UTC
    parent: int | None  # where `rollback` goes from here
    name: str | None = None  # given by `approve`

    @property
    def action(self) -> str:
        return f"{self.verb.value} {self.subject}"


@dataclass(frozen=True)
class History:
    versions: list[Version] = field(default_factory=list)  # oldest first
    exported: dict[str, str] = field(default_factory=dict)  # each ONNX file of the last version, and its SHA-256
