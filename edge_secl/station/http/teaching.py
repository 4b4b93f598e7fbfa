"""The routes that teach the model, and list its lessons. Without `serve --teach` each is refused."""

from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Header, Query, Request

from edge_secl.api.ledger import lessons
from edge_secl.core.framing import Box
from edge_secl.core.names import checked_name
from edge_secl.data.labels.boxes.given import given_boxes
from edge_secl.errors import EdgeSeclError, InputError
from edge_secl.inference.reloader import Reloader
from edge_secl.kinds.kind import kind_named
from edge_secl.station.http.changes import CONFLICTS, Changes, explained, teacher_of, unquoted
from edge_secl.station.http.tray_work import learned_as
from edge_secl.station.http.uploads import read_uploads, uploads_schema
from edge_secl.station.http.workers import Workers


def add_teaching(app: FastAPI, reloader: Reloader, workers: Workers, changes: Changes) -> None:
    shown: dict[str, Any] = {"tags": ["Teach"], "dependencies": [Depends(changes.require)]}
    counted: dict[int, dict[str, dict[str, int]]] = {}  # for the version that was last asked about

    @app.post("/teach", responses=CONFLICTS, openapi_extra=uploads_schema(several=True), **shown)
    async def teach(
        request: Request,
        task: str = "",
        label: str = "",
        box: Annotated[list[str] | None, Query()] = None,
        empty: bool = False,
        new: bool = False,
        region: str | None = None,
        by: str = "",
        force: bool = False,
        idempotency_key: Annotated[str | None, Header()] = None,
    ) -> dict[str, Any]:
        """Teach `task` that an image, or all of a form's, is a `label`. It answers once the lesson is being served.

        A task of objects takes one image, and a `box`, LABEL=X,Y,W,H, for each of all its objects; or `empty`.
        `new` permits a new class or task. `region` is X,Y,W,H in the images' pixels, and a new task keeps it.
        `by` is who teaches, by default the caller's address. `force` gives a lesson that would do plain harm.
        `Idempotency-Key` is the lesson's id: a second lesson with it changes nothing, and gets the first one's reply.
        """
        uploads = await read_uploads(request, workers)
        images, fields = [upload.image for upload in uploads], uploads[0].fields
        task, label = task or fields.get("task", ""), label or fields.get("label", "")
        boxes = given_boxes(box, empty)
        if not task or bool(label) == (boxes is not None):
            raise InputError(
                "A lesson needs a task and a label: /teach?task=NAME&label=CLASS. For a task of objects, give "
                "box=LABEL=X,Y,W,H for each object in place of the label."
            )
        lesson: dict[str, Any] = {"images": images, "task": checked_name(task), "new": new, "region": _checked(region)}
        lesson |= {"label": checked_name(label)} if label else {"boxes": boxes}
        lesson |= {"id": unquoted(idempotency_key), "by": teacher_of(request, by or fields.get("by")), "force": force}
        lesson["names"] = [upload.path for upload in uploads]
        return await changes.make(("teach", lesson), sum(map(len, images)))

    @app.get("/teach", **shown)
    def teaching() -> dict[str, Any]:
        """How many images each class has had, and how far `/learn` has got."""
        learning, version = changes.teacher.learning, reloader.current.version
        if (images := counted.get(version)) is None:
            images = {}
            with suppress(EdgeSeclError):  # a damaged store goes on being served, and `reload_error` says so
                tasks = changes.teacher.store.contents().tasks
                images = {task.name: kind_named(task.kind).pictures_by_class(task) for task in tasks}
                counted.clear()
                counted[version] = images
        return {"images": images, "learning": learning and asdict(learning)}

    @app.post("/learn", status_code=202, openapi_extra=uploads_schema(several=True), **shown)
    async def learn(request: Request, task: str = "", region: str | None = None) -> dict[str, Any]:
        """Start learning a new task from a form of good parts alone. `GET /teach` follows it."""
        if not task:
            raise InputError("Name the new task: /learn?task=NAME.")
        task, region = checked_name(task), _checked(region)
        if task in reloader.current.tasks:
            raise InputError(f"There is already a task {task!r}. Choose another name, or add good parts with /teach.")
        pairs = [(upload.image, "good") for upload in await read_uploads(request, workers)]
        return asdict(changes.teacher.learn(pairs, task, kind="defect", region=region))

    @app.get("/lessons", **shown)
    def listed(task: str = "") -> dict[str, Any]:
        """Who taught what and when, oldest first: the lines of `edge-secl lessons --json`."""
        with explained():
            return {"lessons": lessons(changes.teacher.store.path, task=task or None)}

    @app.post("/undo", responses=CONFLICTS, **shown)
    async def undo(
        ids: Annotated[list[str] | None, Query(alias="id")] = None, version: int | None = None
    ) -> dict[str, Any]:
        """Take back the open lessons with these ids, all or none. A lesson that is folded in is 409.

        Or undo the whole change that made `version`. If another has followed it, that is 409.
        """
        if bool(ids) == (version is not None):
            raise InputError(
                "Name either lessons, as /undo?id=ID&id=ID, or the version that the last change made, as "
                "/undo?version=N. The change's answer gave both."
            )
        with changes.trays.undoing(ids or [learned_as(version or 0)]):
            return await changes.make(("undo", {"ids": ids}) if ids else ("rollback", {"undoing": version}))

    @app.post("/approve", **shown)
    async def approve(name: str = "", replace: bool = False) -> dict[str, Any]:
        """Fold every open lesson in, and keep this version as `name`. `replace` takes that from an older version."""
        if not name:
            raise InputError("Name the version to keep: /approve?name=NAME.")
        return await changes.make(("approve", {"name": name, "replace": replace}))


def _checked(region: str | None) -> str | None:
    return str(Box.parse(region)) if region else None
