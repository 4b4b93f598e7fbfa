"""The changes that `serve --teach` makes. They run in a child process, which holds its own trunk and memory budget."""

import gc
import os
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any

from edge_secl.api.editing import rollback
from edge_secl.api.learning import learn
from edge_secl.api.teaching import Teacher
from edge_secl.core.progress import Progress
from edge_secl.station.http.changes import Change, GoodParts, Lesson, Setup, Undo

BACKGROUND = 4  # the niceness of a long learn, so that answers come first


@cache
def _teacher(setup: Setup) -> Teacher:
    gc.freeze()  # or each lesson's collections would walk every import
    return Teacher(setup.store, trunk=setup.trunk, size=setup.size, memory_budget=setup.memory_budget)


def work(job: tuple[Setup, Change], progress: Progress, _: Callable[[int], None]) -> dict[str, Any]:
    """What the command for this change prints with `--json`."""
    setup, change = job
    match change:
        case Lesson(images, task, label, new, region):
            return asdict(_teacher(setup).teach(images, task, label, new, region=region))
        case GoodParts(images, task, region):
            os.nice(BACKGROUND)
            options: dict[str, Any] = {"trunk": setup.trunk, "size": setup.size, "memory_budget": setup.memory_budget}
            pairs = ((image, "good") for image in images)
            return asdict(
                learn(pairs, setup.store, progress=progress, name=task, kind="defect", region=region, **options)
            )
        case Undo(version):
            return rollback(None, setup.store, undoing=version)
