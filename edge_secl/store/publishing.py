"""Puts a new version on disk.

The version counts from the moment that `store.json` is replaced. Everything that it names is flushed before then.
"""

import errno
import hashlib
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edge_secl.core import files
from edge_secl.errors import StoreError
from edge_secl.kinds.graph import build_graph
from edge_secl.model.structure import Model
from edge_secl.store import manifest, tidying
from edge_secl.store.tensors import StoredTensor, tensors_in
from edge_secl.store.versions import History

MANIFEST = "store.json"
# Blank space at the end of store.json. On a full disk, freeing it makes room to write the next store.json.
SPARE = b" " * (16 << 10)


def publish(folder: Path, history: History, rewritten: Collection[str]) -> None:
    """Commit `history`, and write the `rewritten` ONNX files anew. `history.exported` still has their old hashes."""
    models = [model for model in history.versions[-1].contents.models if model.file in rewritten]
    digests = {model.file: files.stage(folder / model.file, _onnx(model)) for model in models}
    for name in _dropped(history):
        (folder / (name + tidying.DROPPED)).touch()
    _commit(folder, history, digests, SPARE)
    with _after_commit(folder, history):
        for name in digests:
            tidying.set_aside(folder / name)
            files.publish(folder / name)


def publish_on_full_disk(folder: Path, before: History, history: History, rewritten: Collection[str]) -> None:
    """Like `publish`, but it first deletes the old ONNX files to make room.

    They can be built again from the tensors.
    """
    sweep(folder, before)
    lenders = {*rewritten, *_dropped(history)}
    if _size(folder, lenders) < 2 * _size(folder, [MANIFEST]):
        lenders |= before.exported.keys()
    models = [model for model in history.versions[-1].contents.models if model.file in lenders]
    digests, needed = {}, 0
    for model in models:
        digest = hashlib.sha256()
        for chunk in _onnx(model):
            digest.update(chunk)
            needed += len(chunk)
        digests[model.file] = digest.hexdigest()
    if needed > _size(folder, lenders) + shutil.disk_usage(folder).free + len(SPARE) // 2:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))
    _check_room_comes_back(folder / MANIFEST)
    try:
        for name in lenders:
            tidying.remove_onnx(folder / name)
        _commit(folder, history, digests, b"")
    except OSError:
        sweep(folder, before)
        _write_missing(folder, before)
        raise
    with _after_commit(folder, history):
        sweep(folder, history)
        _write_missing(folder, history)


def sweep(folder: Path, history: History) -> None:
    parts = {x for v in history.versions for m in v.contents.models for x in (m.view, *m.layers, *m.tasks)}
    stored = {tensor for tensor in tensors_in(list(parts)) if isinstance(tensor, StoredTensor)}
    tensors = {tensor.path for tensor in stored}
    tidying.sweep(folder, tensors | {folder / m.file for v in history.versions[-1:] for m in v.contents.models})


def _write_missing(folder: Path, history: History) -> None:
    for model in history.versions[-1].contents.models:
        if not (folder / model.file).exists():
            files.write_whole(folder / model.file, _onnx(model))


def _size(folder: Path, names: Collection[str]) -> int:
    return sum((folder / name).stat().st_size for name in names if (folder / name).is_file())


def _commit(folder: Path, history: History, digests: dict[str, str], spare: bytes) -> None:
    known = history.exported | digests
    exported = {model.file: known[model.file] for model in history.versions[-1].contents.models}
    files.stage(folder / MANIFEST, [manifest.dumps(History(history.versions, exported), folder / "tensors"), spare])
    for flushed in (folder / "tensors", folder, folder.parent):
        with suppress(PermissionError):  # a parent that may not be listed
            files.flush_folder(flushed)
    files.publish(folder / MANIFEST)


@contextmanager
def _after_commit(folder: Path, history: History) -> Iterator[None]:
    try:
        files.flush_folder(folder)
        yield
        files.flush_folder(folder)
    except OSError as error:
        raise StoreError(
            f"Version {history.versions[-1].contents.version} is in {folder}, but its ONNX file could not be replaced "
            f"({error.strerror}). Check the disk; the next edge-secl command writes it again."
        ) from error


def _check_room_comes_back(path: Path) -> None:
    """Check that freeing space really gives room, by freeing `SPARE` and writing it again.

    It gives none on a disk where root has filled the share that is reserved for it.
    """
    if path.read_bytes().endswith(SPARE):
        os.truncate(path, path.stat().st_size - len(SPARE))
        with path.open("ab") as file:
            file.write(SPARE)
            file.flush()
            os.fsync(file.fileno())


def _dropped(history: History) -> set[str]:
    return history.exported.keys() - {model.file for model in history.versions[-1].contents.models}


def _onnx(model: Model) -> Iterator[bytes]:
    graph = build_graph(model)
    return graph.chunks(["image"], graph.outputs or ["image"])
