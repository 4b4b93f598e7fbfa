"""What a kind of task provides. A kind is a module with a subclass of `Kind`, named in `KINDS` in settings.py."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from edge_secl.core.framing import Box, Framing, Region, Size
from edge_secl.core.names import some
from edge_secl.core.text import Table, Text, percent
from edge_secl.data.labels.listing import Listing, Sample, list_task
from edge_secl.data.splits.scan import Dataset
from edge_secl.errors import InputError
from edge_secl.features.cache import Rows
from edge_secl.kinds.answers import BAD_CLASS, PASS_MARK, Prediction
from edge_secl.kinds.courses import Outline, Preparing
from edge_secl.kinds.fitting import Fitted, Fitting
from edge_secl.kinds.lesson import Given, Parted
from edge_secl.kinds.metrics import relabelled
from edge_secl.kinds.scores import LISTED_MISTAKES, LabelScores, Scores
from edge_secl.model.graph import Graph
from edge_secl.model.ledger import Approved, Lesson
from edge_secl.model.pass_mark import PassMark
from edge_secl.model.structure import POOLED, Model, Task
from edge_secl.model.tensors import parameters_digest
from edge_secl.model.usual import Usual, with_light_relabelled
from edge_secl.settings import DEFAULT_KIND, KINDS, Settings

Entry = Mapping[str, Any]  # a task in an ONNX file's metadata, or a result as `--json` prints it


class Kind(ABC):
    """A kind needs only the abstract methods. Without the others it takes no lessons, and has no pass mark."""

    # The frozen dataclass of a task's `parameters`. The store writes its fields as they are, so they are a format.
    # It has `sources`, the maps that the task reads.
    parameters: type

    def from_format_2(self, stored: Entry) -> Entry:
        """The stored `parameters` and `ledger` of a task that release 0.2 or earlier wrote."""
        raise ValueError("no such kind was released")

    # Its labels

    classes: tuple[str, ...] = ()  # if every task of the kind has the same. `learn` then holds no picture out
    loose_label: str | None = None  # for pictures that are in no class folder

    def list_task(self, task_dir: str | os.PathLike[str], settings: Settings) -> Listing:
        """Where one label cannot say what a picture shows, its sample's `truth` does."""
        return list_task(task_dir, settings.labels, self.loose_label, videos=settings.videos)

    def claims(self, listing: Listing, settings: Settings) -> bool:
        """Whether a new task is of this kind though `--kind` was left out."""
        return False

    def to_learn(self, listing: Listing, settings: Settings) -> Listing:
        """The pictures, with the labels and splits that `fit` expects."""
        return listing

    def as_seen(self, sample: Sample, seen: Box, picture: Size) -> Sample:
        """With the `truth` of the part of its picture that is looked at."""
        return sample

    def doubts(self, data: Dataset) -> list[str]:
        """Warnings about the pictures of a new task."""
        return []

    # Its view and its cost

    trunk: str | None = None  # the default; with None, its tasks share the store's usual view
    trains = False  # a method trains filters for it
    large_pictures = False  # then one at a time keeps a core as busy as a batch, in far less memory
    seamless = False  # the corners that turning a picture leaves must be plain
    plain_nodes = True  # OpenCV runs them. Tasks that differ in this never share a file
    trainer: str | None = None  # for a block that is not one of classes: a module of `methods`. See `courses.py`

    def wanted_size(self, listing: Listing, part: Size, region: Region | None) -> Size:
        """What `in_view` is given for a `part` of this size."""
        return part

    def in_view(self, model: Model, part: Size | None, resized: Callable[[Size], Model]) -> Model:
        """A new view as this kind wants it. `part` is the size of what is looked at, unless `--size` was given."""
        return model

    def too_fine(self, listing: Listing, data: Dataset, framing: Framing) -> list[str]:
        """Warnings of what is labelled, but too small to be seen in the view."""
        return []

    def cells(self, model: Model) -> Size | None:
        """How many cells, across and down, it judges one by one. Whatever is much finer than a cell may be missed."""
        return None

    def maps(self, model: Model) -> tuple[str, ...]:
        """The trunk's maps that `fit` reads, beside the pooled features."""
        return ()

    def lesson_maps(self, task: Task) -> tuple[str, ...]:
        return tuple(name for name in task.sources if name != POOLED)

    def twins(self, pictures: int, lesson: bool) -> int:
        """How many of so many pictures are also seen nudged. Each costs a pass of the trunk: see `Features.twins`."""
        return 0

    def fitting_bytes(self, model: Model, pictures: int, lesson: bool) -> int:
        """The memory that `fit` or `teach` takes, where that is more than fitting a Gaussian does."""
        return 0

    # Its parameters

    @abstractmethod
    def fit(self, task: Task, job: Fitting) -> Fitted:
        """Give a new task its parameters."""

    def outline(self, listing: Listing, model: Model, region: Region | None, extended: Task | None) -> Outline | None:
        """For a kind with a `trainer`: how much there is to train, for a new task or one that is `extended`."""
        return None

    def course(self, job: Preparing) -> Any:
        """And what it is trained on."""
        raise NotImplementedError

    def trained_answers(self, model: Model, task: Task, source: Rows, rows: np.ndarray) -> np.ndarray:
        """For a kind that `trains`: what the filters just trained make of these pixels or maps."""
        raise NotImplementedError

    def calibrated(self, model: Model, name: str, logits: np.ndarray, data: Dataset) -> Model:
        """For a kind that `trains`: in place of `fit`, under a method that has no frozen trunk."""
        raise NotImplementedError

    def renamed(self, task: Task, old: str, new: str) -> Task:
        """With the class `old` called `new`."""
        usual = with_light_relabelled(task.record.usual, old, new)
        record = replace(task.record, validation=relabelled(task.record.validation, old, new), usual=usual)
        return replace(task, classes=tuple(new if name == old else name for name in task.classes), record=record)

    def joined(self, task: Task, old: str, new: str) -> Task:
        """With the class `old` made part of `new`."""
        raise fixed_classes(task)

    def forgetting(self, task: Task, label: str, current: Task) -> Callable[[Task], Task | None]:
        """What takes a class of `task` out of any version of it. That gives None where no class is left."""
        raise fixed_classes(task)

    def with_pass_mark(self, task: Task, score: float) -> Task:
        """For `tune`: the task that fails the pictures whose score is now above this one."""
        raise NotImplementedError

    def expecting(self, task: Task, given: Sequence[str]) -> PassMark | None:
        """For `tune --expect`: the pass mark that asks for these counts."""
        raise InputError(f"--expect is for a task that finds objects, and {task.name!r} is a {task.kind} task.")

    # Its lessons. `ledger.py` says how these are put together

    added: type | None = None  # the frozen dataclass of what a lesson adds; None for a kind that takes no lessons

    def origin(self, task: Task) -> str:
        """What the copies of a task that was never taught have in common, and no other task has."""
        return parameters_digest(self.weights(task))

    def teachable(self, task: Task) -> Task:
        """With whatever else it must store before its first lesson. A task that `teach` starts has no parameters."""
        return task

    def lesson_label(self, task: Task, samples: Sequence[Sample], extends: bool) -> str | None:
        """What a lesson is listed as."""
        return samples[0].label if len({sample.label for sample in samples}) == 1 else None

    def said(self, answer: Prediction) -> str | None:
        """An answer, in the words of `lesson_label`."""
        return answer.label

    def mistakes(self, sample: Sample, answer: Prediction, view: Size, only: Sequence[str] = ()) -> int:
        """In the answer for a picture's pixels in the `view`. A lesson that adds classes is `only` about those."""
        return int(answer.label != sample.label)

    def lesson(self, approved: Task, current: Task, given: Given) -> tuple[Any, dict[str, int]]:
        """What these pictures add, and `Lesson.counts`. It should not depend on other open lessons, which may go."""
        raise NotImplementedError

    def taught(self, approved: Task, lessons: Sequence[Lesson]) -> Task:
        """The task with these lessons. It has no classes if nothing is left of it."""
        return approved

    def taught_further(self, task: Task, lesson: Lesson) -> Task | None:
        """The same as `taught` with one more lesson, where the earlier ones need not be gone through again."""
        return None

    def unapplied(self, task: Task, approved: Approved) -> Task:
        """With the approved parameters, and all that was edited since."""
        return replace(task, gaussian=approved.gaussian, parameters=approved.parameters)

    def folding(self, after: Task, before: Task, folded: frozenset[int]) -> Task:
        """Lessons are folded in, so `after` is approved in place of `before`, which held those that were `folded`."""
        return after

    def harm(self, approved: Task, before: Task, after: Task, given: Given, added: Any) -> str | None:
        """What a lesson would cost, in a sentence, if that is plainly too much."""
        return None

    def remarks(self, before: Task, after: Task) -> list[str]:
        """What the user should know of a lesson that was given."""
        return []

    def knows_enough(self, task: Task) -> bool:
        """Whether its confidence and novelty mean anything yet."""
        return True

    def admitted(self, task: Task, lessons: tuple[Lesson, ...]) -> tuple[Lesson, ...]:
        """Lessons from any copy, without what they say of classes that `task` has forgotten."""
        return lessons

    def merged(self, ours: Task, theirs: Task, parted: Parted) -> Task:
        """Our approved task, with the lessons that are folded into theirs alone."""
        return ours

    # Its graph

    @abstractmethod
    def add_outputs(self, graph: Graph, task: Task) -> list[str]:
        """Add and declare the task's values, `task.output` among them. Returns those that the file gives."""

    def add_score(self, graph: Graph, task: Task) -> str:
        """After `add_outputs`: what is compared with the pass mark, float [N, 1]. A higher score is worse."""
        raise InputError(f"{task.name!r} is a {task.kind} task, which has no pass mark.")

    @abstractmethod
    def weights(self, task: Task) -> list[Any]:
        """The learned numbers and tensors that answers depend on, in lists, for the task's hash."""

    def rules(self, task: Task) -> list[Any]:
        """The same for the stored numbers and names that shape its nodes."""
        return []

    def describe(self, task: Task) -> dict[str, Any]:
        """Further keys of the task in the file's metadata."""
        return {}

    # Its answers and metrics

    answer_keys: tuple[str, ...] = ()  # the keys of `describe` that name outputs which `answer` reads
    draws = ""  # what is drawn of its answers on their pictures, as the word in those files' names
    counts = False  # its answers have `objects` and `counts`. It is never picked for a picture, but must be named

    @abstractmethod
    def answer(self, entry: Entry, values: Mapping[str, np.ndarray], seen: Box, **common: Any) -> Prediction:
        """From one picture's outputs. `seen` is the part that was looked at; `common` are fields of every answer."""

    def reason(self, entry: Entry, answer: Prediction) -> str:
        """Why a picture fails though the task knows it: a key of `REASONS`."""
        return PASS_MARK if answer.label in entry["good"] else BAD_CLASS

    def scores(self, task: str, classes: Sequence[str], listing: Listing, good: Sequence[str]) -> Scores:
        """What `eval` gives its answers to. `good` is the option of that name."""
        if good:
            raise InputError(f"--good is for a task that learned good parts alone, and {task!r} is none. Leave it out.")
        return LabelScores(classes, listing)

    def usual(self, task: Task) -> Usual:
        """What `learn` saw, in the units that the task's answers have now."""
        return task.record.usual

    def pictures_by_class(self, task: Task) -> dict[str, int]:
        """Empty for a kind that does not count them."""
        return {}

    # Its wording

    work = "fit the task"  # what `learn` does when it trains no filter

    def figures(self, task: Task, data: Dataset | None) -> dict[str, Any]:
        """Its own fields of `learn`'s result. `data` is None after `--extend`."""
        return {}

    def status(self, task: Task) -> dict[str, Any]:
        """Its keys of a task in `status --json`. `description` and `validated` are shown to the user."""
        return {"description": f"A {task.kind} task", "validated": "not measured"}

    def tell_learned(self, result: Entry, costs: Text) -> Text:
        """What `learn` prints, around the lines `costs`."""
        return [f"Learned {result['task']} from {result['images']['train']} pictures", *costs]

    def tell_scores(self, result: Entry, common: Text) -> Text:
        """What `eval` prints, around the lines `common`."""
        return common

    def tell_mistakes(self, mistakes: Sequence[Entry]) -> Table:
        rows = [(x["path"], x["label"], x["suggested"], percent(x["confidence"])) for x in mistakes[:LISTED_MISTAKES]]
        return Table(("Surest mistakes", "Labelled", "Taken for", "Confidence"), rows, left=3)


def kind_named(name: str | None) -> Kind:
    """A kind is imported when it is first needed. With no name, it is the default one."""
    return import_module(KINDS[name or DEFAULT_KIND]).KIND


def fixed_classes(task: Task) -> InputError:
    return InputError(f"{task.name!r} is a {task.kind} task, whose classes are always {some(task.classes)}.")
