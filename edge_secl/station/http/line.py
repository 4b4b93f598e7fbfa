"""The routes of `serve --camera`: triggers, jobs, counts, the history, the live picture and the latest rejects."""

import asyncio
import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import FastAPI, Query
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.exceptions import HTTPException

from edge_secl.core.framing import Box
from edge_secl.core.names import normal_name
from edge_secl.inference.reloader import Reloader
from edge_secl.station import records
from edge_secl.station.http.changes import Changes
from edge_secl.station.http.pictures import NO_CAMERA, PRIVATE, framing_for, newest_frame, preview_of
from edge_secl.station.http.workers import Workers
from edge_secl.station.outputs.rejects import described, jpeg_of

if TYPE_CHECKING:  # PyAV is loaded only for --camera
    from edge_secl.station.http.inspector import Inspector

SHOWN: dict[str, Any] = {"tags": ["The line"]}
STUCK_SECONDS = 30.0  # beyond --timeout, after which a trigger's caller is told that the loop is stuck
LONGEST_ID = 200
LIVE_SIDE, LIVE_QUALITY = 1024, 80
MOST_BOXES = 50  # on the live picture, since proxies limit the length of a header
Format = Literal["json", "csv"]


def add_line(app: FastAPI, running: "Inspector | None", model: Reloader, workers: Workers, changes: Changes) -> None:
    def inspector() -> "Inspector":
        if running is None:
            raise HTTPException(404, NO_CAMERA)
        return running

    def history_file() -> str | os.PathLike[str]:
        if (file := inspector().settings.history) is None:
            raise HTTPException(404, "This service keeps no history. Start it with --history FILE.")
        return file

    @app.get("/line", **SHOWN)
    async def line() -> dict[str, Any]:
        """Whether a part would be judged now, any fault, the jobs, the counts and the last result."""
        controls = inspector().controls
        fault = controls.fault
        return {
            "ready": controls.ready and not fault,
            "fault": fault,
            "trigger": controls.triggered,
            "job": controls.job.name,
            "jobs": [{"number": x.number, "name": x.name, "tasks": x.tasks} for x in controls.jobs if x.name],
            "counts": records.totals(*controls.counts),
            "last": controls.last and described(controls.last),
            "lost": inspector().lost,
            "tasks": controls.job.tasks,
            "regions": {name: Box.parse(box)._asdict() for name, box in controls.job.regions.items()},
            "find": controls.job.find,
            "by_part": inspector().by_part,
            "drift": [asdict(report) for report in inspector().drift.reports() if report.message],
            "time": time.time(),
        }

    @app.get("/line/picture", response_class=Response, **SHOWN)
    async def live_picture(after: int = -1) -> Response:
        """The camera's frame as a small JPEG, or 204 while its `Picture-Number` is still `after`.

        `Picture-Parts` lists the parts in it as JSON: each box, with the part's `number` and `verdict` once it has one.
        """
        frame, followed = newest_frame(inspector().camera), []
        if (in_view := inspector().controls.in_view) and frame.time - in_view[0].time < inspector().settings.timeout:
            frame, followed = in_view[0], list(in_view[1][:MOST_BOXES])
        about = {"Picture-Number": str(frame.number), "Picture-Age": f"{max(0.0, time.time() - frame.time):.3f}"}
        if frame.number == after:
            return Response(status_code=204, headers=PRIVATE | about)
        judged = inspector().latest.verdicts()
        parts = [
            box._asdict() | ({"number": judged[cut].number, "verdict": judged[cut].verdict} if cut in judged else {})
            for box, cut in followed
        ]
        framing = framing_for(model.current, None, LIVE_SIDE)
        response = await workers.call(
            workers.decoded, lambda **limits: preview_of(frame.image, framing, LIVE_QUALITY, **limits)
        )
        response.headers.update(about | {"Picture-Parts": json.dumps(parts, separators=(",", ":"))})
        return response

    @app.get("/line/parts/{number}", response_class=Response, **SHOWN)
    async def part(number: int) -> Response:
        """What was judged of one of the last two parts, as an image to post to /teach."""

        def seen() -> Response:
            if (picture := inspector().latest.picture(number)) is None:
                raise HTTPException(404, "No picture of that part is held. /line has the number of the last one.")
            if isinstance(picture, bytes):
                return Response(picture, headers=PRIVATE, media_type="application/octet-stream")
            return Response(jpeg_of(picture), headers=PRIVATE, media_type="image/jpeg")

        return await workers.call(seen)

    @app.post("/line/tasks", **SHOWN)
    def choose_tasks(task: Annotated[list[str] | None, Query()] = None) -> dict[str, Any]:
        """Judge by these tasks from the next part on. It needs --teach, and a station without --config."""
        changes.require()
        tasks = list(dict.fromkeys(map(normal_name, task or ())))
        for name in tasks:
            model.current.views_for(name)
        inspector().choose_tasks(tasks)
        return {"tasks": tasks}

    @app.post("/trigger", **SHOWN)
    async def trigger(id: str = "") -> Response:
        """Judge the first frame after this request. The answers repeat `id`. 503, and a fail, if it cannot be."""
        controls = inspector().controls
        if not controls.triggered:
            raise HTTPException(409, "This service takes no triggers. Start it with --trigger.")
        if len(id) > LONGEST_ID:
            raise HTTPException(400, f"The id is over {LONGEST_ID} characters. Send a shorter one.")
        pending = asyncio.wrap_future(controls.trigger(id or None).told)
        await asyncio.wait([pending], timeout=inspector().settings.timeout + STUCK_SECONDS)  # it cancels nothing
        if not pending.done():
            error = controls.problem or "The station is too far behind to judge this trigger in time."
            return JSONResponse({"verdict": "fail", "reason": "error", "error": error}, 503)
        return JSONResponse(pending.result().as_json(), 503 if pending.result().error else 200)

    @app.post("/job", **SHOWN)
    def change_job(name: str) -> dict[str, Any]:
        """Judge by this job from the next part on. `name` may be its number."""
        job = inspector().controls.change_job(name)
        return {"number": job.number, "name": job.name}

    @app.get("/counts", **SHOWN)
    def counts(since: str = "", until: str = "", format: Format = "json") -> Response:
        """Counts and yield since the last reset. With --history: for each job and reason too, and for any span."""
        if since or until or inspector().settings.history is not None:
            found = records.counts(history_file(), since or None, until or None)
        else:
            found = records.totals(*inspector().controls.counts)
        return _csv("counts", records.counts_csv(found)) if format == "csv" else JSONResponse(found)

    @app.post("/counts/reset", **SHOWN)
    def reset_counts() -> dict[str, Any]:
        """Count from zero. The history keeps its rows."""
        inspector().controls.reset_counts()
        return records.totals(*inspector().controls.counts)

    @app.get("/history", **SHOWN)
    def history(since: str = "", until: str = "", format: Format = "json") -> Response:
        """Each part of the span, oldest first. A time is ISO 8601, or Unix seconds."""
        parts = records.history(history_file(), since or None, until or None)
        if format == "csv":
            return _csv("history", records.history_csv(parts))
        return StreamingResponse(_json_list(parts), media_type="application/json")

    @app.get("/rejects", **SHOWN)
    async def rejects() -> list[dict[str, Any]]:
        """The results of the latest parts that failed, newest first. `picture` is a path here, or null."""
        held = inspector().rejects.newest_first()
        return [x.result | {"picture": f"/rejects/{x.result['number']}" if x.picture else None} for x in held]

    @app.get("/rejects/{number}", response_class=Response, **SHOWN)
    async def reject(number: int) -> Response:
        """What the task that failed it saw, as an image to post to /teach."""
        for held in inspector().rejects.newest_first():
            if held.result["number"] == number and held.picture:
                return Response(held.picture, headers=PRIVATE, media_type=held.media_type)
        raise HTTPException(404, "No picture of that part is held. /rejects lists those that are.")


def _csv(name: str, pieces: Iterator[str]) -> Response:
    saved = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return StreamingResponse(pieces, headers=saved, media_type="text/csv")


def _json_list(rows: Iterator[dict[str, Any]]) -> Iterator[str]:
    yield "["
    comma = ""
    while batch := [*islice(rows, records.BATCH)]:
        yield comma + json.dumps(batch)[1:-1]
        comma = ", "
    yield "]"
