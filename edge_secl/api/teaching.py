"""`Teacher`: one image or many for one label, with no old images and no torch."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from edge_secl.api.checking import Check
from edge_secl.core.framing import Box, Region, Size
from edge_secl.core.names import checked_name, nearest, some
from edge_secl.core.progress import silent
from edge_secl.data.images.pixels import ImageLike
from edge_secl.data.labels.boxes.given import GivenBox, parsed, with_boxes
from edge_secl.data.labels.boxes.marks import PICTURE
from edge_secl.data.labels.clips import lesson_images
from edge_secl.data.labels.pairs import IMAGE_TYPES, list_pairs
from edge_secl.device.memory import Meter, parse_size, trim
from edge_secl.errors import ImageError, InputError, UnknownTaskError
from edge_secl.kinds import ledger
from edge_secl.kinds.kind import kind_named
from edge_secl.learning import lessons, views
from edge_secl.learning.extraction import Extractor, KeptPass
from edge_secl.learning.pictures import Pictures
from edge_secl.learning.validation import output_for, require_frozen
from edge_secl.model.contents import Contents
from edge_secl.model.structure import Model, Task
from edge_secl.settings import DEFAULT_KIND, Settings
from edge_secl.store import Store
from edge_secl.store.versions import Verb, Version
from edge_secl.trunks import capacity

MOST_IMAGES = 100_000  # in one lesson
MOST_REPLIED = 1000  # the most images listed in the reply that is stored, in case the same lesson id comes again
LONGEST_ID = 200
LOCK_SECONDS = 10.0  # the wait for another writer: lessons that come together queue up

SizeLike = int | str | tuple[int, int]
BoxLike = str | tuple[int, int, int, int]


@dataclass(frozen=True)
class TaughtImage:
    path: str  # "image 1", "image 2" and so on, for an image that is not a file
    answer: str | None  # the label that it now gets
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
    taught: int  # all the images that the task has been taught since it was learned
    version: int
    skipped: list[str]
    skip_reasons: dict[str, str]
    warnings: list[str]
    id: str  # the lesson's, for `undo`
    doubtful: bool  # a warning says why
    replaced: list[str]  # the ids of open lessons that gave the same pictures another label


class Teacher:
    """Keeps the trunk loaded between lessons. Each lesson is one new version of the store. Threads may share it."""

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        trunk: str | os.PathLike[str] | None = None,
        size: SizeLike | None = None,
        precision: str = Settings.precision,
        memory_budget: str | int | None = None,
        check: str | os.PathLike[str] | None = None,
    ) -> None:
        """`trunk`, `size` and `precision` are for the tasks that it starts, as in `learn`.

        The first lesson makes the store. `check` is a labelled folder. A lesson that would do worse on it is refused.
        """
        self._store, self._lock = Store(store), threading.Lock()
        trunk = None if trunk is None else os.fspath(trunk)
        self._settings = Settings(
            trunk=trunk, size=size, precision=precision, memory_budget=memory_budget, head="gaussian", device="cpu"
        )
        if memory_budget is not None:
            parse_size(memory_budget)  # now, and not at the first lesson
        self._trunk = KeptPass()
        self._check = None if check is None else Check(check, self._store, self._settings, self._trunk)

    def teach(
        self,
        images: ImageLike | Iterable[ImageLike],
        task: str,
        label: str | None = None,
        new: bool = False,
        *,
        boxes: Iterable[GivenBox] | None = None,
        region: BoxLike | None = None,
        videos: bool = False,
        id: str | None = None,
        by: str | None = None,
        names: Sequence[str | None] = (),
        force: bool = False,
        check: str | os.PathLike[str] | None = None,
    ) -> Taught:
        """`images` is one or many of what `Predictor.predict` takes, videos, or folders. `new` permits a new name.

        A task of objects takes one picture and, in place of a label, `boxes`: *all* its objects, each as
        "LABEL=X,Y,W,H" or (label, (x, y, width, height)) in the upright picture's pixels. An empty list says none.
        `region` is where the part is in these pictures. A new task keeps it. `videos` uses those that lie beside
        photos in a folder too. A second lesson with the same `id` changes nothing, and gets the first one's reply.
        `by` is who teaches. `names` has one for each picture, which `lessons` lists in place of its path.
        A lesson that would do plain harm raises `HarmError`, unless it is given with `force`.
        """
        if (label is None) == (boxes is None):
            raise InputError("Give a lesson either --label or, for a task of objects, a --box for each object.")
        drawn = None if boxes is None else parsed(boxes)
        name, label = checked_name(task), PICTURE if label is None else checked_name(label)
        box = None if region is None else Box.parse(region)
        request = lessons.Request(None if id is None else _key(id), None if by is None else checked_name(by), force)
        checker = self._check if check is None else Check(check, self._store, self._settings, self._trunk)
        skipped: dict[str, str] = {}
        with self._lock, self._store.writing(wait=LOCK_SECONDS), ExitStack() as files, Meter(trim) as meter:
            versions = self._store.versions()
            contents = versions[-1].contents if versions else Contents()
            if request.id and (reply := _first_reply(contents, request.id)):
                return reply
            _require_fitting(contents, name, drawn is not None)
            model, before = self._start(contents, versions, name, label, new)
            listing = files.enter_context(list_pairs((image, label) for image in _each(images, videos, skipped)))
            listing = listing if drawn is None else with_boxes(listing, drawn)
            request = replace(request, names=_names(names, len(listing.samples)))
            maps, seen = kind_named(before.kind).lesson_maps(before), box or before.region
            pictures = Pictures(listing, model, before.kind, self._settings, seen, before.variation, maps, (label,))
            pictures = replace(pictures, lesson=True, lenient=True, nudged=before.nudged)
            plan = pictures.plans(self._store.path, self._trunk.has(model, maps))[-1]
            run = pictures.read(files, before, plan, self._store, meter, silent)
            features, data = files.enter_context(Extractor(run, self._trunk)).features(model, plan), run.dataset
            meter.begin("fit")
            if box and not before.classes:
                before = replace(before, region=Region.of(box, Size(*data.sizes[data.train[0]].tolist())))
            if checker:
                request = replace(request, check=checker.cost(meter, model, model))
            outcome = lessons.give(model, before, run, features, request)
            changed, after = outcome.task is not before, outcome.task
            result = _result(before, outcome, skipped | data.skipped, contents.version + changed)
            if changed and request.id:
                kept = asdict(replace(result, images=result.images[:MOST_REPLIED]))
                after = lessons.with_newest(after, replace(outcome.lesson, reply=kept))
            if changed:
                meter.begin("commit")
                self._store.commit(contents.with_model(model.with_task(after)), Verb.TEACH, name)
        return result

    def prepare(self, task: str) -> None:
        """Load the task's trunk now, within the budget, so that its next lesson need not wait for that."""
        with self._lock, list_pairs([(np.zeros((16, 16), np.uint8), PICTURE)]) as listing:
            contents = self._store.contents()
            model, known = contents.model_of(task), contents.task(task)
            maps = kind_named(known.kind).lesson_maps(known)
            if not self._trunk.has(model, maps):
                blank = Pictures(listing, model, known.kind, self._settings, None, None, maps, (PICTURE,))
                replace(blank, lesson=True, lenient=True).plans(self._store.path)  # for its refusal
                self._trunk.get(model, maps)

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


def _require_fitting(contents: Contents, name: str, boxed: bool) -> None:
    """Boxes are for a task of objects, and labels for any other."""
    if name not in contents.order and not boxed:
        return
    kind = contents.task(name).kind
    if boxed != (kind_named(kind).classes == (PICTURE,)):
        wanted = "--label, and no --box" if boxed else "a --box for each object in the picture, and no --label"
        raise InputError(f"{name!r} is a task of the kind {kind}, so its lessons take {wanted}.")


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


def _names(given: Sequence[str | None], count: int) -> list[str | None]:
    names: list[str | None] = [given] if isinstance(given, str) else [name and str(name) for name in given]
    if names and len(names) != count:
        raise InputError(f"The lesson has {count} pictures, but `names` has {len(names)}. Give one for each, or none.")
    return names


def _key(given: str) -> str:
    if not (0 < len(given) <= LONGEST_ID and given.isprintable() and given == given.strip()) or given.startswith("-"):
        raise InputError(f"A lesson's id is 1 to {LONGEST_ID} printable characters, and begins with no dash or space.")
    return given


def _first_reply(contents: Contents, key: str) -> Taught | None:
    """The stored reply of an earlier lesson with this id, even if that has since been folded in or undone."""
    for task in (task for task in contents.tasks if task.ledger):
        for lesson in (*ledger.of(task).open, *ledger.closed(task)):
            if lesson.id == key and not lesson.reply:
                raise InputError(f"Another lesson has the id {key!r}. Give a new one, or leave it out.")
            if lesson.id == key and lesson.reply:
                return Taught(**{**lesson.reply, "images": [TaughtImage(**image) for image in lesson.reply["images"]]})
    return None


def _result(before: Task, outcome: lessons.Outcome, skipped: dict[str, str], version: int) -> Taught:
    columns = outcome.paths, outcome.now, outcome.right, outcome.novelty, outcome.unlike
    return Taught(
        task=before.name,
        label=outcome.lesson.label or "",
        new_task=not before.classes,
        new_class=not set(outcome.task.classes) <= set(before.classes),
        classes=list(outcome.task.classes),
        images=[TaughtImage(*row) for row in zip(*columns, strict=True)],
        right=sum(outcome.right),
        taught=outcome.task.record.taught,
        version=version,
        skipped=list(skipped),
        skip_reasons=skipped,
        warnings=outcome.notes,
        id=outcome.lesson.id,
        doubtful=outcome.lesson.doubt is not None,
        replaced=outcome.replaced,
    )
