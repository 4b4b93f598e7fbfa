"""What is asked of a picture, and what is answered."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from edge_secl.core.framing import Box, Framing
from edge_secl.core.text import percent
from edge_secl.data.images.pixels import ImageLike
from edge_secl.kinds.calibration import log_softmax

UNKNOWN, BAD_CLASS, PASS_MARK, ERROR = "unknown", "bad_class", "pass_mark", "error"
OTHER_JOB = "other_job"
REASONS = {  # why a part fails: the code for programs, and the words for people
    UNKNOWN: "unlike the task",
    BAD_CLASS: "of a bad class",
    PASS_MARK: "short of the pass mark",
    "surface_flaw": "with a flaw on its surface",
    "layout_flaw": "with something missing, misplaced or misshapen",
    "colour_flaw": "with a wrong colour",
    "amount_flaw": "with too much or too little of something",
    OTHER_JOB: "another job's product",
    ERROR: "not judged",
}


def in_words(reason: str) -> str:
    return REASONS.get(reason, reason.replace("_", " "))


class Question(NamedTuple):
    task: str | None = None  # without one, the model picks it
    region: Box | None = None  # replaces the task's
    heatmap: bool = False  # the answer keeps its map, if it has one


@dataclass(frozen=True)
class Prediction:
    """The fields are the keys of `predict --json`, after `path`. A kind with more to say has a subclass."""

    task: str | None  # None when one head answers for several data sets
    label: str | None  # None for a kind that gives a picture no single label; so are the confidence and class id
    confidence: float | None
    unknown: bool | None  # None for a task without a Gaussian
    probabilities: dict[str, float]
    class_id: int | None
    novelty: float | None  # unknown is novelty > the task's threshold
    version: int
    _: KW_ONLY
    model: str = ""  # a hash of all that the task's answers depend on: the same wherever the task is the same
    verdict: Literal["pass", "fail"] | None = None  # None for a task with no pass mark; an unknown image fails
    reason: str | None = None  # why it fails, as a key of `REASONS`; None unless it does
    other_task: str | None = None  # set if the picture looks like another task's than the one that was asked

    def without_heatmap(self) -> "Prediction":
        return self

    def with_overlay(self) -> dict[str, Any]:
        """The answer as JSON for a web page, with any heat map as an image to lay over the picture."""
        return vars(self)

    def drawn(self, image: ImageLike, framing: Framing, side: int) -> Image.Image | None:
        """The whole picture, no longer than `side`, with this answer on it. None if there is nothing to draw."""
        return None

    def headline(self) -> str:
        """The verdict and the label, for a line of plain output."""
        label = self.label
        doubts = ["unknown"] * bool(self.unknown) + [f"looks like the task {self.other_task}"] * bool(self.other_task)
        if doubts:
            label = "; ".join(filter(None, [*doubts, label and f"nearest is {label}"]))
        return ", ".join(filter(None, [self.verdict and self.verdict.upper(), label]))

    def details(self) -> list[str]:
        """What a line of plain output says after the headline."""
        return [] if self.confidence is None else [percent(self.confidence)]

    def why(self) -> list[str]:
        """What a line of plain output says last: the reason for a fail, in words."""
        return [in_words(self.reason)] if self.reason else []


def one_of(classes: Sequence[str], logits: np.ndarray) -> dict[str, Any]:
    """The fields of an answer that names the likeliest class."""
    probabilities = np.exp(log_softmax(logits.astype(np.float64)))
    best = int(probabilities.argmax())
    return {
        "label": classes[best],
        "class_id": best,
        "confidence": float(probabilities[best]),
        "probabilities": dict(zip(classes, probabilities.tolist(), strict=True)),
    }
