"""The routes that edit the model without a picture: names, classes, versions and expected counts."""

from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Depends, FastAPI, Query

from edge_secl.core.names import checked_name, normal_name
from edge_secl.errors import InputError
from edge_secl.inference.reloader import Reloader
from edge_secl.inference.sessions import BusyError
from edge_secl.station.http.changes import Changes, explained

if TYPE_CHECKING:  # PyAV is loaded only for --camera
    from edge_secl.station.http.inspector import Inspector


def add_editing(app: FastAPI, model: Reloader, changes: Changes, inspector: "Inspector | None") -> None:
    shown: dict[str, Any] = {"tags": ["Edit"], "dependencies": [Depends(changes.require)]}

    def settled(task: str) -> str:
        """The task's normal name. It refuses a task that is being learned, since that would overwrite the edit."""
        task, learning = normal_name(task), changes.teacher.learning
        if learning and learning.running and learning.task == task:
            raise BusyError(f"it is learning {task!r}")
        return task

    async def edit_class(task: str, old: str, new: str | None, change: tuple[str, dict[str, Any]]) -> dict[str, Any]:
        """Rename or remove a class in the tray, and in the model too unless it was never taught."""
        with changes.trays.using(task) as tray:
            known, tiles = model.current.tasks.get(task, ()), tray.classes
            taught = old in known or old not in tiles
        result = await changes.make(change) if taught else {"version": model.version}
        with changes.trays.using(task) as tray:
            tray.classes = [*tiles, *(name for name in tray.classes if name not in (*tiles, new))]
            tray.relabel(old, new)
        return result

    @app.post("/rename", **shown)
    async def rename(old: str, new: str, task: str = "", join: bool = False) -> dict[str, Any]:
        """Rename a task or, within `task`, a class. With `join`, the class `old` becomes part of the class `new`."""
        old, new = normal_name(old), checked_name(new)
        if task:
            with changes.trays.using(task := settled(task)) as tray:
                if new in tray.classes and not join:
                    raise InputError(f"{task!r} has a class {new!r} already. Choose another name, or join the two.")
                join = join and (new in model.current.tasks.get(task, ()) or new not in tray.classes)
            return await edit_class(task, old, new, ("rename", {"old": old, "new": new, "task": task, "join": join}))
        if join:
            raise InputError(
                "Only classes can be joined. Name their task too: /rename?task=NAME&old=A&new=B&join=true."
            )
        with changes.trays.using(settled(old)):
            changes.trays.require_free(new)
        if inspector:
            inspector.require_renamable(old)
        if old in model.current.tasks:
            result = await changes.make(("rename", {"old": old, "new": new}))
        else:
            changes.trays.rename(old, new)
            result = {"version": model.version}
        if inspector and old in (tasks := inspector.controls.job.tasks):
            inspector.choose_tasks([new if name == old else name for name in tasks])
        return result

    @app.post("/forget", **shown)
    async def forget(task: str, label: str | None = None) -> dict[str, Any]:
        """Erase a task, or only its class `label`, from every version. Nothing brings it back."""
        task = settled(task)
        if label is not None:
            label = checked_name(label)
            return await edit_class(task, label, None, ("forget", {"task": task, "label": label}))
        with changes.trays.using(task) as tray:
            stored = bool(tray.output)
        result = await changes.make(("forget", {"task": task})) if stored else {"version": model.version}
        changes.trays.discard(task)
        return result

    @app.post("/expect", **shown)
    async def expect(task: str, count: Annotated[list[str], Query()]) -> dict[str, Any]:
        """Pass only pictures with these counts of objects: count=screw=4&count=nut=1..3. `count=any` ends that."""
        return await changes.make(("expect", {"name": settled(task), "expect": count, "dry_run": False}))

    @app.get("/versions", **shown)
    def versions() -> list[dict[str, Any]]:
        """The versions that the store keeps, oldest first. An approved one has a `name`."""
        with explained():
            kept = changes.teacher.store.versions()
        return [
            {"version": x.contents.version, "time": x.time, "name": x.name, "tasks": list(x.contents.order)}
            | {"verb": x.verb.value, "subject": x.subject}
            for x in kept
        ]

    @app.post("/rollback", **shown)
    async def rollback(version: str) -> dict[str, Any]:
        """Return to a version, by its number or its approved name. The lessons since then count as undone."""
        return await changes.make(("rollback", {"version": version}))
