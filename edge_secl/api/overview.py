"""`status`: what a store holds."""

import os
from typing import Any

from edge_secl.errors import StoreError
from edge_secl.model.structure import TRUNK, Model, Task, weights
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
    model = versions[-1].model
    stages = zip(capacity.capacity(model), capacity.important(model), capacity.free(model), strict=True)
    return {
        "store": str(target.path),
        "version": model.version,
        "trunk": model.trunk.name,
        "size": model.view.size,
        "method": model.method,
        "parameters": sum(tensor.nbytes for tensor in weights(model.layers)) // 4,
        "tasks": [_task(model, task) for task in model.tasks],
        "layers": [
            {"level": stage, "capacity": room, "important": used, "free": left, "importance": _omega(model, stage)}
            for stage, (room, used, left) in enumerate(stages)
        ],
        "store_bytes": target.size(),
        "onnx_bytes": target.onnx_path.stat().st_size if target.onnx_path.exists() else None,
        "versions": [{"version": v.model.version, "time": v.time, "action": v.action} for v in versions],
        "damaged": _damaged(model),
    }


def _task(model: Model, task: Task) -> dict[str, Any]:
    own = model.layers_of(task.block) if task.block != TRUNK else ()
    record = {key: list(value) if isinstance(value, tuple) else value for key, value in vars(task.record).items()}
    if task.record.parameters is None:
        del record["parameters"], record["frozen_parameters"]
    return {
        "name": task.name,
        "classes": list(task.classes),
        "output": task.output,
        "threshold": task.threshold if task.gaussian else None,
        "bytes": sum(tensor.nbytes for tensor in tensors_in([task, own])),
        **record,
    }


def _omega(model: Model, stage: int) -> float | None:
    """The mean of Eq. 2 over a stage's filters."""
    layers = [layer for layer in model.layers if layer.stage == stage]
    try:
        total = sum(float(model.importance(layer.name, Settings.gamma).sum()) for layer in layers)
    except StoreError:  # named under "damaged"
        return None
    return total / sum(layer.filters for layer in layers) if layers else None


def _damaged(model: Model) -> list[dict[str, str]]:
    owners = {task.block: task.name for task in model.tasks if task.block != TRUNK}
    parts = [(owners.get(layer.block, "shared filters"), layer) for layer in model.layers]
    return [
        {"path": str(tensor.path), "part": owner}
        for owner, part in (*parts, *((task.name, task) for task in model.tasks))
        for tensor in tensors_in(part)
        if isinstance(tensor, StoredTensor) and not tensor.is_sound()
    ]
