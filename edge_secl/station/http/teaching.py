"""The routes that change the model. Without `serve --teach` each is refused."""

from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException

from edge_secl.core.framing import Box
from edge_secl.core.names import checked_name
from edge_secl.errors import EdgeSeclError, InputError, OutdatedError
from edge_secl.inference.reloader import Reloader
from edge_secl.inference.sessions import BusyError
from edge_secl.kinds.kind import kind_named
from edge_secl.station.http.changes import GoodParts, Lesson, Undo
from edge_secl.station.http.lessons import Lessons
from edge_secl.station.http.uploads import read_uploads, uploads_schema
from edge_secl.station.http.workers import Workers

TAGS: Any = ["Teach"]


def add_teaching(app: FastAPI, reloader: Reloader, workers: Workers, switched_on: Lessons | None) -> None:
    counted: dict[int, dict[str, dict[str, int]]] = {}  # for the version that was last asked about

    def lessons() -> Lessons:
        if switched_on is None:
            raise HTTPException(403, "This service cannot change its model. Start it with `edge-secl serve --teach`.")
        return switched_on

    @app.post("/teach", tags=TAGS, openapi_extra=uploads_schema(several=True))
    async def teach(
        request: Request, task: str = "", label: str = "", new: bool = False, region: str | None = None
    ) -> dict[str, Any]:
        """Teach `task` that an image, or all of a form's, is a `label`. It answers once the lesson is being served.

        `new` permits a new class or task. `region` is X,Y,W,H in the images' pixels, and a new task keeps it.
        """
        queue = lessons()
        uploads = await read_uploads(request, workers)
        images, fields = [upload.image for upload in uploads], uploads[0].fields
        task, label = task or fields.get("task", ""), label or fields.get("label", "")
        if not task or not label:
            raise InputError("A lesson needs a task and a label: /teach?task=NAME&label=CLASS.")
        task, label, region = checked_name(task), checked_name(label), _checked(region)
        return await _outcome(queue.apply(Lesson(images, task, label, new, region), sum(map(len, images))))

    @app.get("/teach", tags=TAGS)
    def teaching() -> dict[str, Any]:
        """How many images each class has had, and how far `/learn` has got."""
        queue, version = lessons(), reloader.current.version
        if (images := counted.get(version)) is None:
            images = {}
            with suppress(EdgeSeclError):  # a damaged store goes on being served, and `reload_error` says so
                tasks = queue.store.contents().tasks
                images = {task.name: kind_named(task.kind).pictures_by_class(task) for task in tasks}
                counted.clear()
                counted[version] = images
        return {"images": images, "learning": queue.learning and asdict(queue.learning)}

    @app.post("/learn", tags=TAGS, status_code=202, openapi_extra=uploads_schema(several=True))
    async def learn(request: Request, task: str = "", region: str | None = None) -> dict[str, Any]:
        """Start learning a new defect task from a form of good parts. `GET /teach` follows it."""
        queue = lessons()
        if not task:
            raise InputError("Name the new task: /learn?task=NAME.")
        task, region = checked_name(task), _checked(region)
        if task in reloader.current.tasks:
            raise InputError(f"There is already a task {task!r}. Choose another name, or add good parts with /teach.")
        images = [upload.image for upload in await read_uploads(request, workers)]
        return asdict(queue.start_learning(GoodParts(images, task, region)))

    @app.post("/undo", tags=TAGS)
    async def undo(version: int | None = None) -> dict[str, Any]:
        """Undo the change that made `version`. If another has followed it, this is 409 and changes nothing."""
        queue = lessons()
        if version is None:
            raise InputError("Name the version that the change made, as its answer gave it: /undo?version=N.")
        return await _outcome(queue.apply(Undo(version)))


def _checked(region: str | None) -> str | None:
    return str(Box.parse(region)) if region else None


async def _outcome(change: Awaitable[dict[str, Any]]) -> dict[str, Any]:
    """A full disk or a failed download is not the caller's fault, but its message has the remedy."""
    try:
        return await change
    except OutdatedError as error:
        raise HTTPException(409, str(error)) from error
    except (InputError, BusyError):
        raise
    except EdgeSeclError as error:
        raise HTTPException(500, str(error)) from error
