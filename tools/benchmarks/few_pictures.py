"""For the second day's benchmark: tasks fitted as `learn` fits them, to a few pictures drawn from kept features."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from edge_secl.core.progress import silent
from edge_secl.data.labels.listing import list_task
from edge_secl.data.labels.pairs import list_pairs
from edge_secl.data.splits.scan import scan
from edge_secl.features.cache import Cache, Redecoded
from edge_secl.features.frozen import Features, batches
from edge_secl.features.in_onnxruntime import frozen_in_onnxruntime
from edge_secl.features.nudges import WithTwins
from edge_secl.kinds.calibration import log_softmax
from edge_secl.kinds.classes.kind import KIND
from edge_secl.kinds.classes.refit import row_logits
from edge_secl.kinds.fitting import Fitting
from edge_secl.kinds.gaussian import NoveltyScorer
from edge_secl.kinds.metrics import calibration_error
from edge_secl.learning.extraction import evenly
from edge_secl.model.structure import POOLED, Model, Task

DRAWS = 10
POOL = 30  # training pictures of each class that are drawn from


@dataclass(frozen=True)
class Pooled:
    """Stands in for a `Cache`."""

    values: np.ndarray

    def read(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {POOLED: self.values[rows]}


class Drawing:
    def __init__(self, folder: Path, model: Model, work: Path) -> None:
        self._trunk = model.trunk
        listed, self._framing = list_task(folder).samples, model.view.framing
        shuffled = [listed[i] for i in np.random.default_rng(0).permutation(len(listed))]
        self._pools = [
            [x for x in shuffled if (x.label, x.split) == (label, "train")][:POOL]
            for label in sorted({x.label for x in listed})
        ]
        pool, test = [x for pool in self._pools for x in pool], [x for x in listed if x.split == "test"]
        if not (path := work / f"{folder.name}.npy").exists():
            pixels = WithTwins(Redecoded([x.source for x in pool + test], self._framing), len(pool + test))
            frozen, rows = frozen_in_onnxruntime(model, []), np.arange(2 * len(pool) + len(test))
            np.save(path, np.concatenate([frozen(pixels.read(x)["image"])[POOLED] for x in batches(rows, 4)]))
        self._plain, self._test, self._twins = np.split(np.load(path), [len(pool), len(pool + test)])
        self._rows, self._truth = {x.source: row for row, x in enumerate(pool)}, np.array([x.label for x in test])

    def figures(self, each: int) -> dict[str, float]:
        """Means over the draws."""
        rows = [self._draw(each, np.random.default_rng(seed)) for seed in range(DRAWS)]
        return {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}

    def _draw(self, each: int, random: np.random.Generator) -> dict[str, float]:
        chosen = [pool[i] for pool in self._pools for i in random.permutation(len(pool))[:each]]
        with list_pairs((x.source, x.label) for x in chosen) as listing:
            data, rows = scan(listing, self._framing), [self._rows[x.source] for x in listing.samples]
        pooled = cast(Cache, Pooled(np.concatenate([self._plain[rows], self._twins[rows]], dtype=np.float16)))
        features = Features(len(rows), 1, pooled, None, twinned=evenly(data.train, KIND.twins(len(rows), False)))
        pixels = Redecoded([x.source for x in chosen], self._framing)
        job = Fitting(chosen, data, pixels, self._trunk, features, None, silent)
        task = KIND.fit(Task("few", "few", "classes", data.classes), job).task
        assert task.gaussian is not None
        logits, said = row_logits(task.parameters.heads, self._test), KIND.status(task)
        right, (low, high) = np.array(task.classes)[logits.argmax(1)] == self._truth, said["accuracy_interval"]
        confidence = np.exp(log_softmax(logits).max(1))
        return {
            "accuracy": right.mean(),
            "said": said["accuracy"],
            "interval holds": low <= right.mean() <= high,
            "calibration error": calibration_error(confidence, right),
            "of a perfect task": calibration_error(confidence, random.random(len(right)) < confidence),
            "unknown": (NoveltyScorer(task.gaussian).distance(self._test) > task.gaussian.novelty_scale).mean(),
            "allows for nudges": task.nudged,
        }
