"""A station as the callables that `firmware_bridge` takes."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from edge_secl.core.names import normal_name, task_index
from edge_secl.kinds.answers import Prediction, Question
from edge_secl.kinds.kind import kind_named
from edge_secl.station.drift.parts import Look
from edge_secl.station.serial.captures import MAX_PIXELS, Captures, folder_name, refusing
from edge_secl.station.serial.learner import CaptureLearner
from edge_secl.station.settings import Teaching
from edge_secl.station.station import Station
from firmware_bridge.host import Device
from firmware_bridge.images import Picture
from firmware_bridge.messages import Answer, Code, Counts, Refusal


@contextmanager
def open_device(
    path: Path, task: str | None, captures: Path | None, limit: int, teaching: Teaching | None = None
) -> Iterator[Device]:
    """With a capture folder, neither the store nor `task` need exist yet: the board can teach them."""
    with ExitStack() as stack:
        folder = stack.enter_context(closing(Captures(captures, limit))) if captures else None
        # One thread, as in `predict`: the answers are the same bit for bit, and learning has the other cores.
        station = Station(path, provider="cpu", threads=1, teaching=(teaching or Teaching()) if folder else None)
        model = stack.enter_context(station).model
        learner = CaptureLearner(folder, station.teacher) if folder and station.teacher else None

        def require(task: str | None) -> None:
            tasks = list(model.current.tasks)
            if task is not None:
                task_index(tasks, task)

        def admit(task: str | None, label: str | None) -> None:
            if label is None:
                with refusing(Code.NO_TASK):
                    require(task)
            else:
                folder_name(task, "task")
                folder_name(label, "label")
                entry = model.loaded.entries.get(normal_name(task or "")) if model.loaded else None
                if entry and kind_named(entry["kind"]).counts:
                    raise Refusal(Code.NO_TASK, f"A label cannot teach a task that finds objects, as {task!r} does.")

        def describe() -> tuple[int, dict[str, list[str]]]:
            predictor = model.loaded
            return (predictor.version, predictor.tasks) if predictor else (0, {})

        if not learner:
            require(task)
        default = task and normal_name(task)
        yield Device(partial(_classify, station), describe, learner, admit, default, partial(_count, station))


def _answer(station: Station, picture: Picture, task: str | None) -> Prediction:
    with refusing(Code.NO_TASK):
        limits = {"max_pixels": MAX_PIXELS, "memory": station.budget.spare}
        ((found, crop),) = station.model.current.examine(picture, [Question(task)], **limits)
    station.drift.observe(found, Look.of(crop.pixels))
    return found


def _classify(station: Station, picture: Picture, task: str | None) -> Answer:
    found = _answer(station, picture, task)
    if found.label is None or found.class_id is None or found.confidence is None:
        remedy = " Ask for its counts with fb_count_begin, from FirmwareBridge 1.1 on." * hasattr(found, "counts")
        raise Refusal(Code.NO_TASK, f"The task gives a picture no single label.{remedy} It is {found.task!r}.")
    return Answer(
        found.task, found.class_id, found.label, found.confidence, found.unknown, found.version, found.verdict
    )


def _count(station: Station, picture: Picture, task: str | None) -> Counts:
    found = _answer(station, picture, task)
    if (counts := getattr(found, "counts", None)) is None:
        raise Refusal(Code.NO_TASK, f"{found.task!r} counts no objects. Name a task that does, or classify.")
    return Counts(list(counts.values()), found.version, found.verdict)
