"""`--check`: a change to a task is first tried on a labelled folder of the user's."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_secl.api.labelled import chosen_split
from edge_secl.core.names import some
from edge_secl.core.progress import silent
from edge_secl.data.labels.boxes.marks import PICTURE, marks_of
from edge_secl.data.labels.listing import Listing, Sample
from edge_secl.device.memory import Meter
from edge_secl.errors import InputError
from edge_secl.features.frozen import Features
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.good import good_classes
from edge_secl.kinds.kind import kind_named
from edge_secl.learning.cached_answers import answers
from edge_secl.learning.extraction import Extractor, KeptPass
from edge_secl.learning.pictures import Pictures
from edge_secl.model.structure import Model, Task
from edge_secl.settings import Settings
from edge_secl.store import Store

MARGIN = 0.01  # the accuracy that a change may lose; one picture is always allowed


class Tally(NamedTuple):
    pictures: int
    right: int
    bad_passed: int


class Check:
    """Tries changes on a labelled folder. Its features are cached until its files or the task's view change."""

    def __init__(self, folder: str | os.PathLike[str], store: Store, settings: Settings, trunk: KeptPass) -> None:
        self.folder, self._store, self._settings, self._trunk = Path(folder), store, settings, trunk
        self._files = ExitStack()
        self._kept: tuple[object, Sequence[Sample], np.ndarray, Features] | None = None
        if not self.folder.exists():
            raise InputError(f"There is no folder {folder}. Give --check one with a folder of pictures for each class.")

    def cost(self, meter: Meter, old: Model, new: Model) -> Callable[[Task, Task], str | None]:
        """A function of the task before and after a change. It says in words what the change costs, if that is too
        much.

        `old` is the model that holds the task before the change, and `new` the one after.
        """

        def compare(before: Task, after: Task) -> str | None:
            was, now = self._tally(old, before, before, meter), self._tally(new, after, before, meter)
            if now.bad_passed > was.bad_passed:
                return f"{now.bad_passed} bad parts of {self.folder} would pass, where it is {was.bad_passed}."
            if was.right - now.right > max(1, MARGIN * was.pictures):
                accuracies = f"{was.right / was.pictures:.1%} to {now.right / now.pictures:.1%}"
                return f"The accuracy on {self.folder} would fall from {accuracies}."
            return None

        return compare

    def _tally(self, model: Model, task: Task, before: Task, meter: Meter) -> Tally:
        """How `task` does on the folder. The pass mark of the task as it was `before` decides which parts are bad."""
        samples, images, features = self._read(model, task, meter)
        if kind_named(task.kind).classes == (PICTURE,):
            return _tally_of_objects(
                model, task, [samples[row] for row in images], answers(model, task, features, images)
            )
        labels, by_verdict = [samples[row].label for row in images], bool(kind_named(task.kind).classes)
        if by_verdict:
            good = good_classes(set(labels), None, needed=False)
        else:
            good = [before.classes[class_id] for class_id in before.pass_mark.good] if before.pass_mark else labels
        right = passed = unknown = 0
        for label, answer in zip(labels, answers(model, task, features, images), strict=True):
            right += (answer.verdict == "pass") == (label in good) if by_verdict else answer.label == label
            passed += label not in good and answer.verdict != "fail"
            unknown += bool(answer.unknown)
        if task is before and (unknown == len(labels) if by_verdict else set(labels).isdisjoint(task.classes)):
            raise InputError(
                f"{self.folder} holds {some(dict.fromkeys(labels))}, and nothing that {task.name!r} knows, so it "
                f"cannot check that task. Put that task's pictures in {self.folder / task.name}."
            )
        return Tally(len(labels), right, passed)

    def _read(self, model: Model, task: Task, meter: Meter) -> tuple[Sequence[Sample], np.ndarray, Features]:
        own, kind = self.folder / task.name, kind_named(task.kind)
        is_own = own.parent == self.folder and own.is_dir() and any(path.is_dir() for path in own.iterdir())
        found = kind.list_task(own if is_own else self.folder, self._settings)
        samples = [replace(sample, split="train") for sample in chosen_split(found)[1]]
        maps, files = kind.lesson_maps(task), sorted((own if is_own else self.folder).rglob("*")) or [self.folder]
        key = KeptPass.identity(model, maps), task.region, [(x, x.lstat().st_mtime_ns) for x in files]
        if not self._kept or self._kept[0] != key:
            self._kept = None
            self._files.close()
            classes = tuple({sample.label: None for sample in samples})
            listing = Listing(found.name, found.layout, samples)
            pictures = Pictures(listing, model, task.kind, self._settings, task.region, None, maps, classes, True, True)
            plan = pictures.plans(self._store.path, self._trunk.has(model, maps))[-1]
            with ExitStack() as pixels:
                run = pictures.read(pixels, task, plan, self._store, meter, silent)
                features = self._files.enter_context(Extractor(run, self._trunk)).features(model, plan)
            self._kept = key, run.samples(), run.dataset.train, features
        return self._kept[1:]


def _tally_of_objects(model: Model, task: Task, samples: Sequence[Sample], answered: Iterable[Prediction]) -> Tally:
    """A tally that counts objects instead of pictures. Each miss or false find takes one off those that are right."""
    kind, view = kind_named(task.kind), model.view.framing.size
    if not (objects := sum(mark.label in task.classes for sample in samples for mark in marks_of(sample))):
        raise InputError(f"The folder of --check has no box of {some(task.classes)}. Give one with that task's boxes.")
    return Tally(objects, objects - sum(kind.mistakes(*pair, view) for pair in zip(samples, answered, strict=True)), 0)
