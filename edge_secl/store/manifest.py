"""Reads and writes `store.json`: a format number and a hash, around the content that `format3.py` encodes."""

import json
import re
from pathlib import Path

from edge_secl.errors import StoreError
from edge_secl.store import format3
from edge_secl.store.migrations import MIGRATIONS
from edge_secl.store.tensors import json_digest
from edge_secl.store.versions import History

FORMAT = 3  # the one that is written


def dumps(history: History, tensors: Path) -> bytes:
    """Also saves, in `tensors`, every tensor that is not there yet."""
    body = {"format": FORMAT, **format3.encode(history, tensors)}
    return json.dumps(body | {"sha256": json_digest(body)}, separators=(",", ":")).encode()


def loads(path: Path, tensors: Path) -> History:
    try:
        body = json.loads(path.read_bytes())
        if body["format"] > FORMAT:
            raise StoreError(
                f"{path.parent} has store format {body['format']}, and this edge-secl reads up to {FORMAT}. "
                "Upgrade edge-secl to use it."
            )
        if body.pop("sha256") != json_digest(body):
            raise ValueError("its content does not match its hash")
        for older in range(body["format"], FORMAT):
            body = MIGRATIONS[older](body)
        return _checked(format3.decode(body, tensors))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise StoreError(
            f"{path} is damaged ({error}), or is not edge-secl's. Restore it from a copy of the store. "
            f"Until then, `edge-secl predict --model {path.with_name('model.onnx')}` still answers."
        ) from error


def _checked(history: History) -> History:
    """Refuse a history that was edited into nonsense.

    The hash shows damage, but not an edit that also recomputed the hash. Above all, no edited file name may make a
    write land outside the store.
    """
    if history.exported.keys() != {model.file for model in history.versions[-1].contents.models}:
        raise ValueError("its ONNX files are not those of its views")
    for contents in (version.contents for version in history.versions):
        if not contents.models or not all(re.fullmatch(r"model(-[a-z0-9-]+)?\.onnx", m.file) for m in contents.models):
            raise ValueError("a view has no proper file")
        if not all(isinstance(name, str) and name for name in (contents.method, *contents.order)):
            raise ValueError("its method or a task has no name")
        if sorted(contents.order) != sorted(task.name for model in contents.models for task in model.tasks):
            raise ValueError("its tasks are not those of its views")
    return history
