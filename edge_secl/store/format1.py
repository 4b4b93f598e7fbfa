"""Store format 1, which is only read. A layer or task that several versions share is described once, under `parts`."""

from functools import cache
from pathlib import Path
from typing import Any

from edge_secl.core.framing import Framing, Size
from edge_secl.model.contents import Contents
from edge_secl.model.record import Record
from edge_secl.model.structure import FIRST_FILE, Gaussian, Head, Layer, Link, Model, Tap, Task, Trunk, View
from edge_secl.store.tensors import with_tensors
from edge_secl.store.versions import History, Verb, Version

Entry = dict[str, Any]


def decode(body: Entry, folder: Path) -> History:
    layer = cache(lambda key: read_layer(with_tensors(body["parts"][key], folder)))
    task = cache(lambda key: read_task(with_tensors(body["parts"][key], folder)))
    versions = []
    for entry in body["versions"]:
        m = entry["model"]
        family = "cnn" if m["trunk"].startswith("cnn") else "resnet"
        trunk = Trunk(m["trunk"], family, m["fingerprint"], tuple(m["cuts"]), tuple(m["pooled"]))
        parts = tuple(map(layer, m["layers"])), tuple(map(task, m["tasks"]))
        view = View(trunk, Framing(Size(m["size"], m["size"]), 0, m["pixel_max"]))
        model = Model(view, m["method"], *parts, tuple(m["capacity"]), m["version"], FIRST_FILE)
        contents = Contents((model,), tuple(each.name for each in model.tasks), model.version)
        verb, _, subject = entry["action"].partition(" ")
        versions.append(Version(contents, Verb(verb), subject, entry["time"], entry["parent"]))
    return History(versions, {FIRST_FILE: body["exported"]})


def read_layer(x: Entry) -> Layer:
    links = tuple(Link(link["source"], link["weight"], link["stride"], link["padding"]) for link in x["links"])
    return Layer(x["name"], links, x["bias"], x["pool"] and tuple(x["pool"]), x["block"], x["level"], x["extras"])


def read_head(x: Entry) -> Head:
    taps = tuple(Tap(tap["source"], tap["reduce"], tap["weight"]) for tap in x["taps"])
    return Head(taps, x["bias"], x["scale"], x["extras"])


def read_gaussian(x: Entry) -> Gaussian:
    return Gaussian(x["counts"], x["means"], x["variance"], x["factor"], x["reach"], x.get("shrinkage", 0.5))


def read_task(x: Entry) -> Task:
    heads, gaussian = tuple(map(read_head, x["heads"])), x["gaussian"] and read_gaussian(x["gaussian"])
    record = Record(**x["record"] | {key: tuple(x["record"][key]) for key in ("trained", "kept", "added")})
    names = x["name"], x["output"], tuple(x["classes"])
    return Task(*names, heads, x["block"], tuple(x["reads"]), gaussian, x["threshold"], x["importance"], record)
