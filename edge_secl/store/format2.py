"""Store format 2, key by key. A layer, task or view that several versions share is described once, under `parts`."""

from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from edge_secl.core.framing import Framing, Region, Size
from edge_secl.core.variation import Variation
from edge_secl.model.contents import Contents
from edge_secl.model.lessons import Blend, Evidence, Lessons, Lineage, Totals
from edge_secl.model.network import Network
from edge_secl.model.pass_mark import PassMark, Tuning
from edge_secl.model.structure import Detector, Gaussian, Head, Layer, Model, Task, Trunk, View
from edge_secl.store import format1
from edge_secl.store.format1 import Entry
from edge_secl.store.tensors import json_digest, with_references, with_tensors
from edge_secl.store.versions import History, Verb, Version


def decode(body: Entry, folder: Path) -> History:
    view = cache(lambda key: read_view(with_tensors(body["parts"][key], folder)))
    layer = cache(lambda key: format1.read_layer(with_tensors(body["parts"][key], folder)))
    task = cache(lambda key: read_task(with_tensors(body["parts"][key], folder)))

    def model(x: Entry) -> Model:
        parts = tuple(map(layer, x["layers"])), tuple(map(task, x["tasks"]))
        return Model(view(x["view"]), x["method"], *parts, tuple(x["capacity"]), x["version"], x["file"])

    versions = []
    for x in body["versions"]:
        contents = Contents(tuple(map(model, x["models"])), tuple(x["order"]), x["version"])
        versions.append(Version(contents, Verb(x["verb"]), x["subject"], x["time"], x["parent"]))
    return History(versions, body["exported"])


def read_view(x: Entry) -> View:
    trunk = Trunk(x["trunk"], x["family"], x["fingerprint"], tuple(x["outputs"]), tuple(x["pooled"]))
    if network := x.get("network"):
        trunk = replace(trunk, mean=tuple(network["mean"]), std=tuple(network["std"]), network=read_network(network))
    return View(trunk, Framing(Size(x["width"], x["height"]), x["pixel_min"], x["pixel_max"]))


def read_network(x: Entry) -> Network:
    shapes = {name: tuple(shape) for name, shape in x["shapes"].items()}
    return Network(x["skeleton"], x["weights"], shapes, x["macs"], x["widest"], x["opset"])


def read_task(x: Entry) -> Task:
    task = replace(format1.read_task(x), kind=x["kind"], region=x["region"] and Region(**x["region"]))
    task = replace(task, pass_mark=read_pass_mark(x["pass_mark"])) if "pass_mark" in x else task
    if variation := x.get("variation"):
        task = replace(task, variation=Variation(tuple(variation["ways"]), tuple(variation["proportions"])))
    task = replace(task, lessons=read_lessons(x["lessons"])) if x.get("lessons") else task
    return replace(task, detector=read_detector(x["detector"])) if "detector" in x else task


def read_pass_mark(x: Entry) -> PassMark:
    return PassMark(tuple(x["good"]), x["value"], x["tuning"] and Tuning(**x["tuning"]))


def read_detector(x: Entry) -> Detector:
    centres, marks = (x["centres"], x["slack"]), (x["pass_mark"], x["faintest"])
    return Detector(tuple(x["sources"]), x["mean"], x["projection"], *centres, x["good"], *marks)


def read_totals(x: Entry) -> Totals:
    return Totals(int(x["checksum"]), tuple(x["keys"]), tuple(x["taught"]), format1.read_gaussian(x["gaussian"]))


def read_lessons(x: Entry) -> Lessons:
    bases = tuple(map(read_totals, x["bases"]))
    return Lessons(
        tuple(x["keys"]),
        tuple(x["class_ids"]),
        tuple(x["taught"]),
        x["learned_rows"],
        Lineage(x["origin"], x["ids"], int(x["checksum"]), x["place"], bases, tuple(x["forgotten"])),
        Evidence(x["distances"], x["losses"], x["sharpness"]),
        x["blend"] and Blend(x["blend"]["share"], format1.read_head(x["blend"]["offset"]), x["blend"]["least"]),
    )


def encode(history: History, folder: Path) -> Entry:
    parts: Entry = {}

    def stored(entry: Entry) -> str:
        entry = with_references(entry, folder)
        parts[key := json_digest(entry)[:16]] = entry
        return key

    view = cache(lambda x: stored(write_view(x)))
    layer = cache(lambda x: stored(write_layer(x)))
    task = cache(lambda x: stored(write_task(x)))

    def model(x: Model) -> Entry:
        return {
            "file": x.file,
            "version": x.version,
            "view": view(x.view),
            "method": x.method,
            "capacity": x.capacity,
            "layers": list(map(layer, x.layers)),
            "tasks": list(map(task, x.tasks)),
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


def write_view(x: View) -> Entry:
    return {
        "trunk": x.trunk.name,
        "family": x.trunk.family,
        "fingerprint": x.trunk.fingerprint,
        "outputs": x.trunk.outputs,
        "pooled": x.trunk.pooled,
        "width": x.framing.size.width,
        "height": x.framing.size.height,
        "pixel_min": x.framing.pixel_min,
        "pixel_max": x.framing.pixel_max,
        "network": x.trunk.network and {"mean": x.trunk.mean, "std": x.trunk.std, **write_network(x.trunk.network)},
    }


def write_network(x: Network) -> Entry:
    sizes = {"shapes": x.shapes, "macs": x.macs, "widest": x.widest}
    return {"skeleton": x.skeleton, "weights": x.weights, "opset": x.opset, **sizes}


def write_layer(x: Layer) -> Entry:
    return {
        "name": x.name,
        "links": [{"source": i.source, "weight": i.weight, "stride": i.stride, "padding": i.padding} for i in x.links],
        "bias": x.bias,
        "pool": x.pool,
        "block": x.block,
        "level": x.stage,
        "extras": x.extras,
    }


def write_head(x: Head) -> Entry:
    taps = [{"source": tap.source, "reduce": tap.reduce, "weight": tap.weight} for tap in x.taps]
    return {"taps": taps, "bias": x.bias, "scale": x.scale, "extras": x.extras}


def write_gaussian(x: Gaussian) -> Entry:
    tensors = {"counts": x.counts, "means": x.means, "variance": x.variance, "factor": x.factor}
    return {**tensors, "reach": x.novelty_scale, "shrinkage": x.shrinkage}


def write_detector(x: Detector) -> Entry:
    return {
        "sources": x.sources,
        "mean": x.mean,
        "projection": x.projection,
        "centres": x.centres,
        "slack": x.slack,
        "good": x.good,
        "pass_mark": x.pass_mark,
        "faintest": x.faintest,
    }


def write_totals(x: Totals) -> Entry:
    return {"checksum": str(x.checksum), "keys": x.keys, "taught": x.taught, "gaussian": write_gaussian(x.gaussian)}


def write_lessons(x: Lessons) -> Entry:
    """Checksums are text, because many JSON readers round a number of 64 bits."""
    return {
        "keys": x.keys,
        "class_ids": x.class_ids,
        "taught": x.taught,
        "learned_rows": x.learned_rows,
        "origin": x.lineage.origin,
        "ids": x.lineage.ids,
        "checksum": str(x.lineage.checksum),
        "place": x.lineage.place,
        "bases": list(map(write_totals, x.lineage.bases)),
        "forgotten": x.lineage.forgotten,
        "distances": x.evidence.distances,
        "losses": x.evidence.losses,
        "sharpness": x.evidence.sharpness,
        "blend": x.blend and {"share": x.blend.share, "offset": write_head(x.blend.offset), "least": x.blend.least},
    }


def write_task(x: Task) -> Entry:
    return {
        "name": x.name,
        "output": x.output,
        "kind": x.kind,
        "classes": x.classes,
        "region": x.region and asdict(x.region),
        "variation": x.variation and asdict(x.variation),
        "heads": list(map(write_head, x.heads)),
        "block": x.block,
        "reads": x.reads,
        "gaussian": x.gaussian and write_gaussian(x.gaussian),
        "threshold": x.threshold,
        "importance": x.importance,
        "lessons": x.lessons and write_lessons(x.lessons),
        "record": asdict(x.record),
        **({"pass_mark": asdict(x.pass_mark)} if x.pass_mark else {}),
        **({"detector": write_detector(x.detector)} if x.detector else {}),
    }
