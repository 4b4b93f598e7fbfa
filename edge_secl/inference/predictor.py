"""Answers for images, from one version of a store or from an ONNX file. A view is loaded when it is asked for."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from edge_secl.core.framing import Box, Framing
from edge_secl.core.names import task_index
from edge_secl.core.threads import cores, in_parallel
from edge_secl.data.images.pixels import ImageLike, load_pictures, model_pixels
from edge_secl.errors import ImageError, InputError
from edge_secl.inference.runner import Runner, Values
from edge_secl.kinds.answers import Prediction, Question
from edge_secl.kinds.graph import build_graph
from edge_secl.kinds.kind import kind_named
from edge_secl.model.graph import Graph
from edge_secl.model.session import CPU
from edge_secl.model.structure import FIRST_FILE
from edge_secl.store import Store

Picture = TypeVar("Picture", bound=ImageLike)
Result = TypeVar("Result")
BoxLike = str | Sequence[int]  # X,Y,WIDTH,HEIGHT in pixels


class Crop(NamedTuple):
    """A picture as one view sees it."""

    pixels: np.ndarray  # uint8 [height, width, 3]
    box: Box  # the part of the whole picture that they show


class Predictor:
    """Holds the version that a store or an ONNX file had when it was opened. Threads may share it."""

    def __init__(
        self,
        store_or_onnx: str | os.PathLike[str] | None = None,
        *,
        threads: int | None = None,
        providers: Sequence[Any] = CPU,
    ) -> None:
        """`threads` is the number of cores that one call may use, and `providers` is where the trunk runs.

        With "fp16" as the last of the `providers`, the trunk runs in half precision.

        A task's own part is a few percent of the work, so it stays on the CPU: a new task never waits for an engine.
        """
        store, self._threads, self._providers = Store(store_or_onnx), threads or cores(), providers
        if store.path.is_file() or (store.path.suffix == ".onnx" and not store.path.is_dir()):
            graphs = {FIRST_FILE: Graph.read(store.path)}
            about = graphs[FIRST_FILE].metadata
            self.version, order = about["version"], tuple(task["name"] for task in about["tasks"])
        else:
            contents = store.contents()
            graphs = {model.file: build_graph(model) for model in contents.models}
            self.version, order = contents.version, contents.order
        self.views = [Runner(graph, file, self.version, self._threads, providers) for file, graph in graphs.items()]
        self._view_of = {name: view for view in self.views for name in view.entries}
        self.entries = {name: self._view_of[name].entries[name] for name in order}  # as in the files' metadata
        self.tasks: dict[str, list[str]] = {name: entry["classes"] for name, entry in self.entries.items()}
        self.first = next((view for view in self.views if view.entries), self.views[0])

    def predict(
        self, image: ImageLike, task: str | None = None, *, region: BoxLike | None = None, heatmap: bool = False
    ) -> Prediction:
        """`image` is a path, a file's bytes, a PIL image or an array. Without `task`, the model picks it.

        `region` is the part of the picture to look at, in place of the task's own. With `heatmap`, an answer
        keeps its map, if it has one.
        """
        return self.predict_frame(image, [Question(task, None if region is None else Box.parse(region), heatmap)])[0]

    def predict_each(
        self,
        images: Iterable[Picture],
        task: str | None = None,
        *,
        region: BoxLike | None = None,
        heatmap: bool = False,
    ) -> Iterator[tuple[Picture, Prediction | ImageError]]:
        """Many images in order, side by side; one that cannot be read gets its error instead of an answer."""
        box = None if region is None else Box.parse(region)
        self.views_for(task)
        return each_of(images, lambda image: self.predict(image, task, region=box, heatmap=heatmap), self._threads)

    def predict_frame(self, image: ImageLike, questions: Sequence[Question], **limits: int) -> list[Prediction]:
        """Several answers for one picture, with one pass of the trunk for each view and region."""
        return [answer for answer, _ in self.examine(image, questions, **limits)]

    def examine(self, image: ImageLike, questions: Sequence[Question], **limits: int) -> list[tuple[Prediction, Crop]]:
        """The same, each with the pixels that it was given for."""
        every_look = [self.looks(question) for question in questions]
        crops = _cropped(image, [framing for looks in every_look for _, framing in looks], limits)
        passes: dict[tuple[Runner, Framing], tuple[Values, list[Box]]] = {}
        answers = []
        for question, looks in zip(questions, every_look, strict=True):
            task = self._named(question.task)
            for view, framing in looks:
                if (view, framing) not in passes:
                    crop = crops[framing]
                    passes[view, framing] = view.trunk({"image": crop.pixels[None]}), [crop.box]
            (answer,) = _least_novel([view.answers(*passes[view, framing], task) for view, framing in looks])
            crop = self.crop_behind(answer, [crops[framing] for _, framing in looks], task)
            answers.append((answer if question.heatmap else answer.without_heatmap(), crop))
        return answers

    def crop_behind(self, answer: Prediction, crops: Sequence[Crop], asked: str | None) -> Crop:
        """Which of a picture's `crops` gave this answer. `asked` is the question's task."""
        return crops[self.views_for(asked).index(self._view_of[answer.task]) if answer.task else 0]

    def crops(self, image: ImageLike, question: Question, **limits: int) -> list[Crop]:
        """The picture as each view that takes part in `question` sees it."""
        framings = [framing for _, framing in self.looks(question)]
        crops = _cropped(image, framings, limits)
        return [crops[framing] for framing in framings]

    def predict_crops(
        self, batch: Sequence[Sequence[Crop]], task: str | None = None, *, crowded: bool = False
    ) -> list[Prediction]:
        """One answer for each picture's `crops`, with one pass of each trunk for all of them. Heat maps are kept."""
        found = []
        for view, crops in zip(self.views_for(task), zip(*batch, strict=True), strict=True):
            shared = view.shared(np.stack([crop.pixels for crop in crops]), crowded)
            found.append(view.answers(shared, [crop.box for crop in crops], self._named(task)))
        return _least_novel(found)

    @property
    def provider(self) -> str | None:
        """Where the trunks run; for views that are not loaded yet, where they will."""
        loaded = [view.trunk.provider for view in self.views if view.loaded]
        return loaded[0] if loaded else self._providers[0] if self.tasks else None

    def warm(self, earlier: "Predictor | None" = None, *, unasked: bool = True) -> "Predictor":
        """Build every session now. That checks every tensor, and frees this object from the store's later changes.

        Parts that are the same in `earlier`, which was warmed with the same options, share its sessions. Without
        `unasked`, one of several views that `earlier` never loaded waits until it is asked for.
        """
        before = {view.file: view for view in earlier.views if view.loaded} if earlier else {}
        for view in self.views:
            if unasked or len(self.views) == 1 or view.file in before:
                view.warm(before.get(view.file))
            else:
                view.warm_when_asked = True
        return self

    def views_for(self, task: str | None) -> list[Runner]:
        """The task's view; or with none named, every view that has a task with no region."""
        if name := self._named(task):
            return [self._view_of[name]]
        if not self.tasks:
            raise InputError("The model has no task. Learn one with `edge-secl learn --task-dir DIR`.")
        views = [view for view in self.views if view.routed]
        if not views:
            counting = any(kind_named(entry["kind"]).counts for entry in self.entries.values())
            why = "finds objects or looks at a region of its own" if counting else "looks at a region of its own"
            raise InputError(f"Every task {why}. Give --task: {', '.join(self.tasks)}.")
        for view in views:
            view.check_routes()
        return views

    def _named(self, task: str | None) -> str | None:
        names = list(self.tasks)
        if task is None and len(names) == 1 and kind_named(self.entries[names[0]]["kind"]).counts:
            return names[0]
        return None if task is None else names[task_index(names, task)]

    def looks(self, question: Question) -> list[tuple[Runner, Framing]]:
        """Each view that takes part in `question`, and how it sees the picture."""
        task = self._named(question.task)
        return [(v, replace(v.framing, region=question.region or v.region(task))) for v in self.views_for(task)]


def each_of(
    images: Iterable[Picture], work: Callable[[Picture], Result], threads: int = 1
) -> Iterator[tuple[Picture, Result | ImageError]]:
    """Run `work` on each item side by side, and give the results in order. One call of it takes so many `threads`."""

    def attempt(image: Picture) -> tuple[Picture, Result | ImageError]:
        try:
            return image, work(image)
        except ImageError as error:
            return image, error

    return in_parallel(attempt, images, max(1, cores() // threads))


def _cropped(image: ImageLike, framings: Iterable[Framing], limits: dict[str, int]) -> dict[Framing, Crop]:
    """The picture is decoded once, and views that see it alike share their pixels."""
    distinct = list(dict.fromkeys(framings))
    pairs = zip(distinct, load_pictures(image, distinct, **limits), strict=True)
    return {x: Crop(model_pixels(picture.image, x.size), x.box(picture.size)) for x, picture in pairs}


def _least_novel(by_view: list[list[Prediction]]) -> list[Prediction]:
    """For each picture, the least novel of the views' answers. Likelihoods cannot be compared between views."""
    return [min(rivals, key=lambda answer: answer.novelty or 0.0) for rivals in zip(*by_view, strict=True)]
