"""`merge`: a task from another store, or the lessons that its copy there has had."""

import dataclasses
import os
from typing import Any

from edge_secl.api.checking import Check
from edge_secl.api.editing import StorePath
from edge_secl.core.names import checked_name, some
from edge_secl.device.memory import Meter
from edge_secl.errors import HarmError, InputError
from edge_secl.kinds import ledger
from edge_secl.kinds.kind import kind_named
from edge_secl.learning.extraction import KeptPass
from edge_secl.learning.validation import output_for, require_frozen
from edge_secl.learning.views import may_hold
from edge_secl.model.contents import Contents
from edge_secl.model.structure import TRUNK, Model, Task, weights
from edge_secl.settings import Settings
from edge_secl.store import Store
from edge_secl.store.tensors import StoredTensor
from edge_secl.store.versions import Verb, Version
from edge_secl.trunks import capacity


def merge(
    other: str | os.PathLike[str],
    task: str,
    store: StorePath = None,
    *,
    name: str | None = None,
    replace: bool = False,
    check: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Take in the lessons that only `other`'s copy of a task has had or undone. A task that this store lacks is copied.

    `name` is the task's name here. With `replace`, the other's copy takes the place of ours, whole. `check` is a
    labelled folder on which the change must do no worse. `other` is only read.
    """
    source, target = Store(other).load(task), Store(store)
    require_frozen(source, "merge")
    incoming = source.task(task)
    name = checked_name(name or incoming.name)
    checker = check and Check(check, target, Settings(head="gaussian", device="cpu"), KeptPass())
    with target.writing():
        versions = target.versions()
        before = versions[-1].contents if versions else Contents()
        if versions:
            require_frozen(before, "merge")
        ours = before.task(name) if name in before.order else None
        if ours is None or replace:
            copy = dataclasses.replace(incoming, name=name, output=output_for(name, versions))
            after, merged = _with_copy(before, source, copy), ledger.Merged(copy, 0, [], [])
        else:
            _check_alike(before.model_of(name), ours, source, incoming)
            earlier = [*_versions_of(ours, versions), *_versions_of(incoming, Store(other).versions())]
            merged = ledger.merged(ours, incoming, earlier)
            after = before.with_each(lambda each: merged.task if each is ours else each)
        if checker and ours and merged.task and merged.task is not ours:
            with Meter() as meter:
                if cost := checker.cost(meter, before.model_of(name), after.model_of(name))(ours, merged.task):
                    raise HarmError(f"{cost} Nothing was changed. To merge all the same, leave --check out.")
        if changed := merged.task is not ours:
            after = target.commit(after, Verb.MERGE, name)

    copied, warnings = ours is None or replace, []
    if ours and merged.task and not copied:
        warnings += kind_named(ours.kind).remarks(ours, merged.task)
    if merged.returned:
        warnings.append(
            f"The lesson {some(merged.returned)} was taken back in one copy, but the other had folded it in, so it "
            "counts. To be rid of it, `rollback` every copy to a version from before it."
        )
    blocks = source.needed(incoming.sources) if copied else []
    return {
        "task": name,
        "version": after.version,
        "filters": sum(layer.filters for layer in blocks if layer.block != TRUNK),
        "copied": copied,
        "changed": changed,
        "images": (merged.task.record.taught if merged.task else 0)
        - (ours.record.taught if ours and not copied else 0),
        "lessons": merged.gained,
        "undone": [lesson.id for lesson in merged.undone],
        "returned": merged.returned,
        "warnings": warnings,
    }


def _with_copy(contents: Contents, source: Model, task: Task) -> Contents:
    """With `task` and the blocks that it reads, in the place of any task of its name."""
    alike = (model for model in contents.models if _same_view(model, source) and may_hold(model, task.kind))
    model = next(alike, source.trunk_alone)
    present = {layer.name for layer in model.layers}
    layers = model.layers + tuple(layer for layer in source.needed(task.sources) if layer.name not in present)
    model = dataclasses.replace(model, layers=layers).with_task(task).drop_unused_layers()
    room = tuple(map(max, capacity.capacity(model), capacity.important(model)))
    return contents.with_model(dataclasses.replace(model, capacity=room))


def _check_alike(model: Model, ours: Task, source: Model, theirs: Task) -> None:
    if ours.kind != theirs.kind:
        reason = f"is of the kind {ours.kind}, where the other's is {theirs.kind}"
    elif not _same_view(model, source):
        reason = f"was learned separately: it sees {model.view}, and the other {source.view}"
    elif not ledger.is_copy(ours, theirs):
        reason = "was learned separately from the other, not taught from one copy"
    else:
        return
    raise InputError(
        f"This store already has a task {ours.name!r}, which {reason}. Give --name to keep both, or --replace to take "
        "the other's."
    )


def _versions_of(task: Task, versions: list[Version]) -> list[Task]:
    return [old for version in versions for old in version.contents.tasks if old.output == task.output]


def _same_view(ours: Model, theirs: Model) -> bool:
    """Two CNNs of one name are the same trunk only if they have the same weights."""
    here, there = (
        [tensor.digest for tensor in weights(model.layers_of(TRUNK)) if isinstance(tensor, StoredTensor)]
        for model in (ours, theirs)
    )
    return ours.view.is_like(theirs.view) and here == there
