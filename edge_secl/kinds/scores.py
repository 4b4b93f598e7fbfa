"""What `eval` makes of a task's answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from edge_secl.core.framing import Framing
from edge_secl.core.names import natural_order
from edge_secl.data.labels.listing import Listing, Sample
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.metrics import calibration_error, score
from edge_secl.kinds.tuning import interval

LISTED_MISTAKES = 5  # in plain output


class Mistake(NamedTuple):
    sample: Sample
    task: str | None  # the one that answered
    caption: dict[str, str]  # on a contact sheet: what, and its value
    drawn: Callable[[Framing, int], Image.Image] | None = None  # draws the picture, if it shows more than the answer


class Scores(ABC):
    """Takes one answer at a time and keeps little of it, so that memory does not grow with the pictures."""

    sheet_note = "got another label than theirs, the surest first."  # after "3 of 40 images"

    def __init__(self, listing: Listing) -> None:
        self.skipped = dict(listing.skipped)  # file → why it was not used
        self.warnings: list[str] = []
        self.good: Sequence[str] = ()  # the folder's classes that should pass, where those are not the task's own

    @abstractmethod
    def add(self, sample: Sample, answer: Prediction) -> None: ...

    def class_of(self, sample: Sample) -> str:
        """The class of the picture that was added last. If it is one of `good`, the picture should pass."""
        return sample.label

    @abstractmethod
    def result(self) -> dict[str, Any]:
        """Keys of `eval --json`."""

    def mistakes(self) -> list[Mistake]:
        """The worst first."""
        return []


class Labelled(NamedTuple):
    mistake: Mistake  # used only if the label turns out to be wrong
    truth: str
    label: str
    confidence: float


class LabelScores(Scores):
    """For a kind that gives each picture one label."""

    def __init__(self, classes: Sequence[str], listing: Listing) -> None:
        super().__init__(listing)
        self._classes = list(classes)
        self._answers: list[Labelled] = []

    def add(self, sample: Sample, answer: Prediction) -> None:
        self.count(sample, answer, sample.label, answer.label)

    def count(
        self, sample: Sample, answer: Prediction, truth: str, label: str | None, caption: dict[str, str] | None = None
    ) -> None:
        label, confidence = label or "(no label)", answer.confidence or 0.0
        sureness = f"{confidence:.0%}" + (", unknown" if answer.unknown else "")
        caption = {"Labelled": sample.label, **(caption or {"Taken for": f"{label} ({sureness})"})}
        self._answers.append(Labelled(Mistake(sample, answer.task, caption), truth, label, confidence))

    def result(self) -> dict[str, Any]:
        met = {name for answer in self._answers for name in (answer.truth, answer.label)}
        classes = [*self._classes, *sorted(met.difference(self._classes), key=natural_order)]
        ids = {name: class_id for class_id, name in enumerate(classes)}
        truth = np.array([ids[answer.truth] for answer in self._answers])
        predicted = np.array([ids[answer.label] for answer in self._answers])
        confidence = np.array([answer.confidence for answer in self._answers])
        mistakes = [
            {"path": str(sample.source), "label": sample.label, "suggested": x.label, "confidence": x.confidence}
            for x in self._wrong()
            for sample in [x.mistake.sample]
        ]
        return {
            **score(classes, truth, predicted),
            "accuracy_interval": list(interval(int((truth == predicted).sum()), len(truth))),
            "calibration_error": calibration_error(confidence, truth == predicted),
            "mistakes": mistakes,
        }

    def mistakes(self) -> list[Mistake]:
        return [answer.mistake for answer in self._wrong()]

    def _wrong(self) -> list[Labelled]:
        return sorted((x for x in self._answers if x.label != x.truth), key=lambda answer: -answer.confidence)
