"""Store format 1, key by key. A layer or task that several versions share is described once, under `parts`."""

from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from edge_secl.model.record import Record
from edge_secl.model.structure import Gaussian, Head, Layer, Link, Model, Tap, Task, Trunk, View
from edge_secl.store.tensors import json_digest, with_references, with_tensors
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
        model = Model(View(trunk, m["size"], m["pixel_max"]), m["method"], *parts, tuple(m["capacity"]), m["version"])
        verb, _, subject = entry["action"].partition(" ")
        versions.append(Version(model, Verb(verb), subject, entry["time"], entry["parent"]))
    return History(versions, body["exported"])


def read_layer(x: Entry) -> Layer:
    links = tuple(Link(link["source"], link["weight"], link["stride"], link["padding"]) for link in x["links"])
    return Layer(x["name"], links, x["bias"], x["pool"] and tuple(x["pool"]), x["block"], x["level"], x["extras"])


def read_head(x: Entry) -> Head:
    taps = tuple(Tap(tap["source"], tap["reduce"], tap["weight"]) for tap in x["taps"])
    return Head(taps, x["bias"], x["scale"], x["extras"])


def read_task(x: Entry) -> Task:
    g, heads = x["gaussian"], tuple(map(read_head, x["heads"]))
    gaussian = g and Gaussian(g["counts"], g["means"], g["variance"], g["factor"], g["reach"])
    record = Record(**x["record"] | {key: tuple(x["record"][key]) for key in ("trained", "kept", "added")})
    names = x["name"], x["output"], tuple(x["classes"])
    return Task(*names, heads, x["block"], tuple(x["reads"]), gaussian, x["threshold"], x["importance"], record)


def encode(history: History, folder: Path) -> Entry:
    parts: Entry = {}

    @cache
    def key(part: Layer | Task) -> str:
        entry = with_references(write_layer(part) if isinstance(part, Layer) else write_task(part), folder)
        parts[name := json_digest(entry)[:16]] = entry
        return name

    versions = []
    for version in history.versions:
        m, view, trunk = version.model, version.model.view, version.model.trunk
        model: Entry = {"trunk": trunk.name, "size": view.size, "method": m.method, "pixel_max": view.pixel_max}
        model |= {"fingerprint": trunk.fingerprint, "layers": [*map(key, m.layers)], "tasks": [*map(key, m.tasks)]}
        model |= {"pooled": trunk.pooled, "cuts": trunk.outputs, "capacity": m.capacity, "version": m.version}
        versions.append({"action": version.action, "time": version.time, "parent": version.parent, "model": model})
    return {"exported": history.exported, "versions": versions, "parts": parts}


def write_layer(x: Layer) -> Entry:
    links = [{"source": i.source, "weight": i.weight, "stride": i.stride, "padding": i.padding} for i in x.links]
    entry = {"name": x.name, "links": links, "bias": x.bias, "pool": x.pool}
    return entry | {"block": x.block, "level": x.stage, "extras": x.extras}


def write_head(x: Head) -> Entry:
    taps = [{"source": tap.source, "reduce": tap.reduce, "weight": tap.weight} for tap in x.taps]
    return {"taps": taps, "bias": x.bias, "scale": x.scale, "extras": x.extras}


def write_task(x: Task) -> Entry:
    g = x.gaussian
    tensors = g and {"counts": g.counts, "means": g.means, "variance": g.variance, "factor": g.factor}
    entry: Entry = {"name": x.name, "output": x.output, "classes": x.classes, "heads": [*map(write_head, x.heads)]}
    entry |= {"block": x.block, "reads": x.reads, "gaussian": g and tensors and tensors | {"reach": g.novelty_scale}}
    return entry | {"threshold": x.threshold, "importance": x.importance, "record": asdict(x.record)}
