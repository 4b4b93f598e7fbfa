"""Changes to a store that train nothing: rename, threshold, rollback and forget. Each makes a new version."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from edge_secl.core.names import checked_name, normal_name
from edge_secl.errors import InputError, OutdatedError
from edge_secl.kinds import ledger
from edge_secl.kinds.good import require_both_sides
from edge_secl.kinds.kind import fixed_classes, kind_named
from edge_secl.learning.validation import require_frozen
from edge_secl.model.contents import Contents
from edge_secl.model.structure import TRUNK, Task
from edge_secl.store import Store, retention
from edge_secl.store.versions import Verb

StorePath = str | os.PathLike[str] | None


@contextmanager
def changing(store: StorePath) -> Iterator[tuple[Store, Contents]]:
    target = Store(store)
    target.require()
    with target.writing():
        yield target, target.contents()


def rename(
    old: str, new: str, store: StorePath = None, *, task: str | None = None, join: bool = False
) -> dict[str, Any]:
    """Rename a task or, within `task`, a class. Output names and class ids stay.

    With `join`, the class `old` becomes part of the class `new`, and the ids after its own move down by one.
    """
    old, new = normal_name(old), checked_name(new)
    with changing(store) as (target, contents):
        holders = {t.output: t.name for t in contents.tasks if old in t.classes}
        if task is None and holders and (join or old not in contents.order):
            if len(holders) > 1:
                raise InputError(f"Several tasks have a class {old!r}. Give --task: {', '.join(holders.values())}.")
            (task,) = holders.values()
        if task is None and join:
            raise InputError(f"--join makes two classes one, and no task has a class {old!r}.")
        if task is None:
            if contents.task(old) and new in contents.order:
                raise InputError(f"There is already a task {new!r}. Choose another name.")
            contents = contents.renamed(old, new)
        elif join:
            require_frozen(contents, "--join")
            if old == new:
                raise InputError(f"--join takes two classes, and both of these are {old!r}.")
            kind = kind_named(_owner(contents, task, new).kind)
            contents = contents.with_task(
                ledger.relabelled(kind.joined(_owner(contents, task, old), old, new), old, new)
            )
            require_both_sides(contents.task(task))
        else:
            owner = _owner(contents, task, old)
            if new in owner.classes:
                ways = "Choose another name, or make the two one class with --join."
                raise InputError(f"Task {task!r} already has a class {new!r}. {ways}")
            for sharing in [t for t in contents.tasks if t.output == owner.output]:
                renamed = kind_named(sharing.kind).renamed(sharing, old, new)
                contents = contents.with_task(ledger.relabelled(renamed, old, new))
        contents = target.commit(contents, Verb.RENAME, f"{old} {'into' if join else 'to'} {new}")
    return {"old": old, "new": new, "task": task, "joined": join, "version": contents.version}


def _owner(contents: Contents, task: str, name: str) -> Task:
    """The task, after checking that it has the class `name` and that its classes may be changed."""
    owner = contents.task(task)
    if kind_named(owner.kind).classes == owner.classes:
        raise fixed_classes(owner)
    if name not in owner.classes:
        raise InputError(f"Task {task!r} has no class {name!r}. Its classes are: {', '.join(owner.classes)}.")
    return owner


def set_threshold(task: str, value: float, store: StorePath = None) -> dict[str, Any]:
    """Call an image unknown when its novelty is above `value`. Validation put that point at 1."""
    if not 0 < value < math.inf:
        raise InputError(f"A threshold cannot be {value}. Give a positive number: 1 is the default, 1.5 is lenient.")
    with changing(store) as (target, contents):
        require_frozen(contents, "A threshold")
        changed = contents.with_task(replace(contents.task(task), threshold=value))
        return {"task": task, "threshold": value, "version": target.commit(changed, Verb.THRESHOLD, task).version}


def rollback(
    version: int | str | None = None, store: StorePath = None, *, undoing: int | None = None
) -> dict[str, Any]:
    """Restore a version, by number or by name, under a new number. The lessons since then count as undone.

    By default it is the one before, and doing it again goes further back. With `undoing`, it is refused unless that
    version is still the newest, so that no one else's change is lost.
    """
    with changing(store) as (target, current):
        versions = {entry.contents.version: entry for entry in target.versions()}
        if undoing not in (None, newest := max(versions)):
            raise OutdatedError(
                f"The newest change is not version {undoing}, but version {newest} ({versions[newest].action}), so "
                "nothing was undone. `edge-secl status` lists the versions."
            )
        named = {entry.name: number for number, entry in versions.items() if entry.name}
        wanted = versions[newest].parent if version is None else version
        if isinstance(wanted, str):
            wanted = int(wanted) if wanted.isdecimal() else named.get(normal_name(wanted))
        if wanted is None or wanted not in versions:
            missing = "There is no earlier version" if version is None else f"There is no version {version}"
            raise InputError(f"{missing} to go back to. The store keeps: {', '.join(map(str, [*versions, *named]))}.")
        now = {task.output: task for task in current.tasks}
        contents = versions[wanted].contents.with_each(lambda task: ledger.restored(task, now.get(task.output)))
        contents = target.commit(contents, Verb.ROLLBACK, f"to {wanted}", like=versions[wanted])
    return {"restored": wanted, "version": contents.version, "tasks": list(contents.order)}


def forget(task: str, store: StorePath = None, *, label: str | None = None) -> dict[str, Any]:
    """Remove a task's parameters from every version.

    `remains`, in the result, lists the filters that it trained and that must stay because other tasks read them. With
    `label`, only that class is removed, and the ids of later classes move down by one.
    """
    if label is not None:
        return _forget_class(task, normal_name(label), store)
    with changing(store) as (target, contents):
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
    return {"forgotten": task, "class": None, "version": contents.version, "remains": list(remains.values())}


def _forget_class(name: str, label: str, store: StorePath) -> dict[str, Any]:
    with changing(store) as (target, contents):
        require_frozen(contents, "forget")
        versions, output = target.versions(), contents.task(name).output
        holders = [v.contents for v in versions for t in v.contents.tasks if t.output == output and label in t.classes]
        last = holders[-1] if holders else contents  # a class that was rolled back counts too
        task = _owner(last, next(t.name for t in last.tasks if t.output == output), label)
        if contents.task(name).classes == (label,):
            raise InputError(f"{label!r} is the only class of {name!r}. Leave --class out to forget the task.")
        without_class = kind_named(task.kind).forgetting(task, label, contents.task(name))

        history = retention.rewritten(
            versions, lambda x: without_class(x) if (x.output, x.kind) == (output, task.kind) else x
        )
        contents = history[-1].contents.with_each(lambda x: ledger.applied(x) if x.output == output else x)
        require_both_sides(contents.task(name))
        contents = target.commit(contents, Verb.FORGET, f"a class of {name}", history=history)
    return {"forgotten": name, "class": label, "version": contents.version, "remains": []}
