"""`lessons`, `undo` and `approve`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from edge_secl.api.editing import StorePath, changing
from edge_secl.core.names import checked_name, some
from edge_secl.core.text import number_of
from edge_secl.errors import InputError, OutdatedError
from edge_secl.kinds import ledger
from edge_secl.model.ledger import Lesson
from edge_secl.model.structure import Task
from edge_secl.store import Store, retention
from edge_secl.store.versions import Verb


def lessons(store: StorePath = None, *, task: str | None = None) -> list[dict[str, Any]]:
    """The lessons that the tasks' answers rest on, oldest first. Returns the lines of `lessons --json`."""
    source = Store(store)
    source.repair()
    contents = source.contents()
    tasks = contents.tasks if task is None else [contents.task(task)]
    found = sorted(((lesson, each) for each in tasks for lesson in ledger.counted(each)), key=lambda x: x[0].serial)
    return [_described(lesson, each) for lesson, each in found]


def _described(lesson: Lesson, task: Task) -> dict[str, Any]:
    return {
        "id": lesson.id,
        "time": lesson.time,
        "by": lesson.by,
        "task": task.name,
        "label": lesson.label,
        "images": lesson.images,
        "names": list(lesson.names),
        "was": list(lesson.was),
        "doubtful": lesson.doubt is not None,
        "doubt": lesson.doubt,
        "open": lesson.added is not None,
    }


def undo(ids: str | Sequence[str], store: StorePath = None) -> dict[str, Any]:
    """Take open lessons back, and erase them from every version. If any cannot be, none is."""
    wanted = list(dict.fromkeys([ids] if isinstance(ids, str) else ids))
    with changing(store) as (target, contents):
        found = [(x, task) for task in contents.tasks if task.ledger for x in task.ledger.open if x.id in wanted]
        if missing := [name for name in wanted if all(lesson.id != name for lesson, _ in found)]:
            if folded := [x.id for task in contents.tasks for x in ledger.counted(task) if x.id in missing]:
                raise OutdatedError(
                    f"The lesson {some(folded)} is folded in, and can no longer be taken back alone. Go back to a "
                    "version from before it with `edge-secl rollback`, or teach its pictures their right label."
                )
            raise InputError(f"There is no open lesson {some(missing)}. `edge-secl lessons` lists them.")
        if not found:
            raise InputError("Name a lesson to take back. `edge-secl lessons` lists them.")
        serials = {lesson.serial for lesson, _ in found}
        history = retention.rewritten(target.versions(), lambda task: ledger.erased(task, serials))
        changed = {task.name for _, task in found}
        after = history[-1].contents.with_each(lambda task: ledger.applied(task) if task.name in changed else task)
        subject = f"{number_of(len(found), 'lesson')} of {', '.join(sorted(changed))}"
        after = target.commit(after, Verb.UNDO, subject, history=history)
    gone = {task.name: [x for x in task.classes if x not in _classes(after.tasks, task.name)] for _, task in found}
    return {
        "undone": [_described(lesson, task) | {"open": False} for lesson, task in found],
        "classes_gone": {name: classes for name, classes in gone.items() if classes},
        "version": after.version,
    }


def _classes(tasks: Sequence[Task], name: str) -> Sequence[str]:
    return next((task.classes for task in tasks if task.name == name), ())


def approve(name: str, store: StorePath = None, *, replace: bool = False) -> dict[str, Any]:
    """Fold every open lesson in, and keep this version under a name. `replace` takes the name from an older version."""
    if (name := checked_name(name)).isdecimal():
        raise InputError(f"{name} would be taken for a version's number. Give a name with a letter in it.")
    with changing(store) as (target, contents):
        versions = target.versions()
        if (older := next((x for x in versions if x.name == name), None)) and not replace:
            raise InputError(
                f"Version {older.contents.version} is approved as {name!r}. Choose another name, or give --replace to "
                "let that version go."
            )
        count = sum(len(task.ledger.open) for task in contents.tasks if task.ledger)
        history = retention.with_folded(versions, {lesson.serial for lesson in retention.open_in(versions)})
        history = [dataclasses.replace(version, name=None) if version.name == name else version for version in history]
        contents = target.commit(history[-1].contents, Verb.APPROVE, name, history=history, name=name)
    return {"name": name, "folded": count, "version": contents.version}
