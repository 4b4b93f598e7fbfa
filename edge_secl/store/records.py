"""Dataclasses from the JSON that `with_references` makes of them, with each value checked against its field's type."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from edge_secl.model.network import Network
from edge_secl.model.tensors import Tensor
from edge_secl.store.tensors import StoredTensor

_STORED_AS: dict[Any, Any] = {Tensor: StoredTensor, float: (int, float), int: (int, float)}


def built(hint: Any, value: Any) -> Any:
    """`value`, whose tensors are `StoredTensor`s already, as the type `hint`."""
    origin, inner = get_origin(hint), get_args(hint)
    if hint is Any or (origin is Literal and value in inner):
        return value
    if origin in (Union, UnionType):
        return None if value is None and NoneType in inner else built(inner[0], value)
    if origin is Mapping:
        return {key: built(inner[1], item) for key, item in value.items()}
    if origin is tuple:
        hints = inner[:1] * len(value) if inner[-1] is ... else inner
        return tuple(built(each, item) for each, item in zip(hints, value, strict=True))
    if is_dataclass(hint) and isinstance(hint, type):
        return hint(**{field.name: built(_hints(hint)[field.name], value[field.name]) for field in fields(hint)})
    if hasattr(hint, "_fields"):
        return hint(*(built(each, item) for each, item in zip(_hints(hint).values(), value, strict=True)))
    if origin is Literal or not isinstance(value, _STORED_AS.get(hint, hint)):
        raise TypeError(f"{str(value)[:40]!r} is of the wrong type")
    return value


@cache
def _hints(record: type) -> dict[str, Any]:
    return get_type_hints(record, localns={"Network": Network})  # `Trunk` cannot import it, as that would load onnx
