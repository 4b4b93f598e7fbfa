"""onnxruntime sessions, set up the same way wherever a graph is run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime

CPU = ("CPUExecutionProvider",)


class Session:
    """Takes and gives arrays by name. Several threads may call it at once."""

    def __init__(self, graph: bytes, threads: int = 1, providers: Sequence[Any] = CPU) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Idle workers would otherwise spin on cores that decoding, or the user's own program, needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(graph, options, providers=list(providers))
        self._session._model_bytes = None  # kept only to rebuild the session on another provider
        self._session.disable_fallback()
        self.inputs = [value.name for value in self._session.get_inputs()]
        self.outputs = [value.name for value in self._session.get_outputs()]
        self.provider: str = self._session.get_providers()[0]  # one that is asked for can fail to load in silence

    def __call__(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        results = self._session.run(None, {name: values[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))
