"""Store format 3. A view, layer, task or open lesson that several versions share is described once, under `parts`.

A part is its dataclass, field by field; a task's `parameters` are those of its kind. So those fields are the format.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from edge_secl.kinds.kind import Kind, kind_named
from edge_secl.model.contents import Contents
from edge_secl.model.ledger import Lesson
from edge_secl.model.structure import Layer, Model, Task, View
from edge_secl.store.records import built
from edge_secl.store.tensors import json_digest, with_references, with_tensors
from edge_secl.store.versions import History, Verb, Version

Entry = dict[str, Any]


def decode(body: Entry, folder: Path) -> History:
    @cache
    def part(hint: type, key: str) -> Any:
        return built(hint, with_tensors(body["parts"][key], folder))

    @cache
    def lesson(key: str, kind: Kind) -> Lesson:
        return replace(part(Lesson, key), added=built(kind.added, part(Lesson, key).added))

    @cache
    def task(key: str) -> Task:
        entry = body["parts"][key]
        found, kind = part(Task, key), kind_named(entry["kind"])
        if ledger := found.ledger:
            approved = ledger.approved
            approved = approved and replace(approved, parameters=built(kind.parameters, approved.parameters))
            ledger = replace(
                ledger, approved=approved, open=tuple(lesson(x, kind) for x in entry.get("open_lessons", ()))
            )
        return replace(found, parameters=built(kind.parameters, found.parameters), ledger=ledger)

    def model(x: Entry) -> Model:
        layers, tasks = tuple(part(Layer, key) for key in x["layers"]), tuple(map(task, x["tasks"]))
        return Model(part(View, x["view"]), x["method"], layers, tasks, tuple(x["capacity"]), x["version"], x["file"])

    versions = []
    for x in body["versions"]:
        contents = Contents(tuple(map(model, x["models"])), tuple(x["order"]), x["version"])
        versions.append(Version(contents, Verb(x["verb"]), x["subject"], x["time"], x["parent"], x["name"]))
    return History(versions, body["exported"])


def encode(history: History, folder: Path) -> Entry:
    parts: Entry = {}

    @cache
    def part(value: View | Layer | Task | Lesson) -> str:
        lessons = {}
        if isinstance(value, Task) and value.ledger:
            lessons = {"open_lessons": list(map(part, value.ledger.open))}
            value = replace(value, ledger=replace(value.ledger, open=()))
        entry = with_references(value, folder) | lessons
        parts[key := json_digest(entry)[:16]] = entry
        return key

    def model(x: Model) -> Entry:
        return {
            "file": x.file,
            "version": x.version,
            "view": part(x.view),
            "method": x.method,
            "capacity": x.capacity,
            "layers": list(map(part, x.layers)),
            "tasks": list(map(part, x.tasks)),
        }

    versions = [
        {
            "version": x.contents.version,
            "verb": x.verb.value,
            "subject": x.subject,
            "time": x.time,
            "parent": x.parent,
            "name": x.name,
            "order": x.contents.order,
            "models": list(map(model, x.contents.models)),
        }
        for x in history.versions
    ]
    return {"exported": history.exported, "versions": versions, "parts": parts}
