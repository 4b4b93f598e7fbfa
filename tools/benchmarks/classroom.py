"""For benchmarks of teaching: a task folder's features, extracted once, and lessons given from them with no commit."""

from collections.abc import Iterable, Mapping, Sequence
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
from edge_secl.features.nudges import WithTwins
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
from edge_secl.model.structure import POOLED, Task
from edge_secl.store import Store

TWINS = "twins"
MOST_LATER = 200  # training pictures that are kept for lessons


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


def features_of(values: Mapping[str, np.ndarray]) -> Features:
    pooled = Arrays({POOLED: np.concatenate([values[POOLED], values[TWINS]])})
    maps = Arrays({name: array for name, array in values.items() if name not in (POOLED, TWINS)})
    twinned = np.flatnonzero((values[POOLED] != values[TWINS]).any(1))
    return Features(len(values[POOLED]), 1, cast(Cache, pooled), cast(Cache, maps), twinned=twinned)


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


def folded(task: Task) -> Task:
    """As after `approve`."""
    return ledger.Folding({lesson.serial for lesson in ledger.of(task).open})(task)


def merged(ours: Task, theirs: Task) -> Task:
    task = ledger.merged(ours, theirs, ()).task
    assert task is not None
    return task


def learn_half(folder: Path, store: Path, name: str) -> list[Sample]:
    """Learns half of each class with the defaults, unless an earlier run has. Returns the other pictures, shuffled."""
    listed = list_task(folder).samples
    samples = [listed[i] for i in np.random.default_rng(0).permutation(len(listed))]
    train = [sample for sample in samples if sample.split == "train"]
    first = {x for label in {x.label for x in train} for x in [x for x in train if x.label == label][::2]}
    if not Store(store).exists():
        edge_secl.learn([(x.source, x.label) for x in listed if x in first], store, name=name)
    return [sample for sample in samples if sample not in first]


class Classroom:
    """`task` is learned from half of the training pictures. Others come `later`, as lessons."""

    def __init__(self, folder: Path, work: Path) -> None:
        self.name, self.stream = folder.name.partition("-")[2] or folder.name, folder.parent.name
        self.store = Store(work / self.name)
        others = learn_half(folder, self.store.path, self.name)
        later, test = ([x for x in others if x.split == split] for split in ("train", "test"))
        self.samples = [*later[:MOST_LATER], *test]
        self.later, self.test = np.split(np.arange(len(self.samples)), [len(self.samples) - len(test)])
        self.names = sorted({sample.label for sample in self.samples})
        self.labels = np.array([self.names.index(sample.label) for sample in self.samples])
        self.task = self.store.contents().task(self.name)
        model = self.store.load(self.name)
        self._framing, maps = model.view.framing, [name for name in self.task.sources if name != POOLED]
        self._frozen = frozen_in_onnxruntime(model, maps)
        if not (file := work / f"{self.name}.npz").exists():
            self.values = self._extracted(self.samples)
            self.add_twins(self.later)
            np.savez(file, **cast(dict[str, Any], self.values))
        self.values = dict(np.load(file))
        self.features = features_of(self.values)

    def _extracted(self, samples: Sequence[Sample], nudged: bool = False) -> dict[str, np.ndarray]:
        """A picture stands in for its own twin until `add_twins`."""

        def passed(sample: Sample) -> Mapping[str, np.ndarray]:
            pixels = Arrays({"image": load_pixels(sample.source, self._framing)[None]})
            return self._frozen(WithTwins(pixels, 1).read(np.array([int(nudged)]))["image"])

        rows = list(in_parallel(passed, samples, cores()))
        values = {name: np.concatenate([row[name] for row in rows], dtype=np.float16) for name in rows[0]}
        return values | {TWINS: values[POOLED].copy()}

    def add_twins(self, images: np.ndarray) -> None:
        """The nudged copies that `teach` makes of its pictures."""
        self.values[TWINS][images] = self._extracted([self.samples[i] for i in images], nudged=True)[POOLED]
        self.features = features_of(self.values)

    def validate(self) -> None:
        """Put training pictures that the task has not seen in the place of the test pictures."""
        self.later, self.test = np.array_split(self.later, 2)

    def add_strays(self, samples: list[Sample], labels: np.ndarray) -> np.ndarray:
        """Pictures of something else, labelled as classes of this task. Returns their numbers."""
        rows = self._extracted(samples)
        self.values = {name: np.concatenate([self.values[name], rows[name]]) for name in rows}
        self.samples, self.labels = [*self.samples, *samples], np.concatenate([self.labels, labels])
        self.add_twins(strays := np.arange(len(self.labels) - len(labels), len(self.labels)))
        return strays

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
