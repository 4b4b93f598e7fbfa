"""torch on a device: which precision is safe, whether CUDA works, and a cap on its allocator."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import torch

from edge_secl.device.builds import CONTEXT_BYTES
from edge_secl.device.faults import Unusable, first_line, is_out_of_memory
from edge_secl.device.memory import HiddenUse


def is_fault_of_cuda(error: BaseException) -> bool:
    """Whether the error comes from CUDA itself, as when cuBLAS or cuDNN does not fit the driver."""
    return bool(re.search("CUDA error|CUDA driver|CUBLAS_STATUS|CUDNN_STATUS|cuDNN", str(error)))


def frozen_precision(device: str) -> torch.dtype:
    """fp16 on a GPU: there are no gradients to underflow, and the cache is fp16 anyway."""
    return torch.float16 if device == "cuda" else torch.float32


def training_precision(device: str) -> torch.dtype:
    """bf16 where the hardware has it, as Orin does; it has fp32's range, so the loss needs no scaling."""
    if device == "cuda":
        native = torch.cuda.get_device_capability()[0] >= 8
    else:
        allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY may rule it out
        native = allowed and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native else torch.float32


def own_random_state(device: str) -> AbstractContextManager[None]:
    """Leave the generators of a program that calls `learn` as they were."""
    return torch.random.fork_rng([0] if device == "cuda" else [])


@cache
def _context_bytes() -> int:
    """The memory that the CUDA context takes. It is measured once, as the first kernel creates it."""
    hidden = HiddenUse()
    try:  # `is_available` is also true of a wheel that has no kernels for this GPU, so run one
        image = torch.ones(1, 1, 4, 4, device="cuda")
        torch.nn.functional.conv2d(image, image).item()
    except (RuntimeError, AssertionError) as error:
        if is_out_of_memory(error):
            raise
        raise Unusable(first_line(error)) from error
    properties = torch.cuda.get_device_properties(0)
    taken = hidden.taken() if properties.is_integrated else properties.total_memory - torch.cuda.mem_get_info()[0]
    return min(taken, CONTEXT_BYTES)  # both measures include other processes, hence the cap


@contextmanager
def capped(device: str, budget: int, note: Callable[[int], None]) -> Iterator[None]:
    """Keep the CUDA context and allocator within `budget` bytes, and `note` what they took."""
    if device != "cuda":
        yield
        return
    context, properties = _context_bytes(), torch.cuda.get_device_properties(0)
    torch.cuda.set_per_process_memory_fraction(min(1.0, max(0, budget - context) / properties.total_memory))
    torch.cuda.reset_peak_memory_stats()
    note(context)
    try:
        yield
    finally:
        note(context + torch.cuda.max_memory_reserved())
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(1.0)
