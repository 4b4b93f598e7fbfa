"""Runs the jobs that need torch, in the caller's process or in a child."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

from edge_secl.core.progress import Progress
from edge_secl.device import cuda
from edge_secl.device.faults import OutOfMemory, Unusable, first_line, is_out_of_memory
from edge_secl.features.frozen import Extraction
from edge_secl.learning.job import CourseJob, Job
from edge_secl.methods.interpreter import frozen_in_torch
from edge_secl.settings import METHODS


def work(job: Job | CourseJob | Extraction, progress: Progress, note_device: Callable[[int], None]) -> Any:
    device = job.task.device if isinstance(job, Job) else job.device
    try:
        with cuda.capped(device, job.device_budget, note_device), cuda.own_random_state(device):
            if isinstance(job, Job):
                method = import_module(METHODS[job.model.method].module)
                return method.learn(job.model, replace(job.task, progress=progress), job.settings)
            if isinstance(job, CourseJob):
                return import_module(job.trainer).learn(job, progress)
            frozen = frozen_in_torch(job.model, job.features.map_names, device, cuda.frozen_precision(device))
            job.features.fill(job.pixels, frozen, job.batch, 1, progress)
            return None
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            if device == "cuda" and cuda.is_fault_of_cuda(error):
                raise Unusable(first_line(error)) from None
            raise
    raise OutOfMemory  # outside the handler, whose traceback would keep the failed job's tensors alive
