"""The side of the kind that users meet: its folders, its answers, its verdict and its metrics."""

import os
from abc import abstractmethod
from collections.abc import Sequence

from edge_secl.data.labels.boxes.listing import list_boxes
from edge_secl.data.labels.listing import Listing
from edge_secl.kinds.kind import Kind
from edge_secl.kinds.objects import answers
from edge_secl.model.structure import Task
from edge_secl.settings import Settings


class Answering(Kind):
    answer_keys = answers.KEYS
    answer = staticmethod(answers.answer)

    @abstractmethod
    def marks(self, task: Task) -> Sequence[float]:
        """By class, the least score of an object that counts."""

    def list_task(self, task_dir: str | os.PathLike[str], settings: Settings) -> Listing:
        return list_boxes(task_dir, settings.labels)

    def claims(self, listing: Listing, settings: Settings) -> bool:
        return bool(listing.objects)
