"""onnxruntime sessions, set up the same way wherever a graph is run."""

import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from edge_secl.core import guard

CPU = ("CPUExecutionProvider",)
CUDA = ("CUDAExecutionProvider", *CPU)
TENSORRT = ("TensorrtExecutionProvider", *CUDA)
TENSORRT_BATCH = 16  # the largest that an engine is built for; a larger one is run in parts
TENSORRT_WORKSPACE = 256 << 20  # left to itself it may take all the GPU's memory, which on a Jetson is all there is
TF32 = "NVIDIA_TF32_OVERRIDE"  # at 0, a GPU keeps full single precision; TensorRT has no other switch for that


class Session:
    """Takes and gives arrays by name. Several threads may call it at once."""

    def __init__(
        self, graph: bytes, threads: int = 1, providers: Sequence[Any] = CPU, arena: bool = True, compact: bool = False
    ) -> None:
        """A provider is a name, or a name and its options.

        An `arena` keeps a run's memory for the next, a megabyte at least. `compact` keeps the weights as they are,
        where optimising would widen and copy them.
        """
        guard.check(2 * len(graph))  # the least that building takes
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Waiting workers would spin on cores that decoding, another request or a `learn` needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = options.enable_mem_pattern = arena
        if compact:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        on_gpu = any((x if isinstance(x, str) else x[0]) in TENSORRT[:-1] for x in providers)
        with redirect_stdout(sys.stderr) if on_gpu else nullcontext():  # a provider that fails to load prints why
            if on_gpu:
                os.environ.setdefault(TF32, "0")
                _preload_cuda()
            configured = [_configured(provider, graph) for provider in providers]
            self._session = onnxruntime.InferenceSession(graph, options, providers=configured)
        self._session._model_bytes = None  # kept only to rebuild the session on another provider
        self._session.disable_fallback()
        self.inputs = [value.name for value in self._session.get_inputs()]
        self.outputs = [value.name for value in self._session.get_outputs()]
        self.provider: str = self._session.get_providers()[0]
        self.fell_back = self.provider != configured[0][0]  # one that is asked for can fail to load in silence
        if self.provider == TENSORRT[0]:
            self._build_engines()

    def _build_engines(self) -> None:
        """Have TensorRT build its engines now, for the smallest and the largest batch.

        It would otherwise build anew whenever a batch lies outside those that it has seen. A stated profile would not
        do: it must name the inputs of each piece that TensorRT cuts the graph into.
        """
        for count in (TENSORRT_BATCH, 1):
            types = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}
            self({x.name: np.zeros((count, *x.shape[1:]), types[x.type]) for x in self._session.get_inputs()})

    def __call__(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        feed = {name: values[name] for name in self.inputs}
        if self.provider == TENSORRT[0] and (count := len(feed[self.inputs[0]])) > TENSORRT_BATCH:
            starts = range(0, count, TENSORRT_BATCH)
            parts = [self({name: value[i : i + TENSORRT_BATCH] for name, value in feed.items()}) for i in starts]
            return {name: np.concatenate([part[name] for part in parts]) for name in self.outputs}
        return dict(zip(self.outputs, self._session.run(None, feed), strict=True))


@cache
def _preload_cuda() -> None:
    """Load the CUDA libraries that pip installed. With no torch in the process, they are not found otherwise."""
    if hasattr(onnxruntime, "preload_dlls"):  # from release 1.21
        onnxruntime.preload_dlls()


def _configured(provider: Any, graph: bytes) -> tuple[str, dict[str, Any]]:
    name, given = (provider, {}) if isinstance(provider, str) else provider
    if name == CUDA[0]:  # the default tries every algorithm for each new batch size, with a large workspace
        options = {"cudnn_conv_algo_search": "HEURISTIC", "arena_extend_strategy": "kSameAsRequested"}
        if not onnxruntime.__version__.startswith("1.17."):  # which refuses this option
            options["use_tf32"] = "0" if os.environ[TF32] == "0" else "1"
        return name, {**options, **given}
    if name == TENSORRT[0]:
        return name, {**_tensorrt_options(graph, "trt_fp16_enable" in given), **given}
    return name, given


def _tensorrt_options(graph: bytes, half: bool) -> dict[str, Any]:
    """TensorRT's options.

    Each graph gets its own cache, which goes by names and would reuse an engine for new weights.
    """
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    precision = "fp16" if half else os.environ[TF32]
    folder = caches / "edge-secl" / "tensorrt" / f"{hashlib.sha256(graph).hexdigest()}-{precision}"
    folder.mkdir(parents=True, exist_ok=True)
    return {
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(folder),
        "trt_max_workspace_size": TENSORRT_WORKSPACE,
    }
