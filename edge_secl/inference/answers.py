"""What is asked of a picture, and what is answered."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge_secl.core.framing import Box


class Question(NamedTuple):
    task: str | None = None  # without one, the model picks it
    region: Box | None = None  # replaces the task's


class Crop(NamedTuple):
    """A picture as one view sees it."""

    pixels: np.ndarray  # uint8 [height, width, 3]
    box: Box  # the part of the whole picture that they show


@dataclass(frozen=True)
class Prediction:
    """The fields are the keys of `predict --json`, after `path`."""

    task: str | None  # None when one head answers for several data sets
    label: str
    confidence: float
    unknown: bool | None  # None for a method without Gaussian heads
    probabilities: dict[str, float]
    class_id: int
    novelty: float | None  # unknown is novelty > the task's threshold
    version: int
