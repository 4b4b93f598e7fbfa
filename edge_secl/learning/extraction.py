"""The frozen pass of one run, on whichever runtime the plan chose."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from edge_secl.device.child import Child
from edge_secl.device.memory import release
from edge_secl.features import on_gpu
from edge_secl.features.frozen import Extraction, Features, Frozen
from edge_secl.features.in_onnxruntime import frozen_in_onnxruntime
from edge_secl.learning.plan import Plan, Runtime, Strategy
from edge_secl.learning.run import Run
from edge_secl.learning.training import Trainer
from edge_secl.model.structure import POOLED, Model
from edge_secl.trunks.catalog import family_of


class KeptPass:
    """Makes the frozen pass on the CPU and keeps the last one, so that a teacher need not load it for each lesson."""

    def __init__(self) -> None:
        self._kept: tuple[object, Frozen] | None = None

    @staticmethod
    def identity(model: Model, maps: Sequence[str]) -> object:
        """What tells one frozen pass from another."""
        return model.view, list(maps), [np.asarray(layer.bias).tobytes() for layer in model.needed([POOLED, *maps])]

    def has(self, model: Model, maps: Sequence[str]) -> bool:
        """Whether this pass is the one that is kept. Any other is dropped now, to make room."""
        if self._kept and self._kept[0] != self.identity(model, maps):
            self._kept = None
        return self._kept is not None

    def get(self, model: Model, maps: Sequence[str]) -> Frozen:
        if not (self.has(model, maps) and self._kept):
            self._kept = self.identity(model, maps), frozen_in_onnxruntime(model, maps)
            release()
        return self._kept[1]


class Extractor(ExitStack):
    """Keeps the features until it is left, so that a step down after a failed training need not run the trunk again."""

    def __init__(self, run: Run, kept: KeptPass | None = None) -> None:
        """Unless it is `kept`, the frozen pass is dropped once it has run."""
        super().__init__()
        self._run, self._kept = run, kept
        self._filled: Features | None = None

    def features(self, model: Model, plan: Plan, trainer: Trainer | None = None) -> Features:
        if self._filled:
            return self._filled
        run = self._run
        self.close()  # the caches of a pass that failed
        features = self._empty(model, plan)
        run.meter.begin("extract")
        allowed = plan.estimate.gpu_bytes.get("extract", 0)
        job = Extraction(model, run.copies(plan), features, plan.frozen_batch, allowed, plan.device)
        match plan.frozen_on:
            case Runtime.CPU:
                frozen = (self._kept or KeptPass()).get(model, features.map_names)
                if trainer and plan.strategy is Strategy.BLOCK:
                    trainer.start()  # unless there was room before: building a session takes more than running it
                features.fill(job.pixels, frozen, plan.frozen_batch, plan.threads, run.progress)
            case Runtime.CUDA:
                with Child(on_gpu.__name__, run.meter) as child:
                    child.run(job, run.progress)
            case Runtime.TORCH:
                assert trainer is not None
                trainer.run(job, run.progress)
        if plan.strategy is not Strategy.NETWORK:  # which would train another trunk
            self._filled = features
        return features

    def _empty(self, model: Model, plan: Plan) -> Features:
        data, sample, maps = self._run.dataset, self._run.dataset.train, list(plan.maps)
        if plan.strategy is Strategy.BLOCK and not plan.outline:
            maps = family_of(model).block(model, "planned", plan.filters, len(data.classes)).sources
        if plan.sample:
            each = max(2, (plan.sample - len(data.val)) // len(data.classes))
            shuffled = np.random.default_rng(self._run.settings.seed).permutation(sample)
            sample = np.concatenate([shuffled[data.labels[shuffled] == c][:each] for c in range(len(data.classes))])
        copies, twinned = self._run.copies(plan), evenly(np.sort(sample), plan.twins)
        return Features.create(self, self._run.store.path, model, maps, copies, data.train, sample, data.val, twinned)


def evenly(images: np.ndarray, most: int) -> np.ndarray:
    """Up to `most` of `images`, evenly spaced. They are listed by class, so each class gets its share."""
    count = min(most, len(images))
    return images[(2 * np.arange(count) + 1) * len(images) // max(2 * count, 1)]
