"""Whether torch and onnxruntime have a GPU to use, found without the cost of importing torch."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

CONTEXT_BYTES = 800 << 20  # memory that CUDA's context and kernels take outside RSS; an allowance, not measured
ONNXRUNTIME_CONTEXT_BYTES = 500 << 20  # the same without torch's kernels
GPU_NODES = ("nvidia0", "nvidiactl", "nvhost-gpu", "nvgpu", "dxg")  # desktop, JetPack 5 and 6, WSL


def torch_build() -> str | None:
    """ "cuda", "cpu", or None where torch is not installed."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    return "cuda" if (Path(spec.origin).parent / "lib" / "libtorch_cuda.so").exists() else "cpu"


def torch_loaded() -> bool:
    """Whether this program has imported torch. If so, its memory is spent already, and training needs no child."""
    return "torch" in sys.modules


def gpu_device() -> str | None:
    """torch's name for the GPU, if there is a driver and a build for one."""
    return "cuda" if _gpu_present() and torch_build() == "cuda" else None


def onnxruntime_has_gpu() -> bool:
    """Whether onnxruntime lists CUDA. The provider may still fail to load."""
    import onnxruntime

    return _gpu_present() and "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def _gpu_present() -> bool:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not hidden and any(Path("/dev", node).exists() for node in GPU_NODES)
