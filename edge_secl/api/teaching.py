"""`Teacher`: one image or many for one label, with no old images and no torch."""

import math
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_secl.core.framing import Box, Region, Size
from edge_secl.core.names import checked_name, nearest, some
from edge_secl.core.progress import silent
from edge_secl.data.images.pixels import ImageLike
from edge_secl.data.labels.clips import lesson_images
from edge_secl.data.labels.pairs import IMAGE_TYPES, list_pairs
from edge_secl.device.memory import Meter, parse_size, trim
from edge_secl.errors import ImageError, InputError, UnknownTaskError
from edge_secl.features.frozen import Frozen
from edge_secl.kinds.kind import kind_named
from edge_secl.kinds.lesson import Outcome
from edge_secl.learning import lessons, views
from edge_secl.learning.extraction import Extractor, loaded
from edge_secl.learning.pictures import Pictures
from edge_secl.learning.validation import output_for, require_frozen
from edge_secl.model.contents import Contents
from edge_secl.model.structure import POOLED, Model, Task
from edge_secl.settings import DEFAULT_KIND, Settings
from edge_secl.store import Store
from edge_secl.store.versions import Verb, Version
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
        if memory_budget is not None:
            parse_size(memory_budget)  # now, and not at the first lesson
        self._loaded: tuple[object, Frozen] | None = None  # a frozen pass, after its `_identity`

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
        skipped: dict[str, str] = {}
        with self._lock, self._store.writing(wait=LOCK_SECONDS), ExitStack() as files, Meter(trim) as meter:
            versions = self._store.versions()
            contents = versions[-1].contents if versions else Contents()
            model, before = self._start(contents, versions, name, label, new)
            listing = files.enter_context(list_pairs((image, label) for image in _each(images, videos, skipped)))
            maps, seen = kind_named(before.kind).lesson_maps(before), box or before.region
            pictures = Pictures(listing, model, before.kind, self._settings, seen, before.variation, maps, (label,))
            pictures = replace(pictures, lesson=True, lenient=True)
            if self._loaded and self._loaded[0] != _identity(model, maps):
                self._loaded = None
            plan = pictures.plans(self._store.path, loaded=bool(self._loaded))[-1]
            run = pictures.read(files, before, plan, self._store, meter, silent)
            features, data = files.enter_context(Extractor(run, self._frozen)).features(model, plan), run.dataset
            meter.begin("fit")
            place = lessons.place_of(self._store)
            outcome = lessons.give_lesson(before, [label], data.labels, data.train, features, place)
            after = outcome.task
            if box and not before.classes:
                after = replace(after, region=Region.of(box, Size(*data.sizes[data.train[0]].tolist())))
            meter.begin("commit")
            version = self._store.commit(contents.with_model(model.with_task(after)), Verb.TEACH, name).version
        paths = [str(listing.samples[row].source) for row in data.train]
        return _result(before, outcome, label, paths, skipped | data.skipped, version)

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
        task, none = Task(name, output_for(name, versions), DEFAULT_KIND), (0,) * len(capacity.capacity(model))
        return model, replace(task, record=replace(task.record, trained=none, kept=none, added=none))

    def _frozen(self, model: Model, maps: Sequence[str]) -> Frozen:
        """Only the last one is kept."""
        self._loaded = self._loaded or (_identity(model, maps), loaded(model, maps))
        return self._loaded[1]


def _identity(model: Model, maps: Sequence[str]) -> object:
    """What tells one frozen pass from another."""
    return model.view, list(maps), [np.asarray(layer.bias).tobytes() for layer in model.needed([POOLED, *maps])]


def _each(images: Any, videos: bool, skipped: dict[str, str]) -> Iterator[Any]:
    """A folder or a video is many images, and so is an array of four dimensions."""
    stacked = isinstance(images, np.ndarray) and images.ndim == 4
    many, count = stacked or (isinstance(images, Iterable) and not isinstance(images, IMAGE_TYPES)), 0
    for given in images if many else [images]:
        for image in lesson_images(given, videos, skipped) if isinstance(given, str | os.PathLike) else [given]:
            if not isinstance(image, IMAGE_TYPES):
                raise ImageError(f"A {type(image).__name__} is no image. Give a path, bytes, a PIL image or an array.")
            if (count := count + 1) > MOST_IMAGES:
                raise InputError(f"A lesson takes at most {MOST_IMAGES:,} images. Divide it.")
            yield image
    if not count:
        raise InputError("The lesson has no image. Give one at least.")


def _result(
    before: Task, outcome: Outcome, label: str, paths: list[str], skipped: dict[str, str], version: int
) -> Taught:
    task, unlike = outcome.task, lessons.unlike(outcome, before, [label] * len(paths))
    answers = [task.classes[class_id] for class_id in outcome.answers]
    images = [
        TaughtImage(path, answer, answer == label, None if math.isnan(novelty) else novelty, odd)
        for path, answer, novelty, odd in zip(paths, answers, outcome.novelty.tolist(), unlike.tolist(), strict=True)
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
        skipped=list(skipped),
        skip_reasons=skipped,
        warnings=warnings,
    )
