"""`demo`: the whole story on synthetic parts. Tasks in turn, a correction, a flaw, a count, and nothing forgotten."""

import random
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_secl.api.drawn_files import LONGEST_SIDE
from edge_secl.api.evaluation import evaluate
from edge_secl.api.learning import learn
from edge_secl.api.teaching import Teacher
from edge_secl.api.tuning import tune
from edge_secl.core.progress import Progress
from edge_secl.data.images import synthetic, trays
from edge_secl.errors import InputError
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.answers import Prediction
from edge_secl.learning.results import Learned

NEW_LAMP, LESSON_IMAGES = "blue", 3
SURFACES, TRAYS = "surfaces", "trays"
TRAY_PICTURES, SCREWS = 5, 4  # to learn from; and that a full tray holds


@dataclass(frozen=True)
class Inspection:
    learned: Learned
    good: dict[str, Any]  # the answers, as JSON
    cracked: dict[str, Any]
    picture: Path  # the cracked plate, with its heat map


@dataclass(frozen=True)
class Count:
    learned: Learned
    answers: dict[str, Prediction]  # for a full tray, and for one that is short of a screw
    picture: Path  # the second, with its boxes


class Demo:
    """Its steps go in the order of its methods. The images and the store go in `folder`."""

    def __init__(self, folder: Path, trunk: str | None, images: int) -> None:
        if folder.exists() and (folder.is_file() or any(folder.iterdir())):
            raise InputError(f"{folder} is in use. Give --keep a new or empty folder.")
        self._folder, self._store, self._trunk, self._images = folder, folder / "store", trunk, images
        self._random = random.Random(0)
        self._first_answers: list[dict[str, float]] = []
        self.tasks: list[str] = []
        self.accuracy: list[list[float]] = []  # after each task, on the test images of each one so far

    def learn_classes(self, task: str, progress: Progress) -> Learned:
        """The training images are deleted afterwards."""
        folder = synthetic.write_task(self._folder / task, task, self._images, max(2, self._images // 3))
        learned = self._learn(folder, progress)
        shutil.rmtree(folder / "train")
        self.tasks.append(task)
        self.accuracy.append([evaluate(self._folder / name, self._store)["accuracy"] for name in self.tasks])
        self._first_answers = self._first_answers or self._answers_of_first()
        return learned

    def correct(self) -> tuple[Prediction, Prediction]:
        """The answers for a lamp of a new colour, before and after a lesson of a few others."""
        asked, *taught = (synthetic.render("lamps", NEW_LAMP, self._random) for _ in range(1 + LESSON_IMAGES))
        before = Predictor(self._store).predict(asked, "lamps")
        Teacher(self._store).teach(taught, "lamps", NEW_LAMP, new=True)
        return before, Predictor(self._store).predict(asked, "lamps")

    def inspect(self, progress: Progress) -> Inspection:
        """Learn from good plates alone, and answer for a good one and a cracked one."""
        plates = ((synthetic.render("plates", "good", self._random), "good") for _ in range(self._images))
        learned = self._learn(plates, progress, name=SURFACES, good="good")
        pictures = [synthetic.render("plates", label, self._random) for label in ("good", "cracked")]
        predictor = Predictor(self._store)
        good, cracked = (predictor.predict(picture, SURFACES, heatmap=True) for picture in pictures)
        path = self._folder / "heat-map.png"
        if drawn := cracked.drawn(pictures[1], predictor.views_for(SURFACES)[0].framing, LONGEST_SIDE):
            drawn.save(path)
        return Inspection(learned, vars(good), vars(cracked), path)

    def count(self, progress: Progress) -> Count:
        """Learn from a few trays with boxes, and pass only those that hold all their screws."""
        folder = trays.write_trays(self._folder / TRAYS, TRAY_PICTURES)
        learned = self._learn(folder, progress, size="128x96", epochs=5)  # enough for drawn parts, and quick
        tune(store=self._store, name=TRAYS, expect=f"screw={SCREWS}")
        predictor, path, answers = Predictor(self._store), self._folder / "boxes.png", {}
        for name, screws in (("full", SCREWS), ("short", SCREWS - 1)):
            picture, _ = trays.render_tray(["screw"] * screws + ["nut"] * 2, self._random)
            answers[name] = predictor.predict(picture, TRAYS)
        if drawn := answers["short"].drawn(picture, predictor.views_for(TRAYS)[0].framing, LONGEST_SIDE):
            drawn.save(path)
        return Count(learned, answers, path)

    def first_is_unchanged(self) -> bool:
        return self._answers_of_first() == self._first_answers

    def _learn(self, images: Any, progress: Progress, **options: Any) -> Learned:
        learned = learn(images, self._store, trunk=self._trunk, progress=progress, **options)
        assert isinstance(learned, Learned)
        return learned

    def _answers_of_first(self) -> list[dict[str, float]]:
        predictor, task = Predictor(self._store), self.tasks[0]
        return [predictor.predict(path, task).probabilities for path in sorted((self._folder / task).rglob("*.jpg"))]
