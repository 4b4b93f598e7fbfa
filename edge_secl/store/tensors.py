"""Tensors as safetensors files named by their hash, so that each is stored once and damage is seen."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from edge_secl.core import files
from edge_secl.errors import StoreError
from edge_secl.model.structure import Tensor
from edge_secl.trunks.catalog import file_digest


@dataclass(frozen=True)
class StoredTensor:
    """Read, and checked, each time its values are asked for: a model of many tasks takes no memory."""

    folder: Path
    digest: str
    shape: tuple[int, ...]
    nbytes: int

    @property
    def path(self) -> Path:
        return self.folder / f"{self.digest}.safetensors"

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        try:
            content = self.path.read_bytes()
        except OSError as error:
            raise self._fault(f"cannot be read ({error.strerror})") from error
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise self._fault("is damaged: its content does not match the hash in its name")
        return np.asarray(safetensors.numpy.load(content)["tensor"], dtype)

    def is_sound(self) -> bool:
        return self.path.is_file() and file_digest(self.path) == self.digest

    def _fault(self, what: str) -> StoreError:
        return StoreError(
            f"{self.path} {what}. Restore that file from a copy of the store, or drop what uses it with "
            "`edge-secl rollback` or `edge-secl forget`; `edge-secl status` names the task."
        )


def save(tensor: Tensor, folder: Path) -> StoredTensor:
    """Put `tensor` in `folder`, unless it is there."""
    if isinstance(tensor, StoredTensor) and tensor.folder == folder:
        return tensor
    values = np.ascontiguousarray(tensor)
    content = safetensors.numpy.save({"tensor": values})
    stored = StoredTensor(folder, hashlib.sha256(content).hexdigest(), values.shape, values.nbytes)
    if not stored.is_sound():
        files.write_whole(stored.path, [content])
    return stored
