"""What a method is given, and the process that it runs in.

torch takes hundreds of megabytes and never gives them back, so a method runs in a child process. A program that has
torch loaded already has paid for it, and trains in place.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from edge_secl.core.progress import Progress, silent
from edge_secl.device import builds
from edge_secl.device.child import Child
from edge_secl.device.memory import Meter
from edge_secl.features.cache import Rows
from edge_secl.features.copies import Copies
from edge_secl.features.frozen import Features, batches
from edge_secl.learning.plan import Plan
from edge_secl.learning.run import Run
from edge_secl.model.structure import Model
from edge_secl.settings import Settings

WORKER = "edge_secl.methods.worker"


@dataclass(frozen=True)
class TrainingTask:
    """The `task` of `learn(model, task, settings)`. Images are numbers: rows of `pixels` and entries of `labels`."""

    name: str
    output: str
    classes: tuple[str, ...]
    labels: np.ndarray
    train: np.ndarray
    val: np.ndarray
    pixels: Rows  # "image": uint8 [N, H, W, 3]
    epochs: int
    batch: int
    device: str = "cpu"  # torch's name for it
    features: Features | None = None  # the frozen part's outputs, when a block is to be trained on them
    filters: tuple[int, ...] = ()  # of that block, by stage
    checkpoint: Path | None = None  # where the training of a whole network saves its progress
    identity: str = ""  # of this command on these files; a checkpoint of another is not resumed
    progress: Progress = silent
    varied: Copies | None = None  # under `--vary`, what a whole network trains on


@dataclass(frozen=True)
class Job:
    model: Model
    task: TrainingTask
    settings: Settings
    device_budget: int  # bytes for the CUDA context and the allocator together


def training_job(model: Model, plan: Plan, run: Run, features: Features | None) -> Job:
    """For a block on `features`, or without them for a whole network, which can be resumed."""
    data, names = run.dataset, (run.task.name, run.task.output, run.dataset.classes)
    task = TrainingTask(*names, data.labels, data.train, data.val, run.pixels, plan.epochs, plan.batch, plan.device)
    if features:
        train = np.intersect1d(data.train, features.maps.rows) if features.maps else data.train
        task = replace(task, train=train, features=features, filters=plan.filters)
    else:
        varied = replace(run.copies(plan), flip=False) if run.variation else None
        task = replace(task, checkpoint=run.store.checkpoint_path, identity=_identity(model, run), varied=varied)
    return Job(model, task, run.settings, plan.estimate.gpu_bytes.get("train", 0))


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

    def preload(self, handles: Sequence[int]) -> None:
        if not builds.torch_loaded():
            self.start(handles)

    def run(self, job: Any, handles: Sequence[int], progress: Progress) -> Any:
        if builds.torch_loaded():
            return import_module(WORKER).work(job, progress, self._meter.note_device)
        return super().run(job, handles, progress)
