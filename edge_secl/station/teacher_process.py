"""What the teacher's child process does. It holds its own trunk and memory budget."""

import gc
import os
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from edge_secl.api.editing import forget, rename, rollback
from edge_secl.api.expecting import expect_counts
from edge_secl.api.learning import learn
from edge_secl.api.ledger import approve, undo
from edge_secl.api.marking import set_pass_mark
from edge_secl.api.teaching import Teacher
from edge_secl.core.progress import Progress
from edge_secl.errors import HarmError
from edge_secl.learning.lessons import FORCE
from edge_secl.station.settings import Teaching
from edge_secl.station.teacher import Change, Made
from edge_secl.store import Store

BACKGROUND = 4  # its niceness, so that a part's answer comes before a lesson
EDITS: dict[str, Callable[..., dict[str, Any]]] = {
    "undo": undo,
    "approve": approve,
    "rollback": rollback,
    "rename": rename,
    "forget": forget,
    "expect": expect_counts,
    "mark": set_pass_mark,
}


@cache
def _teacher(store: Path, **settings: Any) -> Teacher:
    gc.freeze()  # or each lesson's collections would walk every import
    return Teacher(store, **settings)


def work(job: tuple[Path, Teaching, Change], progress: Progress, _: Callable[[int], None]) -> Made:
    os.nice(max(0, BACKGROUND - os.nice(0)))
    before = _version(job[0])
    try:
        result = _make(*job, progress)
    except HarmError as error:  # the remedy depends on who asked
        raise HarmError(str(error).removesuffix(FORCE).strip()) from None
    return Made(result, before, _version(job[0]))


def _make(store: Path, teaching: Teaching, change: Change, progress: Progress) -> dict[str, Any]:
    verb, options = change
    settings: dict[str, Any] = {
        "trunk": teaching.trunk,
        "size": teaching.size,
        "precision": teaching.precision,
        "memory_budget": teaching.memory_budget,
    }
    if verb == "teach":
        return asdict(_teacher(store, check=teaching.check, **settings).teach(**options))
    if verb == "prepare":
        _teacher(store, check=teaching.check, **settings).prepare(**options)
        return {}
    if verb in EDITS:
        return EDITS[verb](store=store, **options)
    return asdict(learn(store=store, progress=progress, **settings, **options))


def _version(path: Path) -> int:
    store = Store(path)
    return store.contents().version if store.exists() else 0
