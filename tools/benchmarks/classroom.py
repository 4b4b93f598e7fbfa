"""For benchmarks of teaching: a task folder's features, extracted once, and lessons given from them with no commit."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, cast

import numpy as np

import edge_secl
from edge_secl.core.threads import cores, in_parallel
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.listing import Sample, list_task
from edge_secl.features.cache import Cache
from edge_secl.features.frozen import Features
from edge_secl.features.in_onnxruntime import frozen_in_onnxruntime
from edge_secl.kinds import ledger
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.calibration import log_softmax
from edge_secl.kinds.classes.parameters import class_ids_of
from edge_secl.kinds.classes.pictures import values_of
from edge_secl.kinds.classes.refit import class_logits, row_logits
from edge_secl.kinds.gaussian import NoveltyScorer
from edge_secl.kinds.kind import kind_named
from edge_secl.kinds.lesson import Given
from edge_secl.kinds.metrics import calibration_error
from edge_secl.model.ledger import Lesson
from edge_secl.model.structure import POOLED, Model, Task
from edge_secl.store import Store


@dataclass(frozen=True)
class Arrays:
    """Stands in for a `Cache`."""

    values: Mapping[str, np.ndarray]

    @property
    def rows(self) -> np.ndarray:
        return np.arange(min(map(len, self.values.values()), default=0))

    @property
    def record(self) -> np.dtype:
        return np.dtype([(name, array.dtype, array.shape[1:]) for name, array in self.values.items()])

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {name: array[rows] for name, array in self.values.items()}


def extracted(model: Model, maps: Sequence[str], samples: Sequence[Sample], file: Path) -> dict[str, np.ndarray]:
    """The pooled features and the `maps`, which are kept in `file` for the next run."""
    if not file.exists():
        frozen = frozen_in_onnxruntime(model, maps)
        rows = list(in_parallel(lambda x: frozen(load_pixels(x.source, model.view.framing)[None]), samples, cores()))
        arrays: dict[str, Any] = {x: np.concatenate([row[x] for row in rows], dtype=np.float16) for x in rows[0]}
        np.savez(file, **arrays)
    return dict(np.load(file))


def features_of(values: Mapping[str, np.ndarray]) -> Features:
    pooled, maps = {POOLED: values[POOLED]}, {name: array for name, array in values.items() if name != POOLED}
    return Features(len(values[POOLED]), 1, cast(Cache, Arrays(pooled)), cast(Cache, Arrays(maps)))


_serials = count(1)


def teachable(task: Task) -> Task:
    return kind_named(task.kind).teachable(replace(task, ledger=ledger.of(task)))


def lesson_for(task: Task, given: Given) -> Lesson:
    """What `teach` would keep of these pictures. `task` is `teachable`."""
    serial, (added, counts) = next(_serials), kind_named(task.kind).lesson(ledger.approved(task), task, given)
    return Lesson(str(serial), serial, "", "", None, len(given.images), (), (), None, counts, None, str(serial), added)


def given(labels: Sequence[str], images: np.ndarray, features: Features, was: Sequence[Prediction] = ()) -> Given:
    return Given([Sample("", label, "train") for label in labels], images, features, was)


def taught(task: Task, labels: Sequence[str], images: np.ndarray, features: Features) -> Task:
    """With one more open lesson, as `teach` gives it but with no store or checks. `labels` are of `images`."""
    task = teachable(task)
    return ledger.with_lesson(task, lesson_for(task, given(labels, images, features)))


def undone(task: Task, serials: Collection[int]) -> Task:
    rest = ledger.applied(ledger.without(task, serials))
    assert rest is not None
    return rest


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
        self.name, self.stream = folder.name.partition("-")[2] or folder.name, folder.parent.name
        self.store = Store(work / self.name)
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

        maps = [name for name in (*self.whole.sources, *self.half.sources) if name != POOLED]
        self.values = extracted(self.store.load(self.name), maps, self.samples, work / f"{self.name}.npz")

    def validate(self) -> None:
        """Put training images that `half` has not seen in the place of the test images, and `half` in `whole`'s."""
        self.later, self.test = np.array_split(self.later, 2)
        self.whole, self.train = self.half, self.train[~np.isin(self.train, self.test)]

    @property
    def features(self) -> Features:
        return features_of(self.values)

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

    def teach_each(self, task: Task, lessons: Iterable[np.ndarray]) -> Task:
        """Lessons in classes that it has. The heads are made only after the last, which comes to the same."""
        task, names = teachable(task), np.array(self.names)
        new = [lesson_for(task, given(names[self.labels[x]].tolist(), x, self.features)) for x in lessons]
        task = replace(task, ledger=replace(ledger.of(task), open=(*ledger.of(task).open, *new[:-1])))
        return ledger.with_lesson(task, new[-1])

    def logits(self, task: Task, images: np.ndarray) -> np.ndarray:
        values = values_of(task, self.features, images)
        return class_logits(row_logits(task.parameters.heads, values), class_ids_of(task))

    def answers(self, task: Task, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each image, whether it gets its label, and the confidence."""
        logits = self.logits(task, images)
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
