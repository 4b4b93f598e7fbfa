"""A store: `store.json`, the tensors that it names, and the `model.onnx` derived from them.

Replacing `store.json` is the only commit point. All else is flushed before it, so a failure leaves the old version.
"""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from filelock import FileLock, Timeout

from edge_secl.core import files
from edge_secl.core.files import file_digest
from edge_secl.errors import InputError, StoreError
from edge_secl.model.structure import Model
from edge_secl.store import manifest
from edge_secl.store.tensors import StoredTensor, tensors_in
from edge_secl.store.versions import History, Verb, Version
from edge_secl.tasks.graph import build_graph

KEPT_VERSIONS = 10


class Store:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("EDGE_SECL_STORE") or "edge-secl-store").expanduser().absolute()
        self.manifest_path = self.path / "store.json"
        self.onnx_path = self.path / "model.onnx"
        self.checkpoint_path = self.path / "checkpoint.safetensors"
        self._tensors = self.path / "tensors"

    def exists(self) -> bool:
        return self.manifest_path.is_file()

    def versions(self) -> list[Version]:
        """Oldest first; none for a store that does not exist yet."""
        return self._manifest().versions

    def load(self) -> Model:
        """The current model. Its tensors are read on demand."""
        self.require()
        return self.versions()[-1].model

    def require(self) -> None:
        if not self.exists():
            raise InputError(
                f"There is no store at {self.path}. Make one with `edge-secl learn --task-dir DIR`, "
                "or name yours with --store."
            )

    def size(self) -> int:
        """Bytes on disk, without `model.onnx`."""
        return sum(path.stat().st_size for path in (self.manifest_path, *self._tensors.glob("*.safetensors")))

    @contextmanager
    def writing(self, after: Sequence[Version] | None = None, wait: float = 2.0) -> Iterator[None]:
        """Be the one writer, and the first since the versions `after` were read.

        The short wait outlasts a reader that is repairing `model.onnx`.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. --store takes a folder.")
        self._refuse_orphans()
        lock = FileLock(self.path / "lock", timeout=wait)
        made = not self.path.exists()
        try:
            self._tensors.mkdir(parents=True, exist_ok=True)
            with ExitStack() as held:
                with files.naming(self.path):
                    held.enter_context(lock)
                if after is not None and _last_number(after) != _last_number(self.versions()):
                    raise Timeout(lock.lock_file)
                try:
                    yield
                finally:
                    with suppress(OSError, StoreError):
                        self._collect_garbage()
                        if made and not self.exists() and not self.checkpoint_path.exists():
                            self._tensors.rmdir()
                            Path(lock.lock_file).unlink()
                            self.path.rmdir()
        except Timeout as error:
            raise StoreError(f"Another edge-secl is changing {self.path}. Run this again when it is done.") from error
        except OSError as error:
            if not error.filename or not _related(Path(error.filename), self.path):
                raise
            raise self._write_fault(error) from error

    def commit(
        self,
        model: Model,
        verb: Verb,
        subject: str,
        *,
        history: Sequence[Version] | None = None,
        like: Version | None = None,
    ) -> Model:
        """Make `model` the current version, within `writing`.

        `history` replaces the earlier versions. `like` is the version that this one restores.
        """
        earlier = self.versions()
        last = _last_number(earlier)
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        version = Version(replace(model, version=last + 1), verb, subject, now, like.parent if like else last or None)
        with files.naming(self.path):
            self._publish([*(earlier if history is None else history), version][-KEPT_VERSIONS:])
        return version.model

    def repair(self) -> None:
        """Write `model.onnx` again if a crash left it old, or it is gone or damaged. A reader may be unable to."""
        if self.exists() and not self._exported():
            with suppress(StoreError), self.writing(wait=0), files.naming(self.path):
                if not self._exported():
                    self._publish(self.versions())

    def _exported(self) -> bool:
        return self.onnx_path.is_file() and file_digest(self.onnx_path) == self._manifest().exported

    def _manifest(self) -> History:
        try:
            return manifest.loads(self.manifest_path, self._tensors) if self.exists() else History()
        except OSError as error:
            raise StoreError(f"Cannot read {self.manifest_path}: {error.strerror}. Check its permissions.") from error

    def _publish(self, versions: list[Version]) -> None:
        graph = build_graph(versions[-1].model)
        exported = files.stage(self.onnx_path, graph.chunks(["image"], graph.outputs or ["image"]))
        files.stage(self.manifest_path, [manifest.dumps(History(versions, exported), self._tensors)])
        for folder in (self._tensors, self.path, self.path.parent):
            with suppress(PermissionError):  # a parent that may not be listed
                files.flush_folder(folder)
        files.publish(self.manifest_path)
        try:
            files.flush_folder(self.path)
            files.publish(self.onnx_path)
            files.flush_folder(self.path)
        except OSError as error:
            raise StoreError(
                f"Version {versions[-1].model.version} is in {self.path}, but model.onnx could not be replaced "
                f"({error.strerror}). Check the disk; the next edge-secl command writes it again."
            ) from error

    def _collect_garbage(self) -> None:
        parts = {part for v in self.versions() for part in (*v.model.layers, *v.model.tasks)}
        live = {tensor.path for tensor in tensors_in(list(parts)) if isinstance(tensor, StoredTensor)}
        staged = map(files.partial_path, (self.manifest_path, self.onnx_path, self.checkpoint_path))
        for path in (*self._tensors.glob("[0-9a-f]" * 64 + ".safetensors*"), *staged):
            if path not in live:
                path.unlink(missing_ok=True)

    def _refuse_orphans(self) -> None:
        """A first commit would overwrite a model.onnx, and sweep away tensors, that are all the user has left."""
        if self.onnx_path.exists() and not self.exists():
            raise StoreError(
                f"{self.path} has a model.onnx but no store.json. Restore store.json from a copy, "
                "or give another folder as --store."
            )

    def _write_fault(self, error: OSError) -> StoreError:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cause = f"The disk that holds {self.path} is full. Free some space and run the command again."
        elif error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            cause = f"{self.path} is read-only. Make it writable, or copy it and name the copy with --store."
        else:
            cause = f"Could not write to {self.path}: {error.strerror or error}. Check the disk and run this again."
        return StoreError(f"{cause} The model is as it was.")


def _related(path: Path, store: Path) -> bool:
    """In the store, or a folder that had to be made for it."""
    return path.is_relative_to(store) or store.is_relative_to(path)


def _last_number(versions: Sequence[Version]) -> int:
    return versions[-1].model.version if versions else 0
