"""What is asked of a picture, and what is answered."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from edge_secl.core.framing import Box


class Question(NamedTuple):
    task: str | None = None  # without one, the model picks it
    region: Box | None = None  # replaces the task's
    heatmap: bool = False  # a defect task's answer keeps its map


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
    _: KW_ONLY
    model: str = ""  # a hash of the task's parameters and thresholds: the same wherever the task is the same
    verdict: Literal["pass", "fail"] | None = None  # None for a task with no pass mark; an unknown image fails


class Flaw(TypedDict):
    """A box in the pixels of the whole, upright picture, and the highest score in it."""

    x: int
    y: int
    width: int
    height: int
    score: float


class HeatMap(TypedDict):
    """The part of the whole picture that a defect task saw, and a score for each cell of a grid over that part."""

    x: int
    y: int
    width: int
    height: int
    scores: list[list[float]]  # by row


@dataclass(frozen=True, kw_only=True)
class DefectPrediction(Prediction):
    """The answer of a defect task, whose classes are `good` and `defect`."""

    score: float  # above 1 is a defect
    boxes: list[Flaw]  # worst first
    heatmap: HeatMap | None  # None unless it was asked for


def without_heatmap(answer: Prediction) -> Prediction:
    return replace(answer, heatmap=None) if isinstance(answer, DefectPrediction) else answer
