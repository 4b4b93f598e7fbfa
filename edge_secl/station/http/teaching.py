"""The routes that change the model, and list its lessons. Without `serve --teach` each is refused."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Header, Query, Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from edge_secl.api.ledger import lessons
from edge_secl.core.framing import Box
from edge_secl.core.names import checked_name
from edge_secl.data.labels.boxes.given import given_boxes
from edge_secl.errors import EdgeSeclError, HarmError, InputError, OutdatedError
from edge_secl.inference.reloader import Reloader
from edge_secl.inference.sessions import BusyError
from edge_secl.kinds.kind import kind_named
from edge_secl.station.http.uploads import read_uploads, uploads_schema
from edge_secl.station.http.workers import Workers
from edge_secl.station.limits import Limits
from edge_secl.station.teacher import LATE, Change, Teacher

TAGS: Any = ["Teach"]


@dataclass(frozen=True)
class Conflict:
    """Nothing was changed. `harm` is a lesson that `force=true` would give, and `outdated` an undo that is too late."""

    error: str
    code: Literal["harm", "outdated"]
    cost: str | None = None  # of the harm


CONFLICTS: Any = {409: {"model": Conflict}}


def add_teaching(
    app: FastAPI, reloader: Reloader, workers: Workers, limits: Limits, switched_on: Teacher | None
) -> None:
    counted: dict[int, dict[str, dict[str, int]]] = {}  # for the version that was last asked about
    in_hand: list[int] = []  # the bytes of each change that waits or is being made

    def teacher() -> Teacher:
        if switched_on is None:
            raise HTTPException(403, "This service cannot change its model. Start it with `edge-secl serve --teach`.")
        return switched_on

    async def outcome(change: Change, size: int = 0) -> dict[str, Any]:
        """Lessons that wait must leave room for the bodies of questions."""
        if len(in_hand) >= limits.queue or sum(in_hand) + size > limits.body:
            raise BusyError("other lessons are waiting")
        result = asyncio.wrap_future(queued := teacher().submit(change))
        in_hand.append(size)
        try:
            await asyncio.wait([result], timeout=limits.lesson_seconds)
            if queued.cancel():
                raise BusyError(LATE)
            with _explained():
                return await result
        finally:
            in_hand.remove(size)

    app.add_exception_handler(HarmError, _conflict)
    app.add_exception_handler(OutdatedError, _conflict)

    @app.post("/teach", tags=TAGS, responses=CONFLICTS, openapi_extra=uploads_schema(several=True))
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
        teacher()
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
        by = by or fields.get("by") or (request.client.host if request.client else "")
        lesson |= {"id": _unquoted(idempotency_key), "by": by or None, "force": force}
        lesson["names"] = [upload.path for upload in uploads]
        return await outcome(("teach", lesson), sum(map(len, images)))

    @app.get("/teach", tags=TAGS)
    def teaching() -> dict[str, Any]:
        """How many images each class has had, and how far `/learn` has got."""
        learning, version = teacher().learning, reloader.current.version
        if (images := counted.get(version)) is None:
            images = {}
            with suppress(EdgeSeclError):  # a damaged store goes on being served, and `reload_error` says so
                tasks = teacher().store.contents().tasks
                images = {task.name: kind_named(task.kind).pictures_by_class(task) for task in tasks}
                counted.clear()
                counted[version] = images
        return {"images": images, "learning": learning and asdict(learning)}

    @app.post("/learn", tags=TAGS, status_code=202, openapi_extra=uploads_schema(several=True))
    async def learn(request: Request, task: str = "", region: str | None = None) -> dict[str, Any]:
        """Start learning a new task from a form of good parts alone. `GET /teach` follows it."""
        teacher()
        if not task:
            raise InputError("Name the new task: /learn?task=NAME.")
        task, region = checked_name(task), _checked(region)
        if task in reloader.current.tasks:
            raise InputError(f"There is already a task {task!r}. Choose another name, or add good parts with /teach.")
        pairs = [(upload.image, "good") for upload in await read_uploads(request, workers)]
        return asdict(teacher().learn(pairs, task, kind="defect", region=region))

    @app.get("/lessons", tags=TAGS)
    def listed(task: str = "") -> dict[str, Any]:
        """Who taught what and when, oldest first: the lines of `edge-secl lessons --json`."""
        with _explained():
            return {"lessons": lessons(teacher().store.path, task=task or None)}

    @app.post("/undo", tags=TAGS, responses=CONFLICTS)
    async def undo(
        ids: Annotated[list[str] | None, Query(alias="id")] = None, version: int | None = None
    ) -> dict[str, Any]:
        """Take back the open lessons with these ids, all or none. A lesson that is folded in is 409.

        Or undo the whole change that made `version`. If another has followed it, that is 409.
        """
        teacher()
        if bool(ids) == (version is not None):
            raise InputError(
                "Name either lessons, as /undo?id=ID&id=ID, or the version that the last change made, as "
                "/undo?version=N. The change's answer gave both."
            )
        return await outcome(("undo", {"ids": ids}) if ids else ("rollback", {"undoing": version}))

    @app.post("/approve", tags=TAGS)
    async def approve(name: str = "", replace: bool = False) -> dict[str, Any]:
        """Fold every open lesson in, and keep this version as `name`. `replace` takes that from an older version."""
        teacher()
        if not name:
            raise InputError("Name the version to keep: /approve?name=NAME.")
        return await outcome(("approve", {"name": name, "replace": replace}))


@contextmanager
def _explained() -> Iterator[None]:
    """A full disk is not the caller's fault, but its message has the remedy."""
    try:
        yield
    except (InputError, BusyError):
        raise
    except EdgeSeclError as error:
        raise HTTPException(500, str(error)) from error


async def _conflict(_: Request, error: Exception) -> JSONResponse:
    error.__traceback__ = error.__cause__ = error.__context__ = None  # they hold the uploads in a cycle
    conflict = Conflict(str(error), "outdated")
    if isinstance(error, HarmError):
        remedy = "Nothing was changed. To go ahead all the same, send it again with force=true."
        conflict = Conflict(f"{error} {remedy}", "harm", str(error))
    return JSONResponse(asdict(conflict), 409)


def _unquoted(key: str | None) -> str | None:
    """The header's specification puts its value in quotes, and most clients do not."""
    return key[1:-1] if key and key[0] == key[-1] == '"' else key


def _checked(region: str | None) -> str | None:
    return str(Box.parse(region)) if region else None
