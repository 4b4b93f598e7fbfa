"""What a method is given. The training process imports this, so it must not import onnx or onnxruntime (30 MiB)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_secl.core.progress import Progress, silent
from edge_secl.features.cache import Rows
from edge_secl.features.copies import Copies
from edge_secl.features.frozen import Features
from edge_secl.kinds.classes.parameters import Classifier
from edge_secl.model.structure import Head, Model, Task
from edge_secl.settings import Settings
from edge_secl.trunks.blueprint import Blueprint


@dataclass(frozen=True)
class TrainingTask:
    """The `task` of `learn(model, task, settings)`. Images are numbers: rows of `pixels` and entries of `labels`."""

    name: str
    output: str
    kind: str
    classes: tuple[str, ...]
    labels: np.ndarray
    train: np.ndarray
    val: np.ndarray
    pixels: Rows  # "image": uint8 [N, H, W, 3]
    epochs: int
    batch: int
    device: str = "cpu"  # torch's name for it
    features: Features | None = None  # the frozen part's outputs, when a block is to be trained on them
    block: Blueprint | None = None  # that block
    checkpoint: Path | None = None  # where the training of a whole network saves its progress
    identity: str = ""  # a hash of the command and its files. A checkpoint with another one is not resumed
    progress: Progress = silent
    varied: Copies | None = None  # under `--vary`, what a whole network trains on

    def learned(self, head: Head, **fields: Any) -> Task:
        """The task with this head, as a method returns it. `fields` are any others of `Task`."""
        return Task(self.name, self.output, self.kind, self.classes, Classifier((head,)), **fields)


@dataclass(frozen=True)
class Job:
    model: Model
    task: TrainingTask
    settings: Settings
    device_budget: int  # bytes for the CUDA context and the allocator together


@dataclass(frozen=True)
class CourseJob:
    """Training for a kind that has a `trainer` of its own."""

    trainer: str  # a module with learn(job, progress)
    name: str  # of the block
    course: Any  # what the kind's `course` gave
    maps: Rows  # of the course's windows
    filters: tuple[int, ...]
    epochs: int
    batch: int
    device: str
    settings: Settings
    device_budget: int
