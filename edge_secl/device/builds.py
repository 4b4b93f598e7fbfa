"""Which torch is installed and whether it has a GPU to use, found without the cost of importing it."""

import os
from importlib.util import find_spec
from pathlib import Path

CONTEXT_BYTES = 800 << 20  # allowed for CUDA's context and kernels outside RSS; an allowance, not a measurement
GPU_NODES = ("nvidia0", "nvidiactl", "nvhost-gpu", "nvgpu", "dxg")  # desktop, JetPack 5 and 6, WSL


def torch_build() -> str | None:
    """ "cuda", "cpu", or None where torch is not installed."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    return "cuda" if (Path(spec.origin).parent / "lib" / "libtorch_cuda.so").exists() else "cpu"


def gpu_device() -> str | None:
    """torch's name for the GPU, if there is a driver and a build for one."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    present = any(Path("/dev", node).exists() for node in GPU_NODES)
    return "cuda" if present and not hidden and torch_build() == "cuda" else None
