"""Converts the JSON of each released store format to that of the next. No tensor is read or changed.

The numbers here are the ones that the old release had in its code. They must stay, even if today's constants change.
"""

from edge_secl.kinds.gaussian import from_format_2 as gaussian_from_format_2
from edge_secl.kinds.kind import kind_named
from edge_secl.model.record import Record
from edge_secl.settings import DEFAULT_KIND
from edge_secl.store.format3 import Entry
from edge_secl.store.tensors import json_digest

NORMALISATION = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def from_format_1(body: Entry) -> Entry:
    """Format 1 had only one view and one kind of task."""
    parts, versions = dict(body["parts"]), []
    for entry in body["versions"]:
        old = entry["model"]
        view = {
            "trunk": old["trunk"],
            "family": "cnn" if old["trunk"].startswith("cnn") else "resnet",
            "fingerprint": old["fingerprint"],
            "outputs": old["cuts"],
            "pooled": old["pooled"],
            "width": old["size"],
            "height": old["size"],
            "pixel_min": 0,
            "pixel_max": old["pixel_max"],
        }
        parts[json_digest(view)] = view
        parts |= {key: parts[key] | {"kind": DEFAULT_KIND, "region": None} for key in old["tasks"]}
        verb, _, subject = entry["action"].partition(" ")
        models = [old | {"view": json_digest(view), "file": "model.onnx"}]
        order = [parts[key]["name"] for key in old["tasks"]]
        versions.append(entry | {"version": old["version"], "verb": verb, "subject": subject, "order": order})
        versions[-1]["models"] = models
    return {"exported": {"model.onnx": body["exported"]}, "versions": versions, "parts": parts}


def from_format_2(body: Entry) -> Entry:
    old, parts = body["parts"], {}
    for model in (model for version in body["versions"] for model in version["models"]):
        parts[model["view"]] = _view(old[model["view"]])
        parts |= {key: old[key] | {"stage": old[key]["level"]} for key in model["layers"]}
        parts |= {key: _task(old[key]) for key in model["tasks"]}
    return body | {"parts": parts, "versions": [version | {"name": None} for version in body["versions"]]}


def _view(old: Entry) -> Entry:
    network = old.get("network")
    trunk = NORMALISATION | (network or {}) | old | {"name": old["trunk"], "network": network, "tiles": 1}
    return {"trunk": trunk, "framing": old | {"size": (old["width"], old["height"]), "region": None}}


def _task(old: Entry) -> Entry:
    return old | {
        "pass_mark": old.get("pass_mark") and old["pass_mark"] | {"expected": []},
        "variation": old.get("variation") and old["variation"] | {"whole": False},
        **kind_named(old["kind"]).from_format_2(old),
        "gaussian": old["gaussian"] and gaussian_from_format_2(old["gaussian"]),
        "record": vars(Record()) | old["record"],
        "learned_in": 2,
        "nudged": False,
    }


MIGRATIONS = {1: from_format_1, 2: from_format_2}
