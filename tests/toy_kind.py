"""A kind from outside the package. Each picture has any number of tags, which a text file beside it lists."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

from edge_secl.data.labels.listing import Listing, Sample
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.fitting import Fitted
from edge_secl.kinds.kind import Kind
from edge_secl.kinds.scores import Scores
from edge_secl.model.structure import POOLED, Task
from edge_secl.model.tensors import Tensor


@dataclass(frozen=True, eq=False)
class Line:
    weight: Tensor
    bias: Tensor
    sources = (POOLED,)


@dataclass(frozen=True, kw_only=True)
class Tagged(Prediction):
    tags: list[str]

    def details(self):
        return self.tags


class TagScores(Scores):
    right = 0

    def add(self, sample, answer):
        self.right += set(answer.tags) == sample.truth

    def result(self):
        return {"right": self.right}


class Tags(Kind):
    parameters, classes = Line, ("picture",)

    def list_task(self, task_dir, settings):
        tags = {path: frozenset(path.with_suffix(".txt").read_text().split()) for path in Path(task_dir).glob("*.png")}
        samples = [Sample(str(path), "picture", "train", truth=tags[path]) for path in sorted(tags)]
        return Listing(Path(task_dir).name, "pictures with tags", samples)

    def fit(self, task, job):
        truths = [job.samples[row].truth for row in job.data.train]
        tags = sorted(frozenset().union(*truths))
        features = job.features.pooled.read(job.data.train)[POOLED].astype(np.float32)
        wanted = np.array([[1 if tag in truth else -1 for tag in tags] for truth in truths], np.float32)
        weight = np.linalg.lstsq(features - features.mean(0), wanted - wanted.mean(0), rcond=1e-2)[0]
        line = Line(weight, wanted.mean(0) - features.mean(0) @ weight)
        return Fitted(Task(task.name, task.output, task.kind, tuple(tags), line))

    def add_outputs(self, graph, task):
        constants = map(graph.constant, self.weights(task))
        return [graph.declare(graph.add("Gemm", POOLED, *constants, name=task.output), [len(task.classes)])]

    def weights(self, task):
        return [task.parameters.weight, task.parameters.bias]

    def answer(self, entry, values, seen, **common):
        tags = [tag for tag, value in zip(entry["classes"], values[entry["output"]], strict=True) if value > 0]
        return Tagged(label=None, confidence=None, class_id=None, probabilities={}, tags=tags, **common)

    def scores(self, task, classes, listing, good):
        return TagScores(listing)


KIND = Tags()


def tinted_pictures(folder):
    """Sixteen, whose tags go round: none, red, blue, both."""
    folder.mkdir()
    random = np.random.default_rng(0)
    for number, (blue, red) in enumerate(list(product((0, 1), repeat=2)) * 4):
        pixels = random.integers(0, 60, (48, 48, 3)) + np.array([180 * red, 0, 180 * blue])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text("blue " * blue + "red" * red)
    return folder
