"""`Teacher`: one image or many for one label, with no old images and no torch."""

import math
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_secl.core.framing import Box, Framing, Region
from edge_secl.core.names import checked_name, nearest, some
from edge_secl.core.progress import silent
from edge_secl.data.clips import lesson_images
from edge_secl.data.deep import Seen, require_range
from edge_secl.data.pairs import IMAGE_TYPES
from edge_secl.data.pixels import DecodingMemoryError, ImageLike, decode_cost, load_picture, model_pixels
from edge_secl.data.sources import Source
from edge_secl.device.memory import Meter, default_budget, parse_size, trim
from edge_secl.errors import ImageError, InputError, UnknownTaskError
from edge_secl.features.cache import Cache
from edge_secl.features.copies import Copies
from edge_secl.features.frozen import Features, Frozen
from edge_secl.features.in_onnxruntime import frozen_in_onnxruntime
from edge_secl.learning import lessons, views
from edge_secl.learning.plan import Workload
from edge_secl.learning.planner import make_plans
from edge_secl.learning.validation import output_for, require_frozen
from edge_secl.model.contents import Contents
from edge_secl.model.structure import POOLED, Model, Task
from edge_secl.settings import Settings
from edge_secl.store import Store
from edge_secl.store.versions import Verb, Version
from edge_secl.tasks.classes.refit import MAPS_AT_ONCE
from edge_secl.tasks.lesson import Outcome, lesson_maps
from edge_secl.trunks import capacity

MOST_IMAGES = 100_000  # in one lesson
LOCK_SECONDS = 10.0  # the wait for another writer: lessons that come together queue up

SizeLike = int | str | tuple[int, int]
BoxLike = str | tuple[int, int, int, int]


@dataclass(frozen=True)
class TaughtImage:
    path: str  # "image 1", "image 2"... for one that is no file
    answer: str  # the label that it now gets
    right: bool
    novelty: float | None  # before the lesson; None where the task knew too little to tell
    unlike: bool  # the task called it unknown, and its class is not new


@dataclass(frozen=True)
class Taught:
    """The fields are the keys of `teach --json`."""

    task: str
    label: str
    new_task: bool
    new_class: bool
    classes: list[str]
    images: list[TaughtImage]
    right: int  # how many of them now get the label
    taught: int  # images in all, since the task was learned
    version: int
    skipped: list[str]
    skip_reasons: dict[str, str]
    warnings: list[str]


class Teacher:
    """Keeps the trunk loaded between lessons. Each lesson is one new version of the store. Threads may share it."""

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        trunk: str | os.PathLike[str] | None = None,
        size: SizeLike | None = None,
        memory_budget: str | int | None = None,
    ) -> None:
        """`trunk` and `size` are for the tasks that it starts, as in `learn`. The first lesson makes the store."""
        self._store, self._lock = Store(store), threading.Lock()
        trunk = None if trunk is None else os.fspath(trunk)
        self._settings = Settings(trunk=trunk, size=size, memory_budget=memory_budget, head="gaussian", device="cpu")
        self._budget = None if memory_budget is None else parse_size(memory_budget)
        self._loaded: tuple[Any, Frozen, int] | None = None  # what the pass computes, the pass, and the bytes to decode

    def teach(
        self,
        images: ImageLike | Iterable[ImageLike],
        task: str,
        label: str,
        new: bool = False,
        *,
        region: BoxLike | None = None,
        videos: bool = False,
    ) -> Taught:
        """`images` is one or many of what `Predictor.predict` takes, videos, or folders. `new` permits a new name.

        `region` is where the part is in these pictures. A new task keeps it. `videos` uses those that lie beside
        photos in a folder too.
        """
        name, label, box = checked_name(task), checked_name(label), None if region is None else Box.parse(region)
        with self._lock, self._store.writing(wait=LOCK_SECONDS), ExitStack() as files, Meter(trim) as meter:
            versions = self._store.versions()
            contents = versions[-1].contents if versions else Contents()
            model, before = self._start(contents, versions, name, label, new)
            reading = _Reading(replace(model.view.framing, region=box or before.region), videos)
            features = self._features(files, meter, model, before, reading, images)

            meter.begin("fit")
            count, place = len(reading.paths), lessons.place_of(self._store)
            outcome = lessons.give_lesson(before, [label], np.zeros(count, int), np.arange(count), features, place)
            after = outcome.task if before.classes else replace(outcome.task, region=reading.region)
            meter.begin("commit")
            version = self._store.commit(contents.with_model(model.with_task(after)), Verb.TEACH, name).version
        return _result(before, outcome, label, reading, version)

    def _start(
        self, contents: Contents, versions: list[Version], name: str, label: str, new: bool
    ) -> tuple[Model, Task]:
        """The model of the task's view, and the task. A new one has no class yet."""
        if versions:
            require_frozen(contents, "teach")
        if name in contents.order:
            task = contents.task(name)
            if lessons.new_classes(task, [label]) and not new:
                raise InputError(
                    f"Task {name!r} has no class {label!r}. The nearest are {some(nearest(label, task.classes))}. "
                    "Give one of those, or add the class with --new (new=true)."
                )
            return contents.model_of(name), task
        if not new:
            others = f"The nearest are {some(nearest(name, contents.order))}. " if contents.order else ""
            raise UnknownTaskError(
                f"{self._store.path} has no task {name!r}. {others}To start that task, give --new (new=true)."
            )
        model = views.model_for(contents, self._settings)
        if not model.trunk.pooled:
            raise InputError(
                f"The trunk {model.trunk.name} is trained by its first task, so `teach` cannot start one on it. Use "
                "`edge-secl learn`, or a pretrained --trunk."
            )
        task, none = Task(name, output_for(name, versions), ()), (0,) * len(capacity.capacity(model))
        return model, replace(task, record=replace(task.record, trained=none, kept=none, added=none))

    def _features(
        self, files: ExitStack, meter: Meter, model: Model, task: Task, reading: "_Reading", images: Any
    ) -> Features:
        """On disk, because an iterable may be long."""
        folder, rows = self._store.path, np.arange(MOST_IMAGES)
        frozen, decode_bytes = self._frozen(meter, model, task, reading.costliest(images))
        originals = Cache(files, folder, rows, np.uint8, {"image": model.view.framing.shape})
        for row, pixels in enumerate(reading.pixels(images, decode_bytes)):
            originals.write(rows[row : row + 1], {"image": pixels[None]})
        rows, count = rows[: len(reading.paths)], task.variation.copies if task.variation else 1
        copies = Copies(originals, len(rows), count, variation=task.variation, seamless=task.kind == "defect")
        features = Features.create(files, folder, model, lesson_maps(task), copies, rows, rows, val=rows[:0])
        features.fill(copies, frozen, 1, 1, silent)
        return features

    def _frozen(self, meter: Meter, model: Model, task: Task, costliest: tuple[int, str]) -> tuple[Frozen, int]:
        """The pass for a task's lessons, and the bytes that decoding an image may take. Only the last one is kept."""
        maps = lesson_maps(task)
        biases = [np.asarray(layer.bias).tobytes() for layer in model.needed([POOLED, *maps])]
        key = (model.view, maps, biases)
        if self._loaded is None or self._loaded[0] != key:
            self._loaded = None
            work = Workload(model, MAPS_AT_ONCE, len(task.classes) + 1, *costliest, task.kind, tuple(maps))
            plan = make_plans(replace(work, lesson=True, streamed=True), self._settings, self._store.path)[-1]
            self._loaded = key, frozen_in_onnxruntime(model, maps), plan.estimate.decode_bytes
        meter.budget = self._budget or default_budget()
        meter.begin("extract")
        return self._loaded[1:]


class _Reading:
    """Decodes a lesson's images, and notes which could be read."""

    def __init__(self, framing: Framing, videos: bool) -> None:
        self._framing, self._videos = framing, videos
        self.paths: list[str] = []
        self._deep: list[Seen] = []
        self.skipped: dict[str, str] = {}
        self.region: Region | None = None
        self._listed: dict[str, list[Source]] = {}  # since choosing a video's frames means decoding it

    def costliest(self, images: Any) -> tuple[int, str]:
        """The most bytes that decoding one of the files takes, and its name. An iterator cannot be looked through."""
        known = images if isinstance(images, list | tuple) else [images]
        files = (file for path in known if isinstance(path, str | os.PathLike) for file in self._files(path))
        return max(((decode_cost(file, self._framing), str(file)) for file in files), default=(0, ""))

    def pixels(self, images: Any, memory: int) -> Iterator[np.ndarray]:
        first_fault = None
        for number, image in enumerate(self._each(images), 1):
            is_file = isinstance(image, Source)
            path = str(image) if is_file else f"image {number}"
            if number > MOST_IMAGES:
                raise InputError(f"A lesson takes at most {MOST_IMAGES:,} images. Divide it.")
            try:
                picture = load_picture(image, self._framing, memory=memory)
            except DecodingMemoryError as error:  # the image is sound, so the lesson must not go on without it
                raise DecodingMemoryError(f"{path}: {error}", error.needed) from error
            except ImageError as error:
                self.skipped[path] = str(error)
                first_fault = first_fault or (type(error)(f"{path}: {error}") if is_file else error)
                continue
            if isinstance(self._framing.region, Box):
                self.region = self.region or Region.of(self._framing.region, picture.size)
            self.paths.append(path)
            if picture.deep:
                self._deep.append(picture.deep)
            yield model_pixels(picture.image, self._framing.size)
        if not self.paths:
            raise first_fault or InputError("The lesson has no image. Give one at least.")
        require_range(self._deep, self._framing, lesson=True)

    def _each(self, images: Any) -> Iterator[Any]:
        """An array of four dimensions is many images."""
        stacked = isinstance(images, np.ndarray) and images.ndim == 4
        many = stacked or (isinstance(images, Iterable) and not isinstance(images, IMAGE_TYPES))
        for image in images if many else [images]:
            yield from self._files(image) if isinstance(image, str | os.PathLike) else [image]

    def _files(self, path: str | os.PathLike[str]) -> list[Source]:
        if (key := os.fspath(path)) not in self._listed:
            self._listed[key] = list(lesson_images(path, self._videos, self.skipped))
        return self._listed[key]


def _result(before: Task, outcome: Outcome, label: str, reading: _Reading, version: int) -> Taught:
    task, unlike = outcome.task, lessons.unlike(outcome, before, [label] * len(reading.paths))
    answers = [task.classes[class_id] for class_id in outcome.answers]
    images = [
        TaughtImage(path, answer, answer == label, None if math.isnan(novelty) else novelty, odd)
        for path, answer, novelty, odd in zip(
            reading.paths, answers, outcome.novelty.tolist(), unlike.tolist(), strict=True
        )
    ]
    warnings = list(outcome.notes)
    if odd_ones := [image.path for image in images if image.unlike]:
        warnings.append(lessons.unlike_warning(task.name, odd_ones))
    return Taught(
        task=task.name,
        label=label,
        new_task=not before.classes,
        new_class=label not in before.classes,
        classes=list(task.classes),
        images=images,
        right=answers.count(label),
        taught=task.record.taught,
        version=version,
        skipped=list(reading.skipped),
        skip_reasons=reading.skipped,
        warnings=warnings,
    )
