"""Dataclasses from the JSON that `with_references` makes of them, with each value checked against its field's type."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from edge_secl.model.network import Network
from edge_secl.model.tensors import Tensor
from edge_secl.store.tensors import StoredTensor

_STORED_AS: dict[Any, Any] = {Tensor: StoredTensor, float: (int, float), int: (int, float), Any: object}


def built(hint: Any, value: Any) -> Any:
    """`value`, whose tensors are `StoredTensor`s already, as the type `hint`."""
    return _reader(hint)(value)


@cache
def _reader(hint: Any) -> Callable[[Any], Any]:
    origin, inner = get_origin(hint), get_args(hint)
    if origin is Literal:
        return lambda value: inner[inner.index(value)]
    if origin in (Union, UnionType):
        first = _reader(inner[0])
        return lambda value: None if value is None and NoneType in inner else first(value)
    if origin is Mapping:
        each = _reader(inner[1])
        return lambda value: {key: each(item) for key, item in value.items()}
    if origin is tuple and inner[-1] is ...:
        each = _reader(inner[0])
        return lambda value: tuple(map(each, value))
    if origin is tuple or hasattr(hint, "_fields"):
        readers, make = list(map(_reader, inner or get_type_hints(hint).values())), getattr(hint, "_make", tuple)
        return lambda value: make(read(item) for read, item in zip(readers, value, strict=True))
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        hints = get_type_hints(hint, localns={"Network": Network})  # `Trunk` cannot import it, as that would load onnx
        fields = {name: _reader(field) for name, field in hints.items()}
        optional = {part.name for part in dataclasses.fields(hint) if part.default is None}  # newer than some stores
        return lambda value: hint(
            **{name: read(value.get(name) if name in optional else value[name]) for name, read in fields.items()}
        )

    wanted = _STORED_AS.get(hint, hint)

    def checked(value: Any) -> Any:
        if not isinstance(value, wanted):
            raise TypeError(f"{str(value)[:40]!r} is of the wrong type")
        return value

    return checked
