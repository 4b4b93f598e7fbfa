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
import onnx
import onnxruntime

from edge_secl.core import guard

CPU = ("CPUExecutionProvider",)
CUDA = ("CUDAExecutionProvider", *CPU)
TENSORRT = ("TensorrtExecutionProvider", *CUDA)
TENSORRT_BATCH = 16  # the largest that an engine is built for; a larger one is run in parts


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
        configured = [_configured(provider, graph) for provider in providers]
        on_gpu = any(name in TENSORRT[:-1] for name, _ in configured)
        with redirect_stdout(sys.stderr) if on_gpu else nullcontext():  # a provider that fails to load prints why
            if on_gpu:
                _preload_cuda()
            self._session = onnxruntime.InferenceSession(graph, options, providers=configured)
        self._session._model_bytes = None  # kept only to rebuild the session on another provider
        self._session.disable_fallback()
        self.inputs = [value.name for value in self._session.get_inputs()]
        self.outputs = [value.name for value in self._session.get_outputs()]
        self.provider: str = self._session.get_providers()[0]
        self.fell_back = self.provider != configured[0][0]  # one that is asked for can fail to load in silence

    def __call__(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        feed = {name: values[name] for name in self.inputs}
        if self.provider == TENSORRT[0] and (count := len(feed[self.inputs[0]])) > TENSORRT_BATCH:
            starts = range(0, count, TENSORRT_BATCH)
            parts = [self({name: value[i : i + TENSORRT_BATCH] for name, value in feed.items()}) for i in starts]
            return {name: np.concatenate([part[name] for part in parts]) for name in self.outputs}
        return dict(zip(self.outputs, self._session.run(None, feed), strict=True))


@cache
def _preload_cuda() -> None:
    """With no torch in the process, CUDA libraries that pip installed are not found otherwise."""
    if hasattr(onnxruntime, "preload_dlls"):  # from release 1.21
        onnxruntime.preload_dlls()


def _configured(provider: Any, graph: bytes) -> tuple[str, dict[str, Any]]:
    name, given = (provider, {}) if isinstance(provider, str) else provider
    if name == CUDA[0]:  # the default tries every algorithm for each new batch size, with a large workspace
        return name, {"cudnn_conv_algo_search": "HEURISTIC", "arena_extend_strategy": "kSameAsRequested", **given}
    if name == TENSORRT[0]:
        return name, {**_tensorrt_options(graph), **given}
    return name, given


def _tensorrt_options(graph: bytes) -> dict[str, Any]:
    """Its cache goes by names and would answer for new weights with an old engine, so each graph gets a folder.

    Without a profile of shapes it would build a new engine for each larger batch.
    """
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = caches / "edge-secl" / "tensorrt" / hashlib.sha256(graph).hexdigest()
    folder.mkdir(parents=True, exist_ok=True)
    inputs = onnx.load_model_from_string(graph).graph.input
    shapes = {x.name: "x".join(str(dim.dim_value) for dim in x.type.tensor_type.shape.dim[1:]) for x in inputs}
    profile = {
        f"trt_profile_{end}_shapes": ",".join(f"{name}:{batch}x{shape}" for name, shape in shapes.items())
        for end, batch in (("min", 1), ("opt", 1), ("max", TENSORRT_BATCH))
    }
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder), **profile}
