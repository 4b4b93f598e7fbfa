"""What the teacher's child process does. It holds its own trunk and memory budget."""

import gc
import os
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from edge_secl.api.editing import rollback
from edge_secl.api.learning import learn
from edge_secl.api.teaching import Teacher
from edge_secl.core.progress import Progress
from edge_secl.station.settings import Teaching
from edge_secl.station.teacher import Change

BACKGROUND = 4  # the niceness of a long learn, so that answers come first


@cache
def _teacher(store: Path, **settings: Any) -> Teacher:
    gc.freeze()  # or each lesson's collections would walk every import
    return Teacher(store, **settings)


def work(job: tuple[Path, Teaching, Change], progress: Progress, _: Callable[[int], None]) -> dict[str, Any]:
    """What the command for this change prints with `--json`."""
    store, teaching, (verb, options) = job
    settings: dict[str, Any] = {"trunk": teaching.trunk, "size": teaching.size, "memory_budget": teaching.memory_budget}
    if verb == "teach":
        return asdict(_teacher(store, **settings).teach(**options))
    if verb == "undo":
        return rollback(None, store, **options)
    os.nice(BACKGROUND)
    return asdict(learn(store=store, progress=progress, **settings, **options))
