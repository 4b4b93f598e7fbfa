"""onnxruntime sessions, set up the same way wherever a graph is run."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

CPU = ("CPUExecutionProvider",)
CUDA = ("CUDAExecutionProvider", *CPU)
TENSORRT = ("TensorrtExecutionProvider", *CUDA)


class Session:
    """Takes and gives arrays by name. Several threads may call it at once."""

    def __init__(self, graph: bytes, threads: int = 1, providers: Sequence[Any] = CPU) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Waiting workers would spin on cores that decoding, another request or a `learn` needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        configured = [_configured(provider, graph) for provider in providers]
        self._session = onnxruntime.InferenceSession(graph, options, providers=configured)
        self._session._model_bytes = None  # kept only to rebuild the session on another provider
        self._session.disable_fallback()
        self.inputs = [value.name for value in self._session.get_inputs()]
        self.outputs = [value.name for value in self._session.get_outputs()]
        self.provider: str = self._session.get_providers()[0]  # one that is asked for can fail to load in silence

    def __call__(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        results = self._session.run(None, {name: values[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))


def _configured(provider: Any, graph: bytes) -> Any:
    if provider == CUDA[0]:  # the default tries every algorithm for each new batch size, with a large workspace
        return provider, {"cudnn_conv_algo_search": "HEURISTIC", "arena_extend_strategy": "kSameAsRequested"}
    if provider == TENSORRT[0]:  # its cache goes by names, and would answer for new weights with an old engine
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = caches / "edge-secl" / "tensorrt" / hashlib.sha256(graph).hexdigest()
        folder.mkdir(parents=True, exist_ok=True)
        return provider, {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}
    return provider
