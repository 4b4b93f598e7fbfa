"""For the teaching benchmark: a task folder's features, extracted once, and lessons given from them with no commit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, cast

import numpy as np

import edge_secl
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.listing import Sample, list_task
from edge_secl.features.cache import Cache
from edge_secl.features.frozen import Features
from edge_secl.features.in_onnxruntime import frozen_in_onnxruntime
from edge_secl.kinds import ledger
from edge_secl.kinds.calibration import log_softmax
from edge_secl.kinds.classes.parameters import class_ids_of
from edge_secl.kinds.classes.pictures import values_of
from edge_secl.kinds.classes.refit import class_logits, row_logits
from edge_secl.kinds.gaussian import NoveltyScorer
from edge_secl.kinds.kind import kind_named
from edge_secl.kinds.lesson import Given
from edge_secl.kinds.metrics import calibration_error
from edge_secl.model.ledger import Lesson
from edge_secl.model.structure import POOLED, Task
from edge_secl.store import Store


@dataclass(frozen=True)
class Arrays:
    """Stands in for a `Cache`."""

    values: Mapping[str, np.ndarray]

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: array[rows] for name, array in self.values.items()}


_serials = count(1)


def taught(task: Task, labels: Sequence[str], images: np.ndarray, features: Features) -> Task:
    """With one more open lesson, as `teach` gives it but with no store or checks. `labels` are of `images`."""
    kind, serial = kind_named(task.kind), next(_serials)
    task = kind.teachable(replace(task, ledger=ledger.of(task)))
    given = Given([Sample("", label, "train") for label in labels], images, features, ())
    added, counts = kind.lesson(ledger.approved(task), task, given)
    lesson = Lesson(str(serial), serial, "", "", None, len(images), (), (), None, counts, None, str(serial), added)
    return ledger.with_lesson(task, lesson)


def folded(task: Task) -> Task:
    """As after `approve`."""
    return ledger.Folding({lesson.serial for lesson in ledger.of(task).open})(task)


def merged(ours: Task, theirs: Task) -> Task:
    task = ledger.merged(ours, theirs, ()).task
    assert task is not None
    return task


class Classroom:
    """`whole` is the task as learned from all training images, and `half` from all but those that come `later`."""

    def __init__(self, folder: Path, work: Path) -> None:
        self.name, self.store = folder.name.partition("-")[2] or folder.name, Store(work / folder.parent.name)
        self.samples: list[Sample] = list_task(folder).samples
        self.names = sorted({sample.label for sample in self.samples})
        self.labels = np.array([self.names.index(sample.label) for sample in self.samples])
        shuffled = np.random.default_rng(0).permutation(len(self.samples))
        self.train, self.test = (
            np.array([i for i in shuffled if self.samples[i].split == s]) for s in ("train", "test")
        )
        first = np.concatenate([self.train[self.labels[self.train] == c][::2] for c in range(len(self.names))])
        self.later = self.train[~np.isin(self.train, first)]
        self.whole, self.half = self.learned(self.name, self.train), self.learned(f"half of {self.name}", first)

        cached = work / f"{self.name}.npz"
        if not cached.exists():
            model = self.store.load(self.name)
            frozen = frozen_in_onnxruntime(model, [x for x in (*self.whole.sources, *self.half.sources) if x != POOLED])
            rows = [frozen(load_pixels(sample.source, model.view.framing)[None]) for sample in self.samples]
            arrays: dict[str, Any] = {x: np.concatenate([row[x] for row in rows], dtype=np.float16) for x in rows[0]}
            np.savez(cached, **arrays)
        self.values = dict(np.load(cached))

    def validate(self) -> None:
        """Put training images that `half` has not seen in the place of the test images, and `half` in `whole`'s."""
        self.later, self.test = np.array_split(self.later, 2)
        self.whole, self.train = self.half, self.train[~np.isin(self.train, self.test)]

    @property
    def features(self) -> Features:
        maps = {name: array for name, array in self.values.items() if name != POOLED}
        return Features(
            len(self.labels), 1, cast(Cache, Arrays({POOLED: self.values[POOLED]})), cast(Cache, Arrays(maps))
        )

    def learned(self, name: str, images: np.ndarray, store: Store | None = None) -> Task:
        """By `learn` with its defaults, unless an earlier run has."""
        store = store or self.store
        if not store.exists() or name not in store.contents().order:
            edge_secl.learn(
                [(self.samples[i].source, self.samples[i].label) for i in sorted(images)], store.path, name=name
            )
        return store.contents().task(name)

    def add_strays(self, samples: list[Sample], labels: np.ndarray) -> np.ndarray:
        """Pictures of something else, labelled as classes of this task. Returns their numbers."""
        model = self.store.load(self.name)
        frozen = frozen_in_onnxruntime(model, [name for name in self.values if name != POOLED])
        rows = frozen(np.stack([load_pixels(sample.source, model.view.framing) for sample in samples]))
        self.values = {name: np.concatenate([self.values[name], rows[name]], dtype=np.float16) for name in rows}
        self.labels = np.concatenate([self.labels, labels])
        return np.arange(len(self.labels) - len(labels), len(self.labels))

    def teach(self, task: Task, images: np.ndarray) -> Task:
        """One lesson."""
        return taught(task, [self.names[i] for i in self.labels[images]], images, self.features)

    def teach_singly(self, task: Task, images: np.ndarray) -> Task:
        for image in images:
            task = self.teach(task, np.array([image]))
        return task

    def answers(self, task: Task, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each image, whether it gets its label, and the confidence."""
        logits = class_logits(
            row_logits(task.parameters.heads, values_of(task, self.features, images)), class_ids_of(task)
        )
        right = np.array(task.classes)[logits.argmax(1)] == np.array(self.names)[self.labels[images]]
        return right, np.exp(log_softmax(logits).max(1))

    def right(self, task: Task, images: np.ndarray) -> np.ndarray:
        return self.answers(task, images)[0]

    def calibration_error(self, task: Task, images: np.ndarray) -> float:
        right, confidence = self.answers(task, images)
        return calibration_error(confidence, right)

    def unknown(self, task: Task, images: np.ndarray) -> np.ndarray:
        """`task` may be another classroom's."""
        assert task.gaussian is not None
        distances = NoveltyScorer(task.gaussian).distance(self.values[POOLED][images].astype(np.float32))
        return distances / task.gaussian.novelty_scale > task.threshold
