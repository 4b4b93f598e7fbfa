"""`tune --expect`: make a task's counts its verdict."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from edge_secl.api.editing import changing
from edge_secl.errors import InputError
from edge_secl.kinds.identity import model_hash
from edge_secl.kinds.kind import kind_named
from edge_secl.store.versions import Verb


def expect_counts(
    store: str | os.PathLike[str] | None, name: str | None, expect: Sequence[str], dry_run: bool
) -> dict[str, Any]:
    """Returns `tune --expect --json`. Without a `name`, the task is the store's only one that counts."""
    with changing(store) as (target, contents):
        counting = [task.name for task in contents.tasks if kind_named(task.kind).counts]
        if name is None and len(counting) != 1:
            ways = f"Give --name: {', '.join(counting)}." if counting else "Learn one from pictures with boxes."
            raise InputError(f"--expect is for one task that finds objects. {ways}")
        task = contents.task(counting[0] if name is None else name)
        task = replace(task, pass_mark=kind_named(task.kind).expecting(task, expect))
        if not dry_run:
            contents = target.commit(contents.with_task(task), Verb.TUNE, task.name)
        return {
            "task": task.name,
            "expected": task.pass_mark and task.pass_mark.ranges,
            "model": model_hash(contents.model_of(task.name), task),
            "version": contents.version,
            "dry_run": dry_run,
            "skipped": [],
            "skip_reasons": {},
            "warnings": [],
        }
