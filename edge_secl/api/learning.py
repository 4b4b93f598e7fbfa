"""The Python function behind `edge-secl learn`."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from edge_secl.core.progress import Progress, silent
from edge_secl.data.images.pixels import ImageLike
from edge_secl.data.labels.boxes.given import GivenBox, with_all_boxes
from edge_secl.data.labels.boxes.marks import PICTURE
from edge_secl.data.labels.pairs import Pairs, list_pairs
from edge_secl.errors import InputError
from edge_secl.learning import pipeline
from edge_secl.learning.results import DryRun, Learned
from edge_secl.settings import Settings
from edge_secl.store import Store


def learn(
    task_dir: str | os.PathLike[str] | Pairs | Sequence[ImageLike],
    store: str | os.PathLike[str] | None = None,
    *,
    progress: Progress = silent,
    boxes: Sequence[Iterable[GivenBox]] | None = None,
    warn: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> Learned | DryRun:
    """Learn the images in `task_dir` as a task. `options` are the command's, as `Settings` names them.

    In place of a folder, give an iterable of (image, label) and a `name`. An image is what `Predictor.predict` takes.
    For a task of objects, give a list of images and, for each, its `boxes` as `Teacher.teach` takes them.
    `warn` hears those of the result's warnings that are known before training.
    """
    if options.get("trunk"):
        options["trunk"] = os.fspath(options["trunk"])
    settings = Settings(**options)
    if boxes is not None and not (isinstance(task_dir, list | tuple) and len(task_dir) == len(boxes)):
        raise InputError("boxes= goes with a list of images, and has a list of boxes for each of them.")
    if isinstance(task_dir, str | os.PathLike):
        return pipeline.learn(task_dir, settings, Store(store), progress, warn)
    if settings.name is None or settings.labels:
        raise InputError("Pairs of an image and a label take name=, which names the task, and no labels=.")
    pairs: Any = task_dir if boxes is None else [(image, PICTURE) for image in task_dir]
    with list_pairs(pairs) as listing:
        return pipeline.learn(
            listing if boxes is None else with_all_boxes(listing, boxes), settings, Store(store), progress, warn
        )
