"""What a method is given, and the process that it runs in.

torch takes hundreds of megabytes and never gives them back, so a method runs in a child process. A program that has
torch loaded already has paid for it, and trains in place.
"""

import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

from edge_secl.core.progress import Progress, silent
from edge_secl.device.child import Child
from edge_secl.features.cache import Rows
from edge_secl.features.frozen import Features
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
    filters: tuple[int, ...] = ()  # of that block, by level
    checkpoint: Path | None = None  # where the training of a whole network saves its progress
    identity: str = ""  # of this command on these files; a checkpoint of another is not resumed
    progress: Progress = silent


@dataclass(frozen=True)
class Job:
    model: Model
    task: TrainingTask
    settings: Settings
    extract: int = 0  # the batch in which torch first fills `task.features`; 0 when they are filled
    train: bool = True
    device_budget: int = 0  # bytes for the CUDA context and allocator together


class Trainer(Child):
    def preload(self) -> None:
        """Let torch load while the caller does something else."""
        if "torch" not in sys.modules:
            self.start()

    def train(self, job: Job, progress: Progress) -> Model:
        if "torch" in sys.modules:
            return import_module(WORKER).work(job, progress, self._meter.note_device)
        return self.run(job, progress)
