"""What a method is given, and the process that it runs in.

torch takes hundreds of megabytes and never gives them back, so a method runs in a child process, which can also be
stopped before it breaks the budget. A program that has torch loaded already has paid for it, and trains in place.
"""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

import numpy as np

from edge_secl.cache import Cache, Rows
from edge_secl.device.memory import Meter
from edge_secl.errors import EdgeSeclError
from edge_secl.features import Features
from edge_secl.model.structure import Model
from edge_secl.progress import Progress, silent
from edge_secl.settings import Settings

WORKER = "edge_secl.learning.worker"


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


class OutOfMemory(Exception):
    """The job needed more than it had. A smaller one may fit."""


class Trainer:
    """Runs one job. Leaving its `with` ends the child."""

    def __init__(self, pixels: Rows, features: Features | None, meter: Meter) -> None:
        caches = (pixels, features and features.pooled, features and features.maps)
        self._handles = [cache.handle for cache in caches if isinstance(cache, Cache)]
        self._meter = meter
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Trainer":
        return self

    def start(self) -> None:
        """Let torch load while the caller does something else."""
        if not self._child and "torch" not in sys.modules:
            paths = os.pathsep.join(filter(None, sys.path))
            self._child = self._meter.child = subprocess.Popen(
                [sys.executable, "-m", WORKER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=self._handles,
                env={"CUDA_MODULE_LOADING": "LAZY", **os.environ, "PYTHONPATH": paths},
                cwd=Path(__file__).parent.parent,  # never the user's folder, where a file could shadow a library
                start_new_session=True,  # Ctrl-C is this process's to answer
            )

    def __exit__(self, *_: object) -> None:
        self._meter.child = None
        if self._child:
            with suppress(BrokenPipeError), self._child:
                self._child.kill()
        self._meter.note_device(0)

    def run(self, job: Job, progress: Progress) -> Model:
        self.start()
        child = self._child
        if child is None:
            job = replace(job, task=replace(job.task, progress=progress))
            return import_module(WORKER).work(job, self._meter.note_device)
        assert child.stdin and child.stdout
        with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
            pickle.dump(job, child.stdin)
            child.stdin.flush()
            while (message := pickle.load(child.stdout))[0] != "model":
                kind, content = message
                if kind == "error":
                    raise content
                if kind == "device":
                    self._meter.note_device(content)
                else:
                    progress(*content)
            return message[1]
        if child.wait() == -signal.SIGKILL:  # by the meter, or by the kernel
            raise OutOfMemory
        raise EdgeSeclError(
            f"Training stopped with exit code {child.returncode}. `edge-secl doctor` checks the torch install."
        )
