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
from edge_secl.core.text import Step, Table, Text, listed, number_of, percent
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
    """A kind of task. Only the abstract methods are required; without the others it has no lessons and no pass mark."""

    # The frozen dataclass of a task's `parameters`. The store writes its fields as they are, so changing them changes
    # the store's format. It must have `sources`: the names of the feature maps that the task reads.
    parameters: type

    def from_format_2(self, stored: Entry) -> Entry:
        """The stored `parameters` and `ledger` of a task that release 0.2 or earlier wrote."""
        raise ValueError("no such kind was released")

    # Its labels

    # Set if all tasks of this kind have the same classes; `learn` then holds no picture out.
    classes: tuple[str, ...] = ()
    loose_label: str | None = None  # the label for pictures that are in no class folder, if those are allowed

    def list_task(self, task_dir: str | os.PathLike[str], settings: Settings) -> Listing:
        """Read a task folder. If one label cannot describe a picture, its sample's `truth` does."""
        return list_task(task_dir, settings.labels, self.loose_label, videos=settings.videos)

    def claims(self, listing: Listing, settings: Settings) -> bool:
        """Whether a new task is of this kind though `--kind` was left out."""
        return False

    def to_learn(self, listing: Listing, settings: Settings) -> Listing:
        """The pictures, with the labels and splits that `fit` expects."""
        return listing

    def as_seen(self, sample: Sample, seen: Box, picture: Size) -> Sample:
        """The sample, with its `truth` cut down to the part of the picture that is `seen`."""
        return sample

    def doubts(self, data: Dataset) -> list[str]:
        """Warnings about the pictures of a new task."""
        return []

    # Its view and its cost

    trunk: str | None = None  # the default trunk; if None, its tasks use the same view as the store's other tasks
    trains = False  # whether a method, such as SECL, trains filters for it
    large_pictures = False  # if so, they go through the trunk one at a time, which is as fast and takes less memory
    seamless = False  # whether the corners that turning a picture leaves empty must be filled without a visible edge
    plain_nodes = True  # whether OpenCV can run its nodes; tasks that differ in this never share an ONNX file
    trainer: str | None = None  # the module in `methods` that trains its block, if it has its own. See `courses.py`

    def wanted_size(self, listing: Listing, part: Size, region: Region | None) -> Size:
        """The size to pass to `in_view`, given the size of the `part` of each picture that the task looks at."""
        return part

    def in_view(self, model: Model, part: Size | None, resized: Callable[[Size], Model]) -> Model:
        """Adjust a new view to this kind.

        `part` is the size of what the task looks at, or None if `--size` was given.
        """
        return model

    def too_fine(self, listing: Listing, data: Dataset, framing: Framing) -> list[str]:
        """Warnings about labelled things that are too small to be seen at the view's size."""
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
        """How many of these pictures also get a twin: a copy with slightly changed light and position.

        Each costs one more pass through the trunk. See `Features.twins`.
        """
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
        """For a kind with a `trainer`: the data that it trains on."""
        raise NotImplementedError

    def trained_answers(self, model: Model, task: Task, source: Rows, rows: np.ndarray) -> np.ndarray:
        """For a kind that `trains`: the logits that the newly trained filters give for these rows of pixels or maps."""
        raise NotImplementedError

    def calibrated(self, model: Model, name: str, logits: np.ndarray, data: Dataset) -> Model:
        """For a kind that `trains`: finishes the task instead of `fit`, under a method whose trunk is not frozen."""
        raise NotImplementedError

    def renamed(self, task: Task, old: str, new: str) -> Task:
        """The task with its class `old` renamed to `new`."""
        usual = with_light_relabelled(task.record.usual, old, new)
        record = replace(task.record, validation=relabelled(task.record.validation, old, new), usual=usual)
        return replace(task, classes=tuple(new if name == old else name for name in task.classes), record=record)

    def joined(self, task: Task, old: str, new: str) -> Task:
        """The task with its class `old` joined to the class `new`."""
        raise fixed_classes(task)

    def forgetting(self, task: Task, label: str, current: Task) -> Callable[[Task], Task | None]:
        """A function that removes the class `label` from any version of `task`. It gives None if no class is left."""
        raise fixed_classes(task)

    def with_pass_mark(self, task: Task, score: float) -> Task:
        """For `tune`: the task with its pass mark moved, so that a picture fails if it now scores above `score`."""
        raise NotImplementedError

    def expecting(self, task: Task, given: Sequence[str]) -> PassMark | None:
        """For `tune --expect`: the pass mark that asks for these counts."""
        raise InputError(f"--expect is for a task that finds objects, and {task.name!r} is a {task.kind} task.")

    # Its lessons. `ledger.py` says how these are put together

    added: type | None = None  # the frozen dataclass of what a lesson adds; None for a kind that takes no lessons

    def origin(self, task: Task) -> str:
        """An identifier that all copies of an untaught task share, and that no other task has."""
        return parameters_digest(self.weights(task))

    def teachable(self, task: Task) -> Task:
        """The task with whatever it must store before its first lesson.

        One that `teach` starts has no parameters yet.
        """
        return task

    def lesson_label(self, task: Task, samples: Sequence[Sample], extends: bool) -> str | None:
        """The label under which `lessons` lists a lesson."""
        return samples[0].label if len({sample.label for sample in samples}) == 1 else None

    def said(self, answer: Prediction) -> str | None:
        """An answer, in the words of `lesson_label`."""
        return answer.label

    def mistakes(self, sample: Sample, answer: Prediction, view: Size, only: Sequence[str] = ()) -> int:
        """The number of mistakes in an answer.

        If `only` names classes, just those count. `view` is the input's size.
        """
        return int(answer.label != sample.label)

    def lesson(self, approved: Task, current: Task, given: Given) -> tuple[Any, dict[str, int]]:
        """What these pictures add to the task, and the lesson's `counts`.

        The result should not depend on other open lessons, since those may be undone.
        """
        raise NotImplementedError

    def taught(self, approved: Task, lessons: Sequence[Lesson]) -> Task:
        """The task with these lessons. It has no classes if nothing is left of it."""
        return approved

    def taught_further(self, task: Task, lesson: Lesson) -> Task | None:
        """A shortcut for `taught` with one more lesson. None if the earlier lessons must be applied again."""
        return None

    def unapplied(self, task: Task, approved: Approved) -> Task:
        """The task with its approved parameters back in place, keeping any edits made since."""
        return replace(task, gaussian=approved.gaussian, parameters=approved.parameters)

    def folding(self, after: Task, before: Task, folded: frozenset[int]) -> Task:
        """Called when lessons are folded in, to finish the newly approved task `after`.

        `before` was the approved task until now, and `folded` has the serials of the lessons that it already held.
        """
        return after

    def harm(self, approved: Task, before: Task, after: Task, given: Given, added: Any) -> str | None:
        """A sentence that says what harm a lesson would do, or None if it would do no clear harm."""
        return None

    def remarks(self, before: Task, after: Task) -> list[str]:
        """What the user should know of a lesson that was given."""
        return []

    def knows_enough(self, task: Task) -> bool:
        """Whether its confidence and novelty mean anything yet."""
        return True

    def admitted(self, task: Task, lessons: tuple[Lesson, ...]) -> tuple[Lesson, ...]:
        """The `lessons`, from any copy of the task, without their pictures of classes that `task` has forgotten."""
        return lessons

    def merged(self, ours: Task, theirs: Task, parted: Parted) -> Task:
        """Our approved task, plus the lessons that only their copy has folded in."""
        return ours

    # Its graph

    @abstractmethod
    def add_outputs(self, graph: Graph, task: Task) -> list[str]:
        """Add the task's nodes to the graph, `task.output` among them. Returns the names of the file's outputs."""

    def add_score(self, graph: Graph, task: Task) -> str:
        """After `add_outputs`: what is compared with the pass mark, float [N, 1]. A higher score is worse."""
        raise InputError(f"{task.name!r} is a {task.kind} task, which has no pass mark.")

    @abstractmethod
    def weights(self, task: Task) -> list[Any]:
        """The learned numbers and tensors that answers depend on, in lists, for the task's hash."""

    def rules(self, task: Task) -> list[Any]:
        """The stored settings that shape the task's nodes, also for its hash."""
        return []

    def describe(self, task: Task) -> dict[str, Any]:
        """Further keys of the task in the file's metadata."""
        return {}

    # Its answers and metrics

    answer_keys: tuple[str, ...] = ()  # the keys of `describe` that name outputs which `answer` reads
    draws = ""  # the word in the names of files that `--draw` writes; empty if its answers have nothing to draw
    counts = False  # whether its answers have `objects` and `counts`; such a task answers only when it is named

    @abstractmethod
    def answer(self, entry: Entry, values: Mapping[str, np.ndarray], seen: Box, **common: Any) -> Prediction:
        """The answer, from one picture's outputs.

        `seen` is the region looked at; `common` has every answer's fields.
        """

    def reason(self, entry: Entry, answer: Prediction) -> str:
        """Why a picture fails though the task knows it: a key of `REASONS`."""
        return PASS_MARK if answer.label in entry["good"] else BAD_CLASS

    def scores(self, task: str, classes: Sequence[str], listing: Listing, good: Sequence[str]) -> Scores:
        """The object that collects the answers for `eval`. `good` has the values of `--good`."""
        if good:
            raise InputError(f"--good is for a task that learned good parts alone, and {task!r} is none. Leave it out.")
        return LabelScores(classes, listing)

    def usual(self, task: Task) -> Usual:
        """What was usual while the task was learned, in the units that its answers have now.

        Drift is measured by it.
        """
        return task.record.usual

    def pictures_by_class(self, task: Task) -> dict[str, int]:
        """How many pictures of each class the task has learned. Empty for a kind that does not count them."""
        return {}

    # Its wording

    work = "fit the task"  # what a dry run says that `learn` will do, if it trains no layers
    next_steps: tuple[Step, ...] = (  # what `learn` suggests when it is done
        Step("Ask about a photo", "predict PHOTO --task {task}"),
        Step("Test it on other photos", "eval {images} --name {task}"),
    )

    def figures(self, task: Task, data: Dataset | None) -> dict[str, Any]:
        """This kind's own fields of `learn`'s result. `data` is None after `--extend`."""
        return {}

    def status(self, task: Task) -> dict[str, Any]:
        """This kind's own keys of a task in `status --json`. `description` and `validated` are shown to the user."""
        return {"description": f"A {task.kind} task", "validated": "not measured"}

    def tell_learned(self, result: Entry) -> Text:
        """What `learn` prints first: what was learned, and how far the user can rely on it."""
        return [f"Learned {result['task']} from {result['images']['train']} pictures"]

    def tell_extended(self, result: Entry) -> Text:
        """The same for `learn --extend`."""
        images, right = result["lesson"]["images"], result["lesson"]["right"]
        return [
            f"Extended {result['task']} with {number_of(images, 'picture')}. "
            f"Its classes are now {listed(result['classes'])}",
            f"  Right     {right} of those {images} now get the label that you gave them",
        ]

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
