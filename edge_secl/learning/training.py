"""Training, and the process that it runs in.

torch takes hundreds of megabytes and never gives them back, so a method runs in a child process. A program that has
torch loaded already has paid for it, and trains in place.
"""

import hashlib
import uuid
from dataclasses import asdict, replace
from importlib import import_module
from typing import Any

import numpy as np

from edge_secl.core.progress import Progress
from edge_secl.device import builds
from edge_secl.device.child import Child
from edge_secl.device.memory import Meter
from edge_secl.features.frozen import Features, batches
from edge_secl.learning.job import Job, TrainingTask
from edge_secl.learning.plan import Plan
from edge_secl.learning.run import Run
from edge_secl.model.structure import Model
from edge_secl.trunks.catalog import family_of

WORKER = "edge_secl.methods.worker"


def train(model: Model, plan: Plan, run: Run, features: Features | None, trainer: "Trainer") -> Model:
    """Train a block on `features` or, without them, a whole network, which can be resumed."""
    data, names = run.dataset, (run.task.name, run.task.output, run.task.kind, run.dataset.classes)
    task = TrainingTask(*names, data.labels, data.train, data.val, run.pixels, plan.epochs, plan.batch, plan.device)

    def trained(start: Model, task: TrainingTask) -> Model:
        job = Job(start, task, run.settings, plan.estimate.gpu_bytes.get("train", 0))
        return trainer.run(job, run.progress)

    if features is None:
        varied = replace(run.copies(plan), flip=False) if run.variation else None
        identity = _identity(model, run)
        return trained(model, replace(task, checkpoint=run.store.checkpoint_path, identity=identity, varied=varied))

    name = f"block-{uuid.uuid4().hex[:8]}"  # unlike any other store's, so that blocks can be merged
    block = family_of(model).block(model, name, plan.filters, len(data.classes))
    images = np.intersect1d(data.train, features.maps.rows) if features.maps else data.train
    weightless = Model(model.view, model.method).with_trunk(network=None, int8=None)  # the features stand for it
    alone = trained(weightless, replace(task, train=images, features=features, block=block))
    (learned,) = alone.tasks
    learned = replace(learned, block=name, record=replace(learned.record, trained=plan.filters))
    return replace(model, layers=model.layers + alone.layers).with_task(learned)


def _identity(model: Model, run: Run) -> str:
    """A hash of all that decides what training does. The budget and the device may change between two runs."""
    options = asdict(replace(run.settings, memory_budget=None, device="auto"))
    digest = hashlib.sha256(repr((options, run.task.name, model.file, model.version, run.dataset.classes)).encode())
    for rows in batches(run.dataset.train, 8):
        digest.update(run.pixels.read(rows)["image"].tobytes() + run.dataset.labels[rows].tobytes())
    return digest.hexdigest()


class Trainer(Child):
    """Runs the jobs that need torch."""

    def __init__(self, meter: Meter) -> None:
        super().__init__(WORKER, meter)

    def start(self) -> None:
        if not builds.torch_loaded():
            super().start()

    def run(self, job: Any, progress: Progress) -> Any:
        if builds.torch_loaded():
            return import_module(WORKER).work(job, progress, self._meter.note_device)
        return super().run(job, progress)
