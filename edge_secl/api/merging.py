"""`merge`: a task from another store, or the lessons that its copy there has had."""

import os
from dataclasses import replace
from typing import Any

from edge_secl.api.editing import StorePath
from edge_secl.core.names import checked_name
from edge_secl.errors import InputError
from edge_secl.kinds.kind import kind_named
from edge_secl.learning.validation import output_for, require_frozen
from edge_secl.model.contents import Contents
from edge_secl.model.structure import TRUNK, Model, Task, weights
from edge_secl.store import Store
from edge_secl.store.tensors import StoredTensor
from edge_secl.store.versions import Verb, Version
from edge_secl.trunks import capacity


def merge(
    other: str | os.PathLike[str], task: str, store: StorePath = None, *, name: str | None = None
) -> dict[str, Any]:
    """Take in the lessons that only `other`'s copy of a task has had. A task that this store lacks is copied.

    `name` is the task's name here. `other` is only read.
    """
    source, target = Store(other).load(task), Store(store)
    require_frozen(source, "merge")
    incoming = source.task(task)
    name = checked_name(name or incoming.name)
    with target.writing():
        versions = target.versions()
        contents = versions[-1].contents if versions else Contents()
        if versions:
            require_frozen(contents, "merge")
        if copied := name not in contents.order:
            before = next((model for model in contents.models if _same_view(model, source)), source.trunk_alone)
            model = _with_copy(before, source, replace(incoming, name=name, output=output_for(name, versions)))
        else:
            before, ours = contents.model_of(name), contents.task(name)
            _check_alike(before, ours, source, incoming)
            earlier = [*_versions_of(ours, versions), *_versions_of(incoming, Store(other).versions())]
            merged = kind_named(ours.kind).merge(ours, incoming, earlier)
            model = before if merged is ours else before.with_task(merged)
        if model is not before:
            contents = target.commit(contents.with_model(model), Verb.MERGE, name)
    return {
        "task": name,
        "version": contents.version,
        "filters": sum(layer.filters for layer in model.layers[len(before.layers) :]),
        "copied": copied,
        "changed": model is not before,
        "images": model.task(name).record.taught - (0 if copied else before.task(name).record.taught),
    }


def _with_copy(model: Model, source: Model, task: Task) -> Model:
    """With `task` and the blocks that it reads."""
    present = {layer.name for layer in model.layers}
    model = replace(model, layers=model.layers + tuple(x for x in source.needed(task.sources) if x.name not in present))
    return replace(model, capacity=tuple(map(max, capacity.capacity(model), capacity.important(model)))).with_task(task)


def _check_alike(model: Model, ours: Task, source: Model, theirs: Task) -> None:
    if ours.kind != theirs.kind:
        reason = f"is of the kind {ours.kind}, where the other's is {theirs.kind}"
    elif not _same_view(model, source):
        reason = f"was learned separately: it sees {model.view}, and the other {source.view}"
    else:
        return
    raise InputError(f"This store already has a task {ours.name!r}, which {reason}. Give --name, or `forget` it first.")


def _versions_of(task: Task, versions: list[Version]) -> list[Task]:
    return [old for version in versions for old in version.contents.tasks if old.output == task.output]


def _same_view(ours: Model, theirs: Model) -> bool:
    """Two CNNs of one name are the same trunk only if they have the same weights."""
    here, there = (
        [tensor.digest for tensor in weights(model.layers_of(TRUNK)) if isinstance(tensor, StoredTensor)]
        for model in (ours, theirs)
    )
    return ours.view.is_like(theirs.view) and here == there
