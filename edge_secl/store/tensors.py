"""Tensors as safetensors files named by their hash, so that each is stored once and damage is seen."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from edge_secl.core import files
from edge_secl.errors import StoreError
from edge_secl.model.tensors import Tensor, file_content
from edge_secl.store.held import HeldFile

_PLAIN = ("record", "reply", "names", "was", "_own")  # fields that may be long, and hold no tensor


@dataclass(frozen=True)
class StoredTensor:
    """A tensor on disk. It is read and checked each time it is used, so a model of many tasks takes no memory."""

    folder: Path
    digest: str
    shape: tuple[int, ...]
    nbytes: int
    held: list[HeldFile | None] = field(default_factory=lambda: [None], compare=False, repr=False)  # set by `hold`

    @property
    def path(self) -> Path:
        return self.folder / f"{self.digest}.safetensors"

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        try:
            content = self._content()
        except OSError as error:
            raise self._fault(f"cannot be read ({error.strerror})") from error
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise self._fault("is damaged: its content does not match the hash in its name")
        return np.asarray(safetensors.numpy.load(content)["tensor"], dtype)

    def is_sound(self) -> bool:
        try:
            return hashlib.sha256(self._content()).hexdigest() == self.digest
        except OSError:
            return False

    def _content(self) -> bytes:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            if held := self.held[0]:
                return held.read()
            raise

    def _fault(self, what: str) -> StoreError:
        return StoreError(
            f"{self.path} {what}. Restore that file from a copy of the store, or drop what uses it with "
            "`edge-secl rollback` or `edge-secl forget`; `edge-secl status` names the task."
        )


def hold(value: Any) -> bool:
    """Keep the tensors in `value` readable for as long as they are in use. False if one has gone already."""
    held: dict[str, HeldFile] = {}
    stored = [tensor for tensor in tensors_in(value) if isinstance(tensor, StoredTensor)]
    for tensor in stored:
        with suppress(OSError):
            tensor.held[0] = held[tensor.digest] = held.get(tensor.digest) or HeldFile(tensor.path)
    return all(tensor.held[0] for tensor in stored)


def save(tensor: Tensor, folder: Path) -> StoredTensor:
    """Put `tensor` in `folder`, unless it is there."""
    if isinstance(tensor, StoredTensor) and tensor.folder == folder:
        return tensor
    values = np.ascontiguousarray(tensor)
    content = file_content(values)
    stored = StoredTensor(folder, hashlib.sha256(content).hexdigest(), values.shape, values.nbytes)
    if not stored.is_sound():
        files.write_whole(stored.path, [content])
    return stored


def with_references(value: Any, folder: Path) -> Any:
    """`value` as JSON: each tensor in it is saved in `folder`, and replaced by a reference to its file."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray | StoredTensor):
        stored = save(value, folder)
        return {"sha256": stored.digest, "shape": list(stored.shape), "bytes": stored.nbytes}
    if is_dataclass(value):
        return {part.name: with_references(getattr(value, part.name), folder) for part in fields(value)}
    if isinstance(value, Mapping):
        return {key: with_references(item, folder) for key, item in value.items()}
    return [with_references(item, folder) for item in value] if isinstance(value, tuple | list) else value


def with_tensors(value: Any, folder: Path) -> Any:
    """The reverse of `with_references`."""
    if not isinstance(value, dict):
        return [with_tensors(item, folder) for item in value] if isinstance(value, list) else value
    if isinstance(value.get("sha256"), str):  # a class may be named "sha256" too, but then its value is not text
        if not value["sha256"].isalnum():
            raise ValueError("a tensor has no proper name")
        return StoredTensor(folder, value["sha256"], tuple(value["shape"]), value["bytes"])
    return {key: with_tensors(item, folder) for key, item in value.items()}


def tensors_in(value: Any, seen: set[int] | None = None) -> Iterator[Tensor]:
    """Every tensor in a model, or in a part of one. A part that several others share is gone through once."""
    seen = set() if seen is None else seen
    if isinstance(value, np.ndarray | StoredTensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            if not isinstance(item, str | int | float | None):
                yield from tensors_in(item, seen)
    elif is_dataclass(value) and id(value) not in seen:
        seen.add(id(value))
        yield from tensors_in([item for name, item in vars(value).items() if name not in _PLAIN], seen)


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, separators=(",", ":")).encode()).hexdigest()
