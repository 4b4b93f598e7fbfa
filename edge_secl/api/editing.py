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
from edge_secl.model.structure import TRUNK, Model, Task, weights
from edge_secl.store import Store
from edge_secl.store.tensors import StoredTensor
from edge_secl.store.versions import Verb
from edge_secl.trunks import capacity

StorePath = str | os.PathLike[str] | None


@contextmanager
def _changing(store: StorePath) -> Iterator[tuple[Store, Model]]:
    target = Store(store)
    target.require()
    with target.writing():
        yield target, target.load()


def rename(old: str, new: str, store: StorePath = None, *, task: str | None = None) -> dict[str, Any]:
    """Rename a task or, within `task`, a class. Output names and class ids stay."""
    old, new = normal_name(old), checked_name(new)
    with _changing(store) as (target, model):
        holders = {t.output: t.name for t in model.tasks if old in t.classes}
        if task is None and holders and all(t.name != old for t in model.tasks):
            if len(holders) > 1:
                raise InputError(f"Several tasks have a class {old!r}. Give --task: {', '.join(holders.values())}.")
            (task,) = holders.values()
        if task is None:
            if model.task(old) and any(t.name == new for t in model.tasks):
                raise InputError(f"There is already a task {new!r}. Choose another name.")
            tasks = [replace(t, name=new) if t.name == old else t for t in model.tasks]
        else:
            owner = model.task(task)
            if old not in owner.classes:
                raise InputError(f"Task {task!r} has no class {old!r}. Its classes are: {', '.join(owner.classes)}.")
            if new in owner.classes:
                raise InputError(f"Task {task!r} already has a class {new!r}. Choose another name.")
            tasks = [_with_class_renamed(t, old, new) if t.output == owner.output else t for t in model.tasks]
        model = target.commit(replace(model, tasks=tuple(tasks)), Verb.RENAME, f"{old} to {new}")
    return {"old": old, "new": new, "task": task, "version": model.version}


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
    with _changing(store) as (target, model):
        require_frozen(model, "A threshold")
        model = target.commit(model.with_task(replace(model.task(task), threshold=value)), Verb.THRESHOLD, task)
    return {"task": task, "threshold": value, "version": model.version}


def rollback(version: int | None = None, store: StorePath = None) -> dict[str, Any]:
    """Restore a version, by default the one before, under a new number. Doing it again goes further back."""
    with _changing(store) as (target, _):
        versions = {entry.model.version: entry for entry in target.versions()}
        wanted = versions[max(versions)].parent if version is None else version
        if wanted is None or wanted not in versions:
            missing = "There is no earlier version" if version is None else f"There is no version {version}"
            raise InputError(f"{missing} to go back to. The store keeps: {', '.join(map(str, versions))}.")
        model = target.commit(versions[wanted].model, Verb.ROLLBACK, f"to {wanted}", like=versions[wanted])
    return {"restored": wanted, "version": model.version, "tasks": [task.name for task in model.tasks]}


def forget(task: str, store: StorePath = None) -> dict[str, Any]:
    """Remove a task's parameters from every version. `remains` lists its filters that other tasks still read."""
    with _changing(store) as (target, model):
        require_frozen(model, "forget")
        versions = target.versions()
        matches = [t for v in reversed(versions) for t in v.model.tasks if t.name == normal_name(task)]
        output = matches[0].output if matches else model.task(task).output  # a task that was rolled back counts too
        doomed = [t for v in versions for t in v.model.tasks if t.output == output]
        blocks = {t.block for t in doomed if t.block}

        def without(old: Model) -> Model:
            return replace(old, tasks=tuple(t for t in old.tasks if t.output != output)).drop_unused_layers()

        history = [replace(version, model=without(version.model)) for version in versions]
        model = target.commit(without(model), Verb.FORGET, task, history=history)
        target.checkpoint_path.unlink(missing_ok=True)
    remains: dict[str, dict[str, Any]] = {}
    for kept in (*(version.model for version in history), model):
        for block in blocks & {layer.block for layer in kept.layers}:
            readers = [t.name for t in kept.tasks if any(x.block == block for x in kept.needed(t.sources))]
            filters = sum(layer.filters for layer in kept.layers_of(block))
            part = "trunk" if block == TRUNK else "block"
            remains[block] = {"part": part, "filters": filters, "read_by": readers, "version": kept.version}
    return {"forgotten": task, "version": model.version, "remains": list(remains.values())}


def merge(
    other: str | os.PathLike[str], task: str, store: StorePath = None, *, name: str | None = None
) -> dict[str, Any]:
    """Copy a task, with the blocks that it reads, from a store with the same trunk and size."""
    source, target = Store(other).load(), Store(store)
    require_frozen(source, "merge")
    incoming = source.task(task)
    name = checked_name(name or incoming.name)
    with target.writing():
        versions = target.versions()
        model = (
            versions[-1].model if versions else replace(source, layers=source.layers_of(TRUNK), tasks=(), capacity=())
        )
        _check_alike(model, source)
        if any(t.name == name for t in model.tasks):
            raise InputError(f"This store already has a task {name!r}. Give --name, or `forget` that one first.")
        present = {layer.name for layer in model.layers}
        layers = tuple(layer for layer in source.needed(incoming.sources) if layer.name not in present)
        model = replace(model, layers=model.layers + layers)
        model = replace(model, capacity=tuple(map(max, capacity.capacity(model), capacity.important(model))))
        model = model.with_task(replace(incoming, name=name, output=output_for(name, versions)))
        model = target.commit(model, Verb.MERGE, name)
    return {"task": name, "version": model.version, "filters": sum(layer.filters for layer in layers)}


def _check_alike(model: Model, source: Model) -> None:
    require_frozen(model, "merge")
    remedy = "Learn the task in a copy of this store, and merge from that."
    here, there = ({**vars(each.view), "trunk": each.trunk.name} for each in (model, source))
    for option in here:
        if (ours := here[option]) != (theirs := there[option]):
            raise InputError(
                f"The other store has --{option.replace('_', '-')} {theirs}, and this one {ours}. {remedy}"
            )
    trunks = [weights(each.layers_of(TRUNK)) for each in (model, source)]
    ours, theirs = ([tensor.digest for tensor in trunk if isinstance(tensor, StoredTensor)] for trunk in trunks)
    if ours != theirs:
        raise InputError(f"Both stores have a {model.trunk.name} trunk, but with different weights. {remedy}")
