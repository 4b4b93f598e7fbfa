"""Tensors, and their hashes, which are the same before they are stored and after."""

import hashlib
import json
from typing import Any, Protocol

import numpy as np
import safetensors.numpy


class Tensor(Protocol):
    """An array, or a stored one that is read on demand. `np.asarray` gives the values."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def nbytes(self) -> int: ...

    def __array__(self) -> np.ndarray: ...


def file_content(tensor: Tensor) -> bytes:
    """What a store keeps of `tensor`, in a file named by the SHA-256 of these bytes."""
    return safetensors.numpy.save({"tensor": np.ascontiguousarray(tensor)})


def parameters_digest(parameters: Any) -> str:
    """A hash of nested lists of numbers, text and tensors. A stored tensor knows its own hash, and is not read."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        return hashlib.sha256(file_content(value)).hexdigest() if isinstance(value, np.ndarray) else value.digest

    return hashlib.sha256(json.dumps(parameters, default=plain).encode()).hexdigest()
