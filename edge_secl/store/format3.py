"""Store format 3. A view, layer or task that several versions share is described once, under `parts`.

A part is its dataclass, field by field; a task's `parameters` are those of its kind. So those fields are the format.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from edge_secl.kinds.kind import kind_named
from edge_secl.model.contents import Contents
from edge_secl.model.structure import Layer, Model, Task, View
from edge_secl.store.records import built
from edge_secl.store.tensors import json_digest, with_references, with_tensors
from edge_secl.store.versions import History, Verb, Version

Entry = dict[str, Any]


def decode(body: Entry, folder: Path) -> History:
    @cache
    def part(hint: type, key: str) -> Any:
        found = built(hint, with_tensors(body["parts"][key], folder))
        if isinstance(found, Task):
            return replace(found, parameters=built(kind_named(found.kind).parameters, found.parameters))
        return found

    def model(x: Entry) -> Model:
        layers, tasks = tuple(part(Layer, key) for key in x["layers"]), tuple(part(Task, key) for key in x["tasks"])
        return Model(part(View, x["view"]), x["method"], layers, tasks, tuple(x["capacity"]), x["version"], x["file"])

    versions = []
    for x in body["versions"]:
        contents = Contents(tuple(map(model, x["models"])), tuple(x["order"]), x["version"])
        versions.append(Version(contents, Verb(x["verb"]), x["subject"], x["time"], x["parent"]))
    return History(versions, body["exported"])


def encode(history: History, folder: Path) -> Entry:
    parts: Entry = {}

    @cache
    def part(value: View | Layer | Task) -> str:
        entry = with_references(value, folder)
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
            "order": x.contents.order,
            "models": list(map(model, x.contents.models)),
        }
        for x in history.versions
    ]
    return {"exported": history.exported, "versions": versions, "parts": parts}
