"""`learn`."""

import os
from collections.abc import Callable
from typing import Any

from edge_secl.core.progress import Progress, silent
from edge_secl.data.labels.pairs import Pairs, list_pairs
from edge_secl.errors import InputError
from edge_secl.learning import pipeline
from edge_secl.learning.results import DryRun, Learned
from edge_secl.settings import Settings
from edge_secl.store import Store


def learn(
    task_dir: str | os.PathLike[str] | Pairs,
    store: str | os.PathLike[str] | None = None,
    *,
    progress: Progress = silent,
    warn: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> Learned | DryRun:
    """Learn the images in `task_dir` as a task. `options` are the command's, as `Settings` names them.

    In place of a folder, give an iterable of (image, label) and a `name`. An image is what `Predictor.predict` takes.
    `warn` hears those of the result's warnings that are known before training.
    """
    if options.get("trunk"):
        options["trunk"] = os.fspath(options["trunk"])
    settings = Settings(**options)
    if isinstance(task_dir, str | os.PathLike):
        return pipeline.learn(task_dir, settings, Store(store), progress, warn)
    if settings.name is None or settings.labels:
        raise InputError("Pairs of an image and a label take name=, which names the task, and no labels=.")
    with list_pairs(task_dir) as listing:
        return pipeline.learn(listing, settings, Store(store), progress, warn)
