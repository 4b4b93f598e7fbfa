"""The routes with which the page fills and sorts its trays. They are the page's own, and may change with it."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
from fastapi import Depends, FastAPI, Query, Request
from fastapi.responses import Response

from edge_secl.core.names import checked_name
from edge_secl.data.labels.boxes.given import MOST_BOXES
from edge_secl.errors import InputError
from edge_secl.inference.reloader import Reloader
from edge_secl.settings import KINDS
from edge_secl.station.http.changes import Changes
from edge_secl.station.http.pictures import PREVIEW, compact, framing_for, preview_of
from edge_secl.station.http.uploads import read_upload, uploads_schema
from edge_secl.station.http.workers import Workers
from edge_secl.station.trays import MOST_PICTURES, Area, Held, Marked, Purpose, first_purpose

if TYPE_CHECKING:  # PyAV is loaded only for --camera
    from edge_secl.station.http.inspector import Inspector

LONGEST_NAME = 255
LARGEST_JSON = 1 << 19
Parsed = TypeVar("Parsed")
Ids = Annotated[list[str], Query(alias="id", min_length=1, max_length=MOST_PICTURES)]


@dataclass(frozen=True)
class Outlines:
    boxes: list[Marked]
    checked: bool  # every object has its box


def tray_options(changes: Changes) -> dict[str, Any]:
    return {"tags": ["The page's trays"], "dependencies": [Depends(changes.require)]}


async def _parsed(request: Request, kind: type[Parsed]) -> Parsed:
    """FastAPI would parse a body of any size, and before it knows whether this service may be taught."""
    if len(body := await request.body()) > LARGEST_JSON:
        raise InputError(f"The body is over {LARGEST_JSON >> 10} KiB. Send fewer boxes.")
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"The body cannot be used: {error}.") from error


def add_trays(app: FastAPI, model: Reloader, workers: Workers, changes: Changes, inspector: "Inspector | None") -> None:
    shown = tray_options(changes)
    silent: dict[str, Any] = shown | {"status_code": 204}

    @app.get("/trays", **shown)
    async def listed(task: str = "") -> list[dict[str, Any]]:
        """A tray for each task, and for each that is `new`. Only that of `task` has its pictures."""
        return changes.trays.listed(task)

    @app.post("/tray/start", **silent)
    async def start(task: str, kind: str) -> None:
        """Begin a task. The model has it once it is taught or learned."""
        if kind not in KINDS:
            raise InputError(f"There is no kind of task called {kind!r}. Choose from {', '.join(KINDS)}.")
        changes.trays.start(checked_name(task), kind, first_purpose(kind))

    @app.post("/tray/open", **silent)
    async def prepare(task: str) -> None:
        """Somebody may teach this task soon, so load its trunk."""
        if task in model.current.tasks:
            changes.prepare(task)

    @app.post("/tray/purpose", **silent)
    async def set_purpose(task: str, purpose: Purpose) -> None:
        """Say what a tap does: `teach`, or label pictures to `learn` from or to try a pass `mark` on."""
        with changes.trays.using(task) as tray:
            tray.purpose = purpose if tray.output else tray.purpose

    @app.post("/tray/class", **silent)
    async def name_class(task: str, name: str) -> None:
        """Give a class its tile, before it has a picture."""
        with changes.trays.using(task) as tray:
            tray.name_class(checked_name(name))

    @app.post("/tray/region", **silent)
    async def set_region(request: Request, task: str) -> None:
        """The body has `x`, `y`, `width` and `height`, in shares of the picture. Without one, the region goes."""
        region = await _parsed(request, Area) if await request.body() else None
        with changes.trays.using(task) as tray:
            tray.region = region

    @app.post("/tray/collect", **silent)
    async def collect(task: str, parts: Annotated[int, Query(ge=0, le=MOST_PICTURES)]) -> None:
        """Take so many of the next parts that the line judges. 0 stops that."""
        if parts and not (inspector and inspector.by_part):
            raise InputError("This station does not tell parts apart. Start it with --find or --trigger.")
        with changes.trays.using(task) as tray:
            tray.wanted = parts

    @app.post("/tray/add", openapi_extra=uploads_schema(), **shown)
    async def add(request: Request, task: str, name: str = "") -> dict[str, Any]:
        """Add one picture, unless the tray has it: then it is not `new`."""
        workers.require_room()
        upload = await read_upload(request, workers)
        data, size = await workers.call(workers.decoded, partial(compact, upload.image))
        held, new = changes.trays.add(task, Held(data, size, (name or upload.path or "picture")[-LONGEST_NAME:]))
        return held.as_json() | {"new": new}

    @app.get("/tray/picture", response_class=Response, **shown)
    async def picture(task: str, id: str, side: Annotated[int, Query(ge=16, le=PREVIEW)] = PREVIEW) -> Response:
        """As an upright JPEG, no longer than `side`."""
        with changes.trays.using(task) as tray:
            (held,) = tray.chosen([id])
        framing = framing_for(model.current, task if tray.output else None, side)
        return await workers.call(workers.decoded, partial(preview_of, held.data, framing))

    @app.post("/tray/drop", **silent)
    async def drop(task: str, ids: Ids) -> None:
        with changes.trays.using(task) as tray:
            tray.pictures = [held for held in tray.pictures if held.id not in ids]

    @app.post("/tray/label", **silent)
    async def label(task: str, ids: Ids, label: str) -> None:
        """Say what these pictures show, without teaching it."""
        label = checked_name(label)
        with changes.trays.using(task) as tray:
            for held in tray.chosen(ids):
                held.label = label

    @app.post("/tray/boxes", **silent)
    async def outline(request: Request, task: str, id: str) -> None:
        """Keep the boxes that were drawn on a picture. The body has `boxes`, and whether they are `checked`."""
        outlines = await _parsed(request, Outlines)
        if len(outlines.boxes) > MOST_BOXES:
            raise InputError(f"A picture takes at most {MOST_BOXES:,} boxes. Show fewer objects at a time.")
        with changes.trays.using(task) as tray:
            if stray := [box.label for box in outlines.boxes if box.label not in tray.classes]:
                raise InputError(f"{task!r} has no class {stray[0][:80]!r}. Give those boxes another class.")
            (held,) = tray.chosen([id])
            held.boxes, held.checked = outlines.boxes, outlines.checked

    @app.post("/tray/dismiss", **silent)
    async def dismiss(task: str, id: str) -> None:
        """Somebody has read this notice."""
        with changes.trays.using(task) as tray:
            tray.notices = {known: notice for known, notice in tray.notices.items() if known != id}
