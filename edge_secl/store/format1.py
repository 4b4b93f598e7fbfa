"""A model's structure as JSON, with each tensor replaced by a reference to its file."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge_secl.model.structure import Gaussian, Head, Layer, Link, Tap, Task, Tensor
from edge_secl.store.tensors import StoredTensor, save


def encode(value: Any, folder: Path) -> Any:
    """Describe a layer or a task, saving its tensors in `folder` on the way."""
    if isinstance(value, np.ndarray | StoredTensor):
        stored = save(value, folder)
        return {"sha256": stored.digest, "shape": list(stored.shape), "bytes": stored.nbytes}
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: encode(item, folder) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item, folder) for item in value]
    return value


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Every tensor in a model, or in a part of one."""
    if isinstance(value, np.ndarray | StoredTensor):
        yield value
    elif is_dataclass(value):
        yield from tensors_in([getattr(value, field.name) for field in fields(value) if field.name != "record"])
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)


def decode_layer(entry: dict[str, Any], folder: Path) -> Layer:
    found = _with_tensors(entry, folder)
    found["links"] = tuple(Link(**link) for link in found["links"])
    found["pool"] = found["pool"] and tuple(found["pool"])
    return Layer(**found)


def decode_task(entry: dict[str, Any], folder: Path) -> Task:
    found = _with_tensors(entry | {"record": None}, folder)
    for head in found["heads"]:
        head["taps"] = tuple(Tap(**tap) for tap in head["taps"])
    found["heads"] = tuple(Head(**head) for head in found["heads"])
    found["gaussian"] = found["gaussian"] and Gaussian(**found["gaussian"])
    found.update(classes=tuple(found["classes"]), reads=tuple(found["reads"]), record=entry["record"])
    return Task(**found)


def _with_tensors(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_with_tensors(item, folder) for item in value]
    if not isinstance(value, dict):
        return value
    if "sha256" in value:
        return StoredTensor(folder, value["sha256"], tuple(value["shape"]), value["bytes"])
    return {key: _with_tensors(item, folder) for key, item in value.items()}
