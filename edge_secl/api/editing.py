"""Changes to a store that train nothing: rename, threshold, rollback, forget and merge. Each makes a new version."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from edge_secl.core.names import checked_name, normal_name
from edge_secl.errors import InputError
from edge_secl.learning.validation import output_for, require_frozen
from edge_secl.model.contents import Contents
from edge_secl.model.structure import TRUNK, Model, Task, weights
from edge_secl.store import Store
from edge_secl.store.tensors import StoredTensor
from edge_secl.store.versions import Verb
from edge_secl.trunks import capacity

StorePath = str | os.PathLike[str] | None


@contextmanager
def _changing(store: StorePath) -> Iterator[tuple[Store, Contents]]:
    target = Store(store)
    target.require()
    with target.writing():
        yield target, target.contents()


def rename(old: str, new: str, store: StorePath = None, *, task: str | None = None) -> dict[str, Any]:
    """Rename a task or, within `task`, a class. Output names and class ids stay."""
    old, new = normal_name(old), checked_name(new)
    with _changing(store) as (target, contents):
        holders = {t.output: t.name for t in contents.tasks if old in t.classes}
        if task is None and holders and old not in contents.order:
            if len(holders) > 1:
                raise InputError(f"Several tasks have a class {old!r}. Give --task: {', '.join(holders.values())}.")
            (task,) = holders.values()
        if task is None:
            if contents.task(old) and new in contents.order:
                raise InputError(f"There is already a task {new!r}. Choose another name.")
            contents = contents.renamed(old, new)
        else:
            owner = contents.task(task)
            if old not in owner.classes:
                raise InputError(f"Task {task!r} has no class {old!r}. Its classes are: {', '.join(owner.classes)}.")
            if new in owner.classes:
                raise InputError(f"Task {task!r} already has a class {new!r}. Choose another name.")
            for sharing in [t for t in contents.tasks if t.output == owner.output]:
                contents = contents.with_task(_with_class_renamed(sharing, old, new))
        contents = target.commit(contents, Verb.RENAME, f"{old} to {new}")
    return {"old": old, "new": new, "task": task, "version": contents.version}


def _with_class_renamed(task: Task, old: str, new: str) -> Task:
    def keyed(table: dict[str, Any]) -> dict[str, Any]:
        return {new if name == old else name: value for name, value in table.items()}

    scores = task.record.validation
    confusion = keyed({name: keyed(row) for name, row in scores["confusion"].items()})
    record = replace(
        task.record, validation={**scores, "per_class": keyed(scores["per_class"]), "confusion": confusion}
    )
    return replace(task, classes=tuple(new if name == old else name for name in task.classes), record=record)


def set_threshold(task: str, value: float, store: StorePath = None) -> dict[str, Any]:
    """Call an image unknown when its novelty is above `value`. Validation put that point at 1."""
    if not 0 < value < math.inf:
        raise InputError(f"A threshold cannot be {value}. Give a positive number: 1 is the default, 1.5 is lenient.")
    with _changing(store) as (target, contents):
        require_frozen(contents, "A threshold")
        changed = contents.with_task(replace(contents.task(task), threshold=value))
        return {"task": task, "threshold": value, "version": target.commit(changed, Verb.THRESHOLD, task).version}


def rollback(version: int | None = None, store: StorePath = None) -> dict[str, Any]:
    """Restore a version, by default the one before, under a new number. Doing it again goes further back."""
    with _changing(store) as (target, _):
        versions = {entry.contents.version: entry for entry in target.versions()}
        wanted = versions[max(versions)].parent if version is None else version
        if wanted is None or wanted not in versions:
            missing = "There is no earlier version" if version is None else f"There is no version {version}"
            raise InputError(f"{missing} to go back to. The store keeps: {', '.join(map(str, versions))}.")
        contents = target.commit(versions[wanted].contents, Verb.ROLLBACK, f"to {wanted}", like=versions[wanted])
    return {"restored": wanted, "version": contents.version, "tasks": list(contents.order)}


def forget(task: str, store: StorePath = None) -> dict[str, Any]:
    """Remove a task's parameters from every version. `remains` lists its filters that other tasks still read."""
    with _changing(store) as (target, contents):
        require_frozen(contents, "forget")
        versions = target.versions()
        matches = [t for v in reversed(versions) for t in v.contents.tasks if t.name == normal_name(task)]
        output = matches[0].output if matches else contents.task(task).output  # a task that was rolled back counts too
        models = [model for version in versions for model in version.contents.models]
        blocks = {(model.file, t.block) for model in models for t in model.tasks if t.output == output and t.block}
        history = [replace(version, contents=version.contents.without(output)) for version in versions]
        contents = target.commit(contents.without(output), Verb.FORGET, task, history=history)
        target.checkpoint_path.unlink(missing_ok=True)
    remains: dict[tuple[str, str], dict[str, Any]] = {}
    for kept in (*(version.contents for version in history), contents):
        for model in kept.models:
            for file, block in blocks & {(model.file, layer.block) for layer in model.layers}:
                remains[file, block] = {
                    "part": "trunk" if block == TRUNK else "block",
                    "filters": sum(layer.filters for layer in model.layers_of(block)),
                    "read_by": [t.name for t in model.tasks if any(x.block == block for x in model.needed(t.sources))],
                    "version": kept.version,
                }
    return {"forgotten": task, "version": contents.version, "remains": list(remains.values())}


def merge(
    other: str | os.PathLike[str], task: str, store: StorePath = None, *, name: str | None = None
) -> dict[str, Any]:
    """Copy a task from another store, with the blocks that it reads, and with its view if this store lacks that."""
    source, target = Store(other).load(task), Store(store)
    require_frozen(source, "merge")
    incoming = source.task(task)
    name = checked_name(name or incoming.name)
    with target.writing():
        versions = target.versions()
        contents = versions[-1].contents if versions else Contents()
        if versions:
            require_frozen(contents, "merge")
        if name in contents.order:
            raise InputError(f"This store already has a task {name!r}. Give --name, or `forget` that one first.")
        model = next((model for model in contents.models if _same_view(model, source)), source.trunk_alone)
        present = {layer.name for layer in model.layers}
        layers = tuple(layer for layer in source.needed(incoming.sources) if layer.name not in present)
        model = replace(model, layers=model.layers + layers)
        model = replace(model, capacity=tuple(map(max, capacity.capacity(model), capacity.important(model))))
        model = model.with_task(replace(incoming, name=name, output=output_for(name, versions)))
        contents = target.commit(contents.with_model(model), Verb.MERGE, name)
    return {"task": name, "version": contents.version, "filters": sum(layer.filters for layer in layers)}


def _same_view(ours: Model, theirs: Model) -> bool:
    """Two CNNs of one name are the same trunk only if they have the same weights."""
    here, there = (
        [tensor.digest for tensor in weights(model.layers_of(TRUNK)) if isinstance(tensor, StoredTensor)]
        for model in (ours, theirs)
    )
    return ours.view.is_like(theirs.view) and here == there
