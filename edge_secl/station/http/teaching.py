"""The routes that change the model. Without `serve --teach` each is refused."""

import asyncio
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
from edge_secl.station.http.uploads import read_uploads, uploads_schema
from edge_secl.station.http.workers import Workers
from edge_secl.station.limits import Limits
from edge_secl.station.teacher import LATE, Change, Teacher

TAGS: Any = ["Teach"]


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
            return await result
        except OutdatedError as error:
            raise HTTPException(409, str(error)) from error
        except (InputError, BusyError):
            raise
        except EdgeSeclError as error:  # a full disk is not the caller's fault, but its message has the remedy
            raise HTTPException(500, str(error)) from error
        finally:
            in_hand.remove(size)

    @app.post("/teach", tags=TAGS, openapi_extra=uploads_schema(several=True))
    async def teach(
        request: Request, task: str = "", label: str = "", new: bool = False, region: str | None = None
    ) -> dict[str, Any]:
        """Teach `task` that an image, or all of a form's, is a `label`. It answers once the lesson is being served.

        `new` permits a new class or task. `region` is X,Y,W,H in the images' pixels, and a new task keeps it.
        """
        teacher()
        uploads = await read_uploads(request, workers)
        images, fields = [upload.image for upload in uploads], uploads[0].fields
        task, label = task or fields.get("task", ""), label or fields.get("label", "")
        if not task or not label:
            raise InputError("A lesson needs a task and a label: /teach?task=NAME&label=CLASS.")
        task, label, region = checked_name(task), checked_name(label), _checked(region)
        lesson = {"images": images, "task": task, "label": label, "new": new, "region": region}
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

    @app.post("/undo", tags=TAGS)
    async def undo(version: int | None = None) -> dict[str, Any]:
        """Undo the change that made `version`. If another has followed it, this is 409 and changes nothing."""
        teacher()
        if version is None:
            raise InputError("Name the version that the change made, as its answer gave it: /undo?version=N.")
        return await outcome(("undo", {"undoing": version}))


def _checked(region: str | None) -> str | None:
    return str(Box.parse(region)) if region else None
