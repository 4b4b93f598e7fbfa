"""`learn --extend`: new classes, or more images of known ones, with the old images gone."""

from dataclasses import replace

import numpy as np

from edge_secl.data.scan import Dataset
from edge_secl.features.cache import Rows
from edge_secl.features.frozen import Features
from edge_secl.model.structure import Model, Task
from edge_secl.tasks import calibration
from edge_secl.tasks.classes import heads
from edge_secl.tasks.classes.nodes import task_logits
from edge_secl.tasks.gaussian import Discriminant
from edge_secl.tasks.metrics import score


def extend(model: Model, task: Task, features: Features, images: Dataset, pixels: Rows) -> tuple[Task, tuple[str, ...]]:
    """The task with the images taken in, and what the user should know about that."""
    assert task.gaussian is not None
    added = [name for name in images.classes if name not in task.classes]
    classes = (*task.classes, *added)
    labels = np.array([classes.index(name) for name in images.classes])[images.labels]
    only_added = len(added) == len(images.classes)

    fitted = heads.fit_copies(features, images.train, labels, len(classes), task.gaussian)
    distances = heads.scored(fitted, features, images.val)[1]
    scale = task.record.gaussian_scale or 1.0  # calibrated when all the old classes had validation images
    earlier = task.heads if only_added else ()
    trial = replace(task, classes=classes, heads=(*earlier, Discriminant.of(fitted).head(scale)))
    predicted = task_logits(model, trial, pixels, images.val).argmax(1)
    record = replace(task.record, validation=score(classes, labels[images.val], predicted), gaussian_accuracy=None)

    if images.split_here:
        fitted = heads.fit(features, images.val, labels, len(classes), fitted)
    # The old images' figures are gone, so the scale can only be widened to hold the new ones too.
    fitted = replace(fitted, novelty_scale=max(task.gaussian.novelty_scale, calibration.fit_novelty_scale(distances)))
    task = replace(trial, heads=(*earlier, Discriminant.of(fitted).head(scale)), gaussian=fitted, record=record)
    if only_added:
        change = f"Added {', '.join(added)}. Among the old classes, the order is unchanged for every image."
    else:
        change = "Known classes have new images, so the updated Gaussian head now answers for this task."
        record = replace(record, head="gaussian", kept=(0,) * len(record.kept))
        task = replace(task, reads=(), importance={}, record=record)
    limit = (
        "Accuracy was measured on the new images alone. How many of the old images now get another label cannot be "
        "measured without them; `edge-secl eval` on a folder with every class shows it."
    )
    return task, (change, limit)
