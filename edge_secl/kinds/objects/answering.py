"""The side of the kind that users meet: its folders, its answers, its verdict and its metrics."""

import math
import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence

from edge_secl.core.framing import Framing, Size
from edge_secl.core.names import some
from edge_secl.data.labels.boxes.listing import list_boxes
from edge_secl.data.labels.boxes.marks import PICTURE, marks_of, within
from edge_secl.data.labels.listing import Listing
from edge_secl.data.splits.scan import Dataset
from edge_secl.errors import InputError
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.kind import Entry, Kind
from edge_secl.kinds.objects import answers
from edge_secl.kinds.objects.darkness import add_too_dark
from edge_secl.kinds.objects.expecting import add_miscounts, expecting
from edge_secl.kinds.objects.scores import BoxScores, tell_mistakes, tell_scores
from edge_secl.kinds.scores import Scores
from edge_secl.model.graph import Graph
from edge_secl.model.structure import Task
from edge_secl.settings import Settings

SMALLEST = 8  # pixels of the view: the side of a square of the least area that is found reliably
TOO_MANY_SMALL = 0.2  # the share of a class's objects from which that is worth a warning


class Answering(Kind):
    classes = (PICTURE,)
    answer_keys, draws, counts = answers.KEYS, "boxes", True

    answer = staticmethod(answers.answer)
    expecting = staticmethod(expecting)
    tell_scores = staticmethod(tell_scores)
    tell_mistakes = staticmethod(tell_mistakes)

    @abstractmethod
    def marks(self, task: Task) -> Sequence[float]:
        """For each class, the lowest score at which an object counts as found."""

    def list_task(self, task_dir: str | os.PathLike[str], settings: Settings) -> Listing:
        return list_boxes(task_dir, settings.labels)

    def claims(self, listing: Listing, settings: Settings) -> bool:
        return bool(listing.objects)

    def too_fine(self, listing: Listing, data: Dataset, framing: Framing) -> list[str]:
        small, every = Counter[str](), Counter[str]()
        for row in data.train:
            picture = Size(*data.sizes[row].tolist())
            for mark in within(marks_of(listing.samples[row]), framing.box(picture), picture):
                every[mark.label] += 1
                small[mark.label] += mark.width * mark.height * math.prod(framing.size) < SMALLEST**2
        if not (names := [name for name in every if small[name] > TOO_MANY_SMALL * every[name]]):
            return []
        share = sum(small[name] for name in names) / sum(every[name] for name in names)
        return [
            f"{share:.0%} of the objects of {some(names)} are too small to find reliably: under {SMALLEST} pixels "
            f"across, at the input size of {framing.size}. Move the camera closer, or give a --region or a "
            "larger --size."
        ]

    def add_score(self, graph: Graph, task: Task) -> str:
        return graph.add("Add", add_miscounts(graph, task, self.marks(task)), add_too_dark(graph, task))

    def reason(self, entry: Entry, answer: Prediction) -> str:
        assert isinstance(answer, answers.ObjectsPrediction)
        return "wrong_count" if answers.unmet(answer.counts, answer.expected) else "too_dark"

    def scores(self, task: str, classes: Sequence[str], listing: Listing, good: Sequence[str]) -> Scores:
        if good:
            raise InputError(f"{task!r} finds objects, so `tune --expect` says which pictures pass. Leave --good out.")
        return BoxScores(task, classes, listing)
