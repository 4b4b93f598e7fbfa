"""A strict stand-in for a CUDA device, on a torch that has none.

The arithmetic is the CPU's. But a tensor that is sent to "cuda" says that it is there, so does all that is computed
from it, and what CUDA refuses is refused: mixing devices in one call, and handing such a tensor to numpy. It cannot
show that a kernel exists, how much memory it takes, or what happens inside `backward`.
"""

import threading
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
MEMORY = 8 << 30
ACROSS_DEVICES = {"copy_", "view_as", "__set__", "_has_compatible_shallow_copy_type"}
NO_CPU_SCALARS = {"cat", "stack"}  # elsewhere a CPU tensor with no dimensions counts as a number


class WrongDevice(BaseException):
    """Not an `Exception`, so that no fall-back to the CPU can swallow it."""


def on_gpu(tensor):
    """The mark is on the storage, so views and parameters share it as they would share a device."""
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _marked(value):
    for tensor in _tensors(value):
        tensor.untyped_storage().on_gpu = True
    return value


def _moved(tensor, device, dtype=None):
    to_gpu = on_gpu(tensor) if device is None else device.type == "cuda"
    result = tensor.to(dtype or tensor.dtype, copy=to_gpu != on_gpu(tensor))
    return _marked(result) if to_gpu else result


def _destination(*args, **kwargs):
    if args and isinstance(args[0], torch.Tensor):
        return CUDA if on_gpu(args[0]) else CPU, args[0].dtype
    return torch._C._nn._parse_to(*args, **kwargs)[:2]


def _check(name, args, kwargs):
    """Some tensor of this call is on the GPU: raise unless the others may be where they are."""
    if name in ("numpy", "__array__"):
        raise WrongDevice("can't convert cuda:0 device type tensor to numpy")
    operands = _tensors((args, kwargs))
    if name in ("__getitem__", "__setitem__") and on_gpu(args[0]):
        operands = _tensors(args[2:])  # the indices may be on either device
    writes = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    for tensor in operands:
        number = tensor.ndim == 0 and name not in NO_CPU_SCALARS and not (writes and tensor is operands[0])
        if not on_gpu(tensor) and not number:
            raise WrongDevice(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")


class _Mode(TorchFunctionMode):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            name = function.__self__.__name__
        uses_gpu = any(on_gpu(tensor) for tensor in _tensors((args, kwargs)))
        if name == "device" and uses_gpu:
            return CUDA
        if name == "is_cuda":
            return uses_gpu
        if name in ("cpu", "cuda"):
            return _moved(args[0], torch.device(name))
        if name == "to":
            return _moved(args[0], *_destination(*args[1:], **kwargs))
        if name in ACROSS_DEVICES or name == "_parse_to":
            return function(*args, **kwargs)
        if kwargs.get("device") is not None:
            if torch.device(kwargs["device"]).type != "cuda":
                return function(*args, **kwargs)
            return _marked(function(*args, **kwargs | {"device": CPU}).clone())  # it may share an array's memory
        if not uses_gpu:
            self.calls["cpu", name] += 1
            return function(*args, **kwargs)
        _check(name, args, kwargs)
        self.calls["cuda", name] += 1
        return _marked(function(*args, **kwargs))


@contextmanager
def fake_cuda(capability=(8, 7)):
    """Give torch a GPU, by default Orin's. Yields a count of calls by (device, function)."""
    calls, autocast, run = Counter(), torch.autocast, threading.Thread.run
    properties = SimpleNamespace(name="stand-in", is_integrated=True, total_memory=MEMORY)
    answers = {
        "is_available": True,
        "get_device_capability": capability,
        "get_device_properties": properties,
        "mem_get_info": (MEMORY, MEMORY),
        "max_memory_reserved": 0,
    }
    ignored = ("empty_cache", "get_rng_state", "set_rng_state", "reset_peak_memory_stats", "synchronize")

    def autocast_of_the_gpu(device_type, dtype=None, enabled=True):
        return autocast("cpu", dtype, enabled and device_type == "cuda")

    def run_on_the_gpu(thread):  # a mode holds only in the thread that entered it
        with _Mode(calls):
            run(thread)

    with pytest.MonkeyPatch.context() as patch:
        for name, answer in (answers | dict.fromkeys((*ignored, "set_per_process_memory_fraction"))).items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch, "autocast", autocast_of_the_gpu)
        patch.setattr(threading.Thread, "run", run_on_the_gpu)
        with _Mode(calls):
            yield calls
