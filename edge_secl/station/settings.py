"""What a station can be told."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edge_secl.errors import InputError

TIMEOUT = 3.0  # seconds without a frame, after which a camera counts as gone


def state_folder() -> Path:
    """Where a station keeps what it must know after a restart."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "edge-secl"


def state_file(purpose: str, owner: str, suffix: str) -> Path:
    """In the state folder. `owner` is any text that tells this station's file from another's."""
    return state_folder() / f"{purpose}-{hashlib.sha256(os.fsencode(owner)).hexdigest()[:32]}{suffix}"


@dataclass
class Teaching:
    trunk: str | None = None  # this and the size are for new tasks
    size: str | None = None
    memory_budget: int | None = None  # of the process that teaches
    budget_flag: str = "--memory-budget"  # the option that sets it, for errors to name
    check: Path | None = None  # a labelled folder, on which each lesson is tried first
    precision: str = "auto"  # of new tasks

    def __post_init__(self) -> None:
        if self.trunk and Path(self.trunk).expanduser().is_file():  # that process has another working folder
            self.trunk = str(Path(self.trunk).expanduser().absolute())
        if self.check:
            self.check = self.check.expanduser().absolute()
            if not self.check.exists():
                raise InputError(f"There is no folder {self.check}. Give --check one with a folder for each class.")


@dataclass(frozen=True)
class WatchSettings:
    """The fields are the flags of `watch`."""

    tasks: str | Sequence[str] = ()  # with none, the model picks one for each region
    regions: Mapping[str, str | Sequence[int]] = field(default_factory=dict)  # name → x, y, width, height in pixels
    find: str | None = None  # "motion", or an objects task
    save_parts: str | os.PathLike[str] | None = None
    trigger: bool = False
    config: str | os.PathLike[str] | None = None
    fps: float | None = None
    on_change: bool = False
    hold: int = 1
    timeout: float = TIMEOUT
    provider: str = "auto"
    threads: int | None = None
    memory_budget: str | int | None = None
    csv: str | os.PathLike[str] | None = None
    mqtt: str | None = field(default=None, repr=False)  # it may hold a password
    mqtt_ca: str | os.PathLike[str] | None = None
    device_name: str | None = None
    discovery: bool = True
    keep: str | os.PathLike[str] | None = None
    keep_limit: str | int = "500MiB"
    keep_every: float = 2.0
    history: str | os.PathLike[str] | None = None
    history_limit: str | int = "100MiB"
    modbus: str | None = None  # HOST:PORT
    modbus_allow: str | Sequence[str] = ()  # the clients that may connect
    reject_delay: float | None = None  # seconds from a found part's frame to its reject signal; None for no signal
    reject_length: float = 0.1

    def __post_init__(self) -> None:
        for flag, value in (("--fps", self.fps), ("--timeout", self.timeout), ("--threads", self.threads)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{flag} is {value}. Give a number above 0.")
        if self.hold < 1:
            raise InputError(f"--hold is {self.hold}. Give a number of frames, from 1.")
        if not 0 <= self.keep_every < math.inf:
            raise InputError(f"--keep-every is {self.keep_every}. Give a number of seconds, from 0.")
        if self.find is not None and not self.find.strip():
            raise InputError("--find is empty. Give it motion, or the name of an objects task.")

    def check_picking(self, finds: bool, regions: bool) -> None:
        """Refuse options that do not go together. `finds` and `regions` say whether the jobs have those."""
        if self.save_parts is not None and not finds:
            raise InputError("--save-parts saves the parts that --find cuts out. Add --find motion.")
        if finds and self.trigger:
            raise InputError("Either a trigger says when a part is there, or `find` does. Drop one of them.")
        if finds and regions:
            raise InputError("With `find`, each task is shown the part that was found. Drop the regions.")
        for flag, given in (("--fps", self.fps), ("--hold", self.hold > 1), ("--on-change", self.on_change)):
            if given and (finds or self.trigger):
                raise InputError(f"{flag} is for frames, and each part or trigger gets one answer. Drop {flag}.")
