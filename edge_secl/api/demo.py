"""The steps of `demo` that learn and answer: sort, correct, find a flaw, count, and check that nothing is forgotten."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

from edge_secl.api.drawn_files import LONGEST_SIDE
from edge_secl.api.evaluation import evaluate
from edge_secl.api.learning import learn
from edge_secl.api.teaching import Teacher
from edge_secl.api.tuning import tune
from edge_secl.core.progress import Progress
from edge_secl.errors import EdgeSeclError
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.answers import Prediction
from edge_secl.learning.results import Learned
from edge_secl.samples import FULL_TRAY, write_samples
from edge_secl.trunks import catalog, resnet

FASTENERS, FLANGES, TRAYS = "fasteners", "flanges", "trays"
TRUNK = "resnet18"  # for all three tasks, so that there is one download


class Demo:
    """Call its methods in the order in which they stand. The samples and the store go in `folder`."""

    def __init__(self, folder: Path, trunk: str | None, images: int) -> None:
        self.folder, self.store = write_samples(folder, images), folder / "store"
        self.trunk, self.untrained = trunk or TRUNK, False
        self.tasks: list[str] = []
        self.accuracy: list[list[float]] = []  # a row after each of `tasks`, with the accuracy of each one so far
        self._first_answers: list[dict[str, float]] = []

    def fetch_trunk(self) -> None:
        """Download the pretrained network. If that fails, an `untrained` one with random weights takes its place."""
        try:
            catalog.download(TRUNK)
        except EdgeSeclError:
            self.trunk, self.untrained = str(self.folder / "untrained.safetensors"), True
            save_file(resnet.random_resnet18(np.random.default_rng(0)), self.trunk)

    def sort(self, progress: Progress) -> Learned:
        """Learn the fasteners in the quick way, which needs no torch."""
        return self._learn_and_test(FASTENERS, progress, head="gaussian")

    def correct(self) -> tuple[Prediction, Prediction, int]:
        """The answers for a wing nut before and after a lesson, and how many other wing nuts that lesson showed."""
        before, _ = self._answer(FASTENERS, "wing-nut")
        lesson = Teacher(self.store).teach([self.folder / "wing-nuts"], FASTENERS, "wing-nut", new=True)
        self._first_answers = self._fastener_answers()
        return before, self._answer(FASTENERS, "wing-nut")[0], len(lesson.images)

    def learn_flanges(self, progress: Progress) -> Learned:
        return self._learn_and_test(FLANGES, progress)

    def inspect(self, condition: str) -> tuple[Prediction, Image.Image | None]:
        """The answer for a flange in that condition, and the flange under its heat map."""
        return self._answer(FLANGES, f"{condition}-flange")

    def learn_trays(self, progress: Progress) -> Learned:
        """Learn to find nuts and washers, and to pass only a tray with all of its nuts."""
        learned = self._learn(TRAYS, progress, size="160x128", epochs=4)  # enough for these parts, and quick
        tune(store=self.store, name=TRAYS, expect=f"nut={FULL_TRAY.count('nut')}")
        return learned

    def count(self, tray: str) -> Prediction:
        return self._answer(TRAYS, f"{tray}-tray")[0]

    def first_is_unchanged(self) -> bool:
        """Whether each test fastener gets exactly the probabilities that it got before the later tasks."""
        return self._fastener_answers() == self._first_answers

    def _learn(self, task: str, progress: Progress, **options: Any) -> Learned:
        learned = learn(self.folder / task, self.store, trunk=self.trunk, progress=progress, **options)
        assert isinstance(learned, Learned)
        shutil.rmtree(self.folder / task / "train")
        return learned

    def _learn_and_test(self, task: str, progress: Progress, **options: Any) -> Learned:
        learned = self._learn(task, progress, **options)
        self.tasks.append(task)
        self.accuracy.append([evaluate(self.folder / name, self.store)["accuracy"] for name in self.tasks])
        return learned

    def _answer(self, task: str, name: str) -> tuple[Prediction, Image.Image | None]:
        predictor, picture = Predictor(self.store), self.folder / "new" / f"{name}.jpg"
        answer = predictor.predict(picture, task, heatmap=True)
        if drawn := answer.drawn(picture, predictor.views_for(task)[0].framing, LONGEST_SIDE):
            drawn.save(self.folder / f"{name}.png")
        return answer, drawn

    def _fastener_answers(self) -> list[dict[str, float]]:
        predictor, pictures = Predictor(self.store), sorted((self.folder / FASTENERS).rglob("*.jpg"))
        return [predictor.predict(path, FASTENERS).probabilities for path in pictures]
