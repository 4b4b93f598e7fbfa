"""Runs one job of `edge_secl.training`: in the caller's process, or as `python -m`, over its standard streams."""

import os
import pickle
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

from edge_secl.device import cuda
from edge_secl.device.jetson import Thermostat
from edge_secl.errors import EdgeSeclError
from edge_secl.learning.interpreter import frozen_in_torch
from edge_secl.model.structure import Model
from edge_secl.settings import METHODS
from edge_secl.training import Job, OutOfMemory


def work(job: Job, note_device: Callable[[int], None]) -> Model:
    task = job.task
    try:
        with cuda.capped(task.device, job.device_budget, note_device), cuda.own_random_state(task.device):
            if job.extract and task.features:
                precision = cuda.frozen_precision(task.device)
                frozen = frozen_in_torch(job.model, task.features.map_names, task.device, precision)
                task.features.fill(task.pixels, frozen, job.extract, 1, task.progress)
                del frozen
            if not job.train:
                return job.model
            return import_module(METHODS[job.model.method].module).learn(job.model, task, job.settings)
    except (RuntimeError, MemoryError) as error:
        if not cuda.is_out_of_memory(error):
            raise
    raise OutOfMemory  # outside the handler, whose traceback would keep the failed job's tensors alive


def main() -> None:
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that a library's print cannot get into the channel

    def send(kind: str, content: Any) -> None:
        try:
            pickle.dump((kind, content), channel)
            channel.flush()
        except BrokenPipeError:
            os._exit(1)

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    try:
        job: Job = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):
        os._exit(1)
    threading.Thread(target=end_with_parent, daemon=True).start()
    progress = Thermostat().pausing(lambda *state: send("progress", state))
    try:
        send("model", work(replace(job, task=replace(job.task, progress=progress)), lambda n: send("device", n)))
    except (EdgeSeclError, OutOfMemory, OSError) as error:
        send("error", error)


if __name__ == "__main__":
    main()
