"""A lesson, and what it made of a task, whatever the task's kind."""

from dataclasses import dataclass

import numpy as np

from edge_secl.features.frozen import Features
from edge_secl.model.structure import POOLED, Task


@dataclass(frozen=True)
class Lesson:
    """Labelled images for one task."""

    classes: tuple[str, ...]  # the task's, and then any new ones
    labels: np.ndarray  # a class id for each image of `features`
    images: np.ndarray  # those to take in
    features: Features  # with the maps that `lesson_maps` names
    place: str  # stands for this copy of the store


@dataclass(frozen=True)
class Outcome:
    """The arrays have an entry for each of `Lesson.images`."""

    task: Task
    answers: np.ndarray  # the class id that the image now gets
    novelty: np.ndarray  # before it was taken in; NaN where the task knew too little to tell
    notes: tuple[str, ...] = ()  # what the user should know


def lesson_maps(task: Task) -> list[str]:
    """What a lesson needs of each image, beside its pooled features."""
    return list(task.detector.sources) if task.detector else sorted(task.sources - {POOLED})
