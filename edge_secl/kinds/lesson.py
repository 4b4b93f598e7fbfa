"""A lesson, and what it made of a task, whatever the task's kind."""

from dataclasses import dataclass

import numpy as np

from edge_secl.features.frozen import Features
from edge_secl.model.structure import Task


@dataclass(frozen=True)
class Lesson:
    """Labelled images for one task."""

    classes: tuple[str, ...]  # the task's, and then any new ones
    labels: np.ndarray  # a class id for each image of `features`
    images: np.ndarray  # those to take in
    features: Features  # with the maps that the kind's `lesson_maps` names
    place: str  # stands for this copy of the store


@dataclass(frozen=True)
class Outcome:
    """The arrays have an entry for each of `Lesson.images`."""

    task: Task
    answers: np.ndarray  # the class id that the image now gets
    novelty: np.ndarray  # before it was taken in; NaN where the task knew too little to tell
    notes: tuple[str, ...] = ()  # what the user should know
