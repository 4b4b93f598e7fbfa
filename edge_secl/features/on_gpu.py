"""The frozen pass on onnxruntime's CUDA provider, as a child's job. No torch is loaded, so it fits a 4 GB board."""

from collections.abc import Callable

from edge_secl.core.progress import Progress
from edge_secl.device import jetson, memory
from edge_secl.device.builds import ONNXRUNTIME_CONTEXT_BYTES
from edge_secl.device.faults import OutOfMemory, Unusable, first_line, is_out_of_memory
from edge_secl.errors import EdgeSeclError
from edge_secl.features.frozen import Extraction
from edge_secl.features.in_onnxruntime import frozen_in_onnxruntime
from edge_secl.model.session import CPU, CUDA


def work(job: Extraction, progress: Progress, note_device: Callable[[int], None]) -> None:
    arena = job.device_budget - ONNXRUNTIME_CONTEXT_BYTES
    hidden = memory.HiddenUse()
    shared = jetson.jetpack() is not None

    def report(doing: str, done: int, total: int) -> None:
        # onnxruntime has no meter, so a GPU with memory of its own is counted at all that it was allowed.
        note_device(min(hidden.taken(), job.device_budget) if shared else job.device_budget)
        progress(doing, done, total)

    try:
        providers = [(CUDA[0], {"gpu_mem_limit": arena}), *CPU]
        frozen = frozen_in_onnxruntime(job.model, job.features.map_names, providers)
        job.features.fill(job.pixels, frozen, job.batch, 1, report)
    except (EdgeSeclError, OSError):
        raise
    except Exception as error:  # onnxruntime's errors share no narrower base
        if is_out_of_memory(error):
            raise OutOfMemory from None
        raise Unusable(first_line(error)) from None
