"""`store.json`: the versions of a model. A layer or task that several versions share is described once."""

import hashlib
import json
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any

from edge_secl.errors import StoreError
from edge_secl.model.structure import Model
from edge_secl.store.format1 import decode_layer, decode_task, encode

FORMAT = 1


@dataclass(frozen=True)
class Version:
    model: Model
    action: str  # what made it, in words
    time: str  # ISO 8601, UTC
    parent: int | None  # where `rollback` goes from here


@dataclass(frozen=True)
class Manifest:
    versions: list[Version] = field(default_factory=list)  # oldest first
    exported: str = ""  # SHA-256 of the model.onnx that belongs to the last version


def dumps(manifest: Manifest, tensors: Path) -> bytes:
    """Also saves, in `tensors`, every tensor that is not there yet."""
    parts: dict[str, Any] = {}

    @cache
    def key(part: object) -> str:
        entry = encode(part, tensors)
        name = _digest(entry)[:16]
        parts[name] = entry
        return name

    versions = []
    for version in manifest.versions:
        model = {f.name: getattr(version.model, f.name) for f in fields(Model)}
        model |= {"layers": [key(x) for x in version.model.layers], "tasks": [key(x) for x in version.model.tasks]}
        versions.append({"action": version.action, "time": version.time, "parent": version.parent, "model": model})
    body = {"format": FORMAT, "exported": manifest.exported, "versions": versions, "parts": parts}
    return json.dumps(body | {"sha256": _digest(body)}, separators=(",", ":")).encode()


def loads(path: Path, tensors: Path) -> Manifest:
    try:
        body = json.loads(path.read_bytes())
        if body["format"] > FORMAT:
            raise StoreError(
                f"{path.parent} has store format {body['format']}, and this edge-secl reads up to {FORMAT}. "
                "Upgrade edge-secl to use it."
            )
        if body.pop("sha256") != _digest(body):
            raise ValueError("its content does not match its hash")
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"{path} is damaged ({error}). Restore it from a copy of the store. "
            f"Until then, `edge-secl predict --model {path.with_name('model.onnx')}` still answers."
        ) from error
    layer = cache(lambda key: decode_layer(body["parts"][key], tensors))
    task = cache(lambda key: decode_task(body["parts"][key], tensors))
    versions = []
    for entry in body["versions"]:
        model: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in entry["model"].items()}
        model |= {"layers": tuple(map(layer, model["layers"])), "tasks": tuple(map(task, model["tasks"]))}
        versions.append(Version(Model(**model), entry["action"], entry["time"], entry["parent"]))
    return Manifest(versions, body["exported"])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, separators=(",", ":")).encode()).hexdigest()
