"""Runs one training job, in the caller's process or in a child."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from edge_secl.core.progress import Progress
from edge_secl.device import cuda
from edge_secl.device.faults import OutOfMemory, Unusable, first_line, is_out_of_memory
from edge_secl.learning.training import Job
from edge_secl.methods.interpreter import frozen_in_torch
from edge_secl.model.structure import Model
from edge_secl.settings import METHODS


def work(job: Job, progress: Progress, note_device: Callable[[int], None]) -> Model:
    task = replace(job.task, progress=progress)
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
        if not is_out_of_memory(error):
            if task.device == "cuda" and cuda.is_fault_of_cuda(error):
                raise Unusable(first_line(error)) from None
            raise
    raise OutOfMemory  # outside the handler, whose traceback would keep the failed job's tensors alive
