"""`status`: what a store holds."""

import os
from dataclasses import asdict
from typing import Any

from edge_secl.errors import StoreError
from edge_secl.kinds.graph import describe
from edge_secl.kinds.identity import is_due, model_hash
from edge_secl.kinds.kind import kind_named
from edge_secl.model.structure import TRUNK, Model, Task, Tensor, weights
from edge_secl.settings import Settings
from edge_secl.store import Store
from edge_secl.store.tensors import StoredTensor, tensors_in
from edge_secl.trunks import capacity


def status(store: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """Returns `status --json`. Every tensor of the current version is checked against its hash."""
    target = Store(store)
    target.require()
    target.repair()
    versions = target.versions()
    contents = versions[-1].contents
    views = [_view(target, model) for model in contents.models]
    parts = [(model.view, weights(model.layers)) for model in contents.models]
    return {
        "store": str(target.path),
        "version": contents.version,
        "method": contents.method,
        "views": views,
        "layers": views[0]["layers"],
        "parameters": sum(tensor.nbytes for tensor in _distinct(parts)) // 4,
        "tasks": [_task(contents.model_of(task.name), task) for task in contents.tasks],
        "store_bytes": target.size(),
        "versions": [
            {"version": v.contents.version, "time": v.time, "action": v.action, "name": v.name} for v in versions
        ],
        "damaged": [damage for model in contents.models for damage in _damaged(model)],
    }


def _distinct(parts: list[Any]) -> list[Tensor]:
    """The tensors of all parts, counting once those that several parts share, as views of one trunk do."""
    found: list[Tensor] = []
    for part in parts:
        earlier = set(found)
        found += [tensor for tensor in tensors_in(part) if tensor not in earlier]
    return found


def _view(store: Store, model: Model) -> dict[str, Any]:
    about, path = describe(model), store.path / model.file
    stages = zip(capacity.capacity(model), capacity.important(model), capacity.free(model), strict=True)
    return {
        "file": model.file,
        "description": str(model.view),
        **{key: about[key] for key in ("trunk", "width", "height", "pixel_min", "pixel_max")},
        "precision": model.trunk.precision,
        "tasks": [task.name for task in model.tasks],
        "layers": [
            {"level": stage, "capacity": room, "important": used, "free": left, "importance": _omega(model, stage)}
            for stage, (room, used, left) in enumerate(stages)
        ],
        "onnx_bytes": path.stat().st_size if path.exists() else None,
    }


def _task(model: Model, task: Task) -> dict[str, Any]:
    own = model.layers_of(task.block) if task.block != TRUNK else ()
    record = {key: list(value) if isinstance(value, tuple) else value for key, value in vars(task.record).items()}
    del record["usual"]
    if task.record.parameters is None:
        del record["parameters"], record["frozen_parameters"], record["statistics"], record["damage"]
    return {
        "name": task.name,
        "kind": task.kind,
        "file": model.file,
        "trunk": model.trunk.name,
        "region": task.region and asdict(task.region),
        "vary": list(task.variation.ways) if task.variation else [],
        "classes": list(task.classes),
        "output": task.output,
        "threshold": task.threshold if task.gaussian else None,
        "model": model_hash(model, task),
        "pass_mark": _pass_mark(model, task),
        "expected": task.pass_mark and task.pass_mark.ranges,
        "bytes": sum(tensor.nbytes for tensor in set(tensors_in([task, own]))),
        "open_lessons": len(task.ledger.open) if task.ledger else 0,
        "accuracy": None,
        "expected_rejected": None,
        **record,
        **kind_named(task.kind).status(task),
    }


def _pass_mark(model: Model, task: Task) -> dict[str, Any] | None:
    """What `tune` last measured; None for a task that was never tuned."""
    if not (task.pass_mark and task.pass_mark.tuning):
        return None
    good = [task.classes[class_id] for class_id in task.pass_mark.good]
    return {"good": good, **asdict(task.pass_mark.tuning), "due": is_due(model, task)}


def _omega(model: Model, stage: int) -> float | None:
    """The mean importance of a stage's filters, by Eq. 2 of the SECL paper."""
    layers = [layer for layer in model.layers if layer.stage == stage]
    try:
        total = sum(float(model.importance(layer.name, Settings.gamma).sum()) for layer in layers)
    except StoreError:  # a damaged tensor, which `status` reports under "damaged"
        return None
    return total / sum(layer.filters for layer in layers) if layers else None


def _damaged(model: Model) -> list[dict[str, str]]:
    owners = {task.block: task.name for task in model.tasks if task.block != TRUNK}
    parts = [(owners.get(layer.block, "shared filters"), layer) for layer in model.layers]
    return [
        {"path": str(tensor.path), "part": owner}
        for owner, part in (("shared filters", model.view), *parts, *((task.name, task) for task in model.tasks))
        for tensor in tensors_in(part)
        if isinstance(tensor, StoredTensor) and not tensor.is_sound()
    ]
