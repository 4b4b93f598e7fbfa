"""The frozen pass of one run, on whichever runtime the plan chose."""

from collections.abc import Callable, Sequence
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
from edge_secl.model.structure import Model
from edge_secl.trunks.catalog import family_of


def loaded(model: Model, maps: Sequence[str]) -> Frozen:
    frozen = frozen_in_onnxruntime(model, maps)
    release()
    return frozen


class Extractor(ExitStack):
    """Keeps the features until it is left, so that a step down after a failed training need not run the trunk again."""

    def __init__(self, run: Run, load: Callable[[Model, Sequence[str]], Frozen] = loaded) -> None:
        """`load` gives the frozen pass on the CPU, for a model and the maps that are wanted."""
        super().__init__()
        self._run, self._load = run, load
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
                frozen = self._load(model, features.map_names)
                if (
                    trainer and plan.strategy is Strategy.BLOCK
                ):  # only now: building a session takes far more than running it
                    trainer.preload(run.handles(features))
                features.fill(job.pixels, frozen, plan.frozen_batch, plan.threads, run.progress)
            case Runtime.CUDA:
                with Child(on_gpu.__name__, run.meter) as child:
                    child.run(job, run.handles(features), run.progress)
            case Runtime.TORCH:
                assert trainer is not None
                trainer.run(job, run.handles(features), run.progress)
        if plan.strategy is not Strategy.NETWORK:  # which would train another trunk
            self._filled = features
        return features

    def _empty(self, model: Model, plan: Plan) -> Features:
        data, sample, maps = self._run.dataset, self._run.dataset.train, list(plan.maps)
        if plan.strategy is Strategy.BLOCK:
            maps = family_of(model).block(model, "planned", plan.filters, len(data.classes)).sources
        if plan.sample:
            each = max(2, (plan.sample - len(data.val)) // len(data.classes))
            shuffled = np.random.default_rng(self._run.settings.seed).permutation(sample)
            sample = np.concatenate([shuffled[data.labels[shuffled] == c][:each] for c in range(len(data.classes))])
        copies = self._run.copies(plan)
        return Features.create(self, self._run.store.path, model, maps, copies, data.train, sample, data.val)
