"""`learn`."""

import os
from collections.abc import Callable
from typing import Any

from edge_secl.core.progress import Progress, silent
from edge_secl.learning import pipeline
from edge_secl.learning.results import DryRun, Learned
from edge_secl.settings import Settings
from edge_secl.store import Store


def learn(
    task_dir: str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    progress: Progress = silent,
    warn: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> Learned | DryRun:
    """Learn the images in `task_dir` as a task. `options` are the command's, as `Settings` names them.

    `warn` hears those of the result's warnings that are known before training.
    """
    if options.get("trunk"):
        options["trunk"] = os.fspath(options["trunk"])
    return pipeline.learn(task_dir, Settings(**options), Store(store), progress, warn)
