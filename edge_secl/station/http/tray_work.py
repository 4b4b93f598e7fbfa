"""The routes that put a tray's pictures to work: answers, a lesson, a `learn` and a pass mark."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Header, Query, Request
from starlette.exceptions import HTTPException

from edge_secl.api import marking
from edge_secl.core.framing import PROPORTIONS_DIFFER, Box, Region, Size
from edge_secl.core.names import checked_name
from edge_secl.errors import EdgeSeclError, HarmError, InputError
from edge_secl.inference.predictor import Prediction, Predictor
from edge_secl.inference.reloader import Reloader
from edge_secl.kinds.answers import Question
from edge_secl.kinds.kind import kind_named
from edge_secl.station.http.changes import CONFLICTS, Changes, explained, teacher_of, unquoted
from edge_secl.station.http.pictures import resized
from edge_secl.station.http.trays import Ids, tray_options
from edge_secl.station.http.workers import Workers
from edge_secl.station.teacher import Learning
from edge_secl.station.trays import Area, Held, Tray

TRYING_SECONDS = 1.5  # that one /tray/trades request spends on answering pictures. The page asks again for the rest
Names = Annotated[list[str] | None, Query()]


def learned_as(version: int) -> str:
    """The id under which trays note a `learn`, which has no lesson id."""
    return f"version {version}"


def add_tray_work(app: FastAPI, model: Reloader, workers: Workers, changes: Changes) -> None:
    shown = tray_options(changes)

    async def answered(predictor: Predictor, tray: Tray, held: Held) -> Prediction:
        region = Box(*tray.region.in_pixels(held.size)) if tray.region else None
        answer, _ = await workers.predict(predictor, Question(tray.task, region), held.data)
        held.answer = _asked(predictor, tray), answer.without_heatmap()
        return answer

    async def alike(pictures: Sequence[Held], region: Area | None) -> tuple[list[bytes], str | None]:
        """The pictures' files, and the region in pixels. With a region, all are scaled to the smallest one's size."""
        if region is None:
            return [held.data for held in pictures], None
        size = min(held.size for held in pictures)
        if any(
            abs(x.size.width * size.height / (x.size.height * size.width) - 1) > PROPORTIONS_DIFFER for x in pictures
        ):
            raise InputError("These pictures have different shapes, and a region needs one camera, held one way.")
        files = [
            x.data if x.size == size else await workers.call(workers.decoded, partial(resized, x.data, size))
            for x in pictures
        ]
        return files, str(Box(*region.in_pixels(size)))

    @app.get("/tray/answer", **shown)
    async def answer(task: str, id: str) -> dict[str, Any]:
        """As /predict with `heatmap=true`. It counts in no metric, and towards no drift."""
        with changes.trays.using(task) as tray:
            (held,) = tray.chosen([id])
        return (await answered(model.current, tray, held)).with_overlay()

    @app.post("/tray/teach", responses=CONFLICTS, **shown)
    async def teach(
        request: Request,
        task: str,
        ids: Ids,
        idempotency_key: Annotated[str, Header()],
        label: str = "",
        by: str = "",
        force: bool = False,
    ) -> dict[str, Any]:
        """As /teach. Without a `label`, it teaches one picture's boxes. The pictures leave the tray."""
        key = unquoted(idempotency_key) or ""
        with changes.trays.using(task) as tray:
            pictures = tray.chosen(ids)
            if not label and (len(pictures) > 1 or not pictures[0].checked):
                raise InputError("A lesson needs a label, or one picture in which every object has its box.")
            lesson: dict[str, Any] = {"label": checked_name(label)} if label else {"boxes": _boxes(pictures[0])}
            if label and label not in tray.classes and not kind_named(tray.kind).classes:
                raise InputError(f"{task!r} no longer has the class {label!r}. Choose another.")
            lesson |= {"task": task, "new": not tray.output or label in tray.named, "id": key, "force": force}
        try:
            images, region = await alike(pictures, tray.region)
            lesson |= {"images": images, "region": region, "names": [held.name for held in pictures]}
            taught = await changes.make(("teach", lesson | {"by": teacher_of(request, by)}))
        except (EdgeSeclError, HTTPException) as error:  # the tab that asked may be gone
            why = error.detail if isinstance(error, HTTPException) else str(error)
            harm = isinstance(error, HarmError)
            tray.notify(key, about="teach", error=why, harm=harm, label=label, pictures=len(pictures))
            raise
        tray.notices = {id: notice for id, notice in tray.notices.items() if id != key}
        changes.trays.use(pictures, taught["id"])
        return taught

    @app.post("/tray/learn", status_code=202, **shown)
    async def learn(task: str, ids: Ids) -> dict[str, Any]:
        """Start learning the task from these pictures, in place of all that it knows. A notice says how it ended."""
        with changes.trays.using(task) as tray:
            pictures, kind, entry = tray.chosen(ids), kind_named(tray.kind), model.current.entries.get(task)
            if not all(held.checked if kind.counts else held.label or kind.loose_label for held in pictures):
                raise InputError("Some of these pictures have no label or no boxes yet. Finish or drop them.")
            tray.wanted, own = 0, entry and entry["region"] and Region(**entry["region"])
            region = tray.region or (Area(own.x, own.y, own.width, own.height) if own else None)
        images, options = await alike(pictures, region)
        settings: dict[str, Any] = {"kind": tray.kind, "region": options, "replace": bool(entry)}
        if entry and (variation := changes.teacher.store.contents().task(task).variation):
            settings["vary"] = variation.ways
        if kind.counts:
            size = min(held.size for held in pictures) if region else None
            given: Any = images
            settings["boxes"] = [_boxes(held, size) for held in pictures]
        else:
            given = [(image, kind.loose_label or held.label) for image, held in zip(images, pictures, strict=True)]
        return vars(changes.teacher.learn(given, task, partial(ended, tray, pictures), **settings))

    def ended(tray: Tray, pictures: list[Held], learning: Learning) -> None:
        """Leave a notice of how a `learn` ended, and take the learned pictures out of the tray.

        Pictures with boxes stay for the next round. So do those that `learn` left out, for the operator to look at.
        """
        result = learning.result
        tray.notices = {id: notice for id, notice in tray.notices.items() if notice["about"] != "learn"}
        if result is None:
            return tray.notify(str(learning.id), about="learn", error=learning.error)
        odd = [pictures[suspect["number"] - 1] for suspect in result["suspects"]]
        if not kind_named(tray.kind).counts:
            changes.trays.use([held for held in pictures if held not in odd], learned_as(result["version"]))
            tray.purpose = "teach"
        tray.region = None
        facts = {key: result[key] for key in ("version", "warnings", "rejected", "validation_accuracy", "found")}
        learned = sum(result["images"].values()) - len(odd)
        tray.notify(learned_as(result["version"]), about="learn", pictures=learned, odd=len(odd), **facts)

    async def tried(predictor: Predictor, task: str, seconds: float) -> tuple[list[marking.Tried], int]:
        """Answer the tray's labelled pictures for up to `seconds`. Returns the answers, and how many are missing."""
        with changes.trays.using(task) as tray:
            labelled, asked = [held for held in tray.waiting if held.label], _asked(predictor, tray)
        deadline = time.monotonic() + seconds
        for held in labelled:
            if (held.answer is None or held.answer[0] != asked) and time.monotonic() < deadline:
                await answered(predictor, tray, held)
        ready = [(x.label, x.answer[1]) for x in labelled if x.label and x.answer and x.answer[0] == asked]
        return ready, len(labelled) - len(ready)

    @app.get("/tray/trades", **shown)
    async def trades(task: str, good: Names = None) -> dict[str, Any]:
        """What each pass mark would do to the tray's labelled pictures. `good` are the classes that should pass."""
        predictor = model.current
        predictor.views_for(task)
        parts, waiting = await tried(predictor, task, TRYING_SECONDS)

        def worked_out() -> dict[str, Any]:
            with explained():
                return marking.trades(marking.with_good(changes.teacher.store.contents().task(task), good or ()), parts)

        return await workers.call(worked_out) | {"model": predictor.entries[task]["model"], "waiting": waiting}

    @app.post("/tray/mark", responses=CONFLICTS, **shown)
    async def set_mark(task: str, mark: float, hash: Annotated[str, Query(alias="model")], good: Names = None) -> Any:
        """Set one of the marks of /tray/trades, which also gave the `model`."""
        model.current.views_for(task)
        parts, _ = await tried(model.current, task, 0)
        options = {"name": task, "mark": mark, "model": hash, "good": good or (), "tried": parts}
        return await changes.make(("mark", options))


def _asked(predictor: Predictor, tray: Tray) -> object:
    """The key of a cached answer: everything that it depends on, except the picture."""
    entry = predictor.entries.get(tray.task, {})
    return entry.get("model"), entry.get("classes"), tray.region


def _boxes(held: Held, size: Size | None = None) -> list[tuple[str, tuple[int, ...]]]:
    return [(box.label, box.in_pixels(size or held.size)) for box in held.boxes or ()]
