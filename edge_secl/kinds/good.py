"""The one rule for which classes are good parts, and how a pass mark follows its classes."""

import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from edge_secl.core.names import natural_order, normal_name, some
from edge_secl.data.labels.tree import words
from edge_secl.errors import InputError
from edge_secl.model.pass_mark import PassMark
from edge_secl.model.structure import Task

GOOD_NAMES = ("good", "ok", "pass", "normal")  # of a class that needs no --good


def good_classes(labels: Collection[str], given: str | Sequence[str] | None, *, needed: bool = True) -> list[str]:
    """The classes among `labels` that should pass: the `given` ones, or else those with a name like "good".

    All others are bad. It is an error to find none, unless `needed` is False.
    """
    named = list(dict.fromkeys(map(normal_name, [given] if isinstance(given, str) else given or ())))
    good = named or sorted(name for name in labels if name.lower() in GOOD_NAMES)
    if (missing := [name for name in named if name not in labels]) or (needed and not good):
        fault = f"There is no class {some(missing)}." if missing else "No class is called good."
        known = some(sorted(labels, key=natural_order), 20)
        raise InputError(f"{fault} Give --good for each class that should pass, of: {known}.")
    if not named:
        require_clear((name for name in labels if name not in good and set(words(name)) & set(GOOD_NAMES)), good)
    return good


def require_clear(unclear: Iterable[str], good: Sequence[str]) -> None:
    """Refuse to guess whether these classes are good or bad.

    Good parts taken for bad ones would lower the pass mark.
    """
    if names := sorted(unclear, key=natural_order):
        options = " ".join(f"--good {shlex.quote(name)}" for name in good)
        raise InputError(
            f"It is unclear whether the parts in {some(names, 20)} are good or bad. Give --good for each class of "
            "good parts, and all others count as bad." + (f" If only {some(good)} is good: {options}." if good else "")
        )


def carried_over(task: Task, classes: tuple[str, ...]) -> PassMark | None:
    """The task's pass mark once it has only `classes`. A joined class is good if the class that it joined is."""
    if task.pass_mark is None:
        return None
    names = [task.classes[class_id] for class_id in task.pass_mark.good]
    good = tuple(class_id for class_id, name in enumerate(classes) if name in names)
    return replace(task.pass_mark, good=good)


def require_both_sides(task: Task) -> None:
    """Refuse a change that leaves a pass mark with nothing to tell apart."""
    if task.pass_mark and not task.pass_mark.expected and not 0 < len(task.pass_mark.good) < len(task.classes):
        raise InputError(
            f"This would leave the pass mark of {task.name!r} with no {'bad' if task.pass_mark.good else 'good'} class "
            f"among {some(task.classes)}, so nothing was changed. First choose other good classes with `edge-secl tune "
            "--good`, or `rename` a class, or `forget` the task and learn it again."
        )
