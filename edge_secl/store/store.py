"""A store: `store.json`, the tensors that it names, and an ONNX file for each view, derived from them.

One writer changes it at a time, and a failure leaves the old version. Readers take no lock.
"""

import errno
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timezone
from itertools import chain, count
from pathlib import Path

from filelock import FileLock, Timeout

from edge_secl.core import files
from edge_secl.core.files import file_digest
from edge_secl.errors import InputError, StoreBusyError, StoreError
from edge_secl.model.contents import Contents
from edge_secl.model.structure import FIRST_FILE, Link, Model
from edge_secl.store import manifest, publishing, retention, tidying
from edge_secl.store.tensors import hold, save
from edge_secl.store.versions import History, Verb, Version

FREEING = (Verb.FORGET, Verb.ROLLBACK)  # changes that free space, and so must work on a full disk


class Store:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path or os.environ.get("EDGE_SECL_STORE") or "edge-secl-store").expanduser().absolute()
        self.manifest_path = self.path / publishing.MANIFEST
        self.onnx_path = self.path / FIRST_FILE
        self._tensors = self.path / "tensors"
        self._is_writer = False
        self._last_read: tuple[str, History] | None = None  # a writer's cache, since each change reads it often

    @property
    def checkpoint_path(self) -> Path:
        """Where training keeps its checkpoint. Any file that is there is one that we wrote."""
        return tidying.checkpoint_path(self.path)

    def exists(self) -> bool:
        return self.manifest_path.is_file()

    def versions(self) -> list[Version]:
        """Oldest first; none for a store that does not exist yet."""
        return self._manifest().versions

    def contents(self) -> Contents:
        """The current version. Its tensors are read on demand, and stay readable whatever a writer removes."""
        self.require()
        contents = self.versions()[-1].contents
        while not self._is_writer and not hold(contents):
            if (newer := self.versions()[-1].contents).version == contents.version:
                break  # the file is lost, and whoever reads it will say so
            contents = newer
        return contents

    def load(self, task: str | None = None) -> Model:
        """The current model that holds `task`, or the store's first model."""
        return self.contents().models[0] if task is None else self.contents().model_of(task)

    def require(self) -> None:
        if not self.exists():
            raise InputError(
                f"There is no store at {self.path}. Make one with `edge-secl learn --task-dir DIR`, "
                "or name yours with --store."
            )

    def size(self) -> int:
        """Bytes on disk, without the ONNX files."""
        total = 0
        for path in (self.manifest_path, *self._tensors.glob("*.safetensors")):
            with suppress(FileNotFoundError):  # a writer has just removed it
                total += path.stat().st_size
        return total

    @contextmanager
    def writing(self, after: Sequence[Version] | None = None, wait: float = 2.0) -> Iterator[None]:
        """Hold the store's lock. It fails if another writer has it, or has changed the store since `after` was read.

        The default `wait` is long enough for a reader to finish repairing `model.onnx`.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. --store takes a folder.")
        self._refuse_orphans()
        lock = FileLock(tidying.lock_path(self.path), timeout=wait)
        made = not self.path.exists()
        try:
            self._tensors.mkdir(parents=True, exist_ok=True)
            with ExitStack() as held:
                with files.naming(self.path):
                    held.enter_context(lock)
                if after is not None and _last_number(after) != _last_number(self.versions()):
                    raise Timeout(lock.lock_file)
                try:
                    self._is_writer = True
                    yield
                finally:
                    with suppress(OSError, StoreError):
                        publishing.sweep(self.path, self._manifest())
                        if made and not self.exists() and not self.checkpoint_path.exists():
                            self._tensors.rmdir()
                            Path(lock.lock_file).unlink()
                            self.path.rmdir()
                    self._is_writer = False
        except Timeout as error:
            message = f"Another edge-secl is changing {self.path}. Run this again when it is done."
            raise StoreBusyError(message) from error
        except OSError as error:
            if not error.filename or not _related(Path(error.filename), self.path):
                raise
            raise self._write_fault(error) from error

    def set_down(self, model: Model) -> Model:
        """`model` with its layers' weights on disk and no longer in memory, within `writing`.

        Unless it is committed, they are removed when the writing ends.
        """

        def stored(link: Link) -> Link:
            return link if link.weight is None else replace(link, weight=save(link.weight, self._tensors))

        return replace(model, layers=tuple(replace(x, links=tuple(map(stored, x.links))) for x in model.layers))

    def commit(
        self,
        contents: Contents,
        verb: Verb,
        subject: str,
        *,
        history: Sequence[Version] | None = None,
        like: Version | None = None,
        name: str | None = None,
    ) -> Contents:
        """Make `contents` the current version, within `writing`.

        `history` replaces the earlier versions. `like` is the version that this one restores. With a
        `name`, it is kept for good.
        """
        before = self._manifest()
        number = _last_number(before.versions) + 1
        current = {(m.file, m.version) for v in before.versions[-1:] for m in v.contents.models}
        models = []
        for model in contents.models:  # a view's file is large, so only those that changed are written again
            if len(contents.models) == 1 or (model.file, model.version) not in current:
                is_ours = model.file in (FIRST_FILE, *before.exported)
                file = model.file if is_ours else self._free_name(model, contents)
                model = replace(model, version=number, file=file)
            models.append(model)
        contents = replace(contents, models=tuple(models), version=number)
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        version = Version(contents, verb, subject, now, like.parent if like else number - 1 or None, name)
        versions = retention.kept([*(before.versions if history is None else history), version])
        if verb not in FREEING:
            versions = retention.within_bounds(versions)
        changed = {model.file for model in models if model.version == number}
        with files.naming(self.path):
            after, rewritten = History(versions, before.exported), changed | self._stale(before, skip=changed)
            try:
                publishing.publish(self.path, after, rewritten)
            except OSError as error:
                if verb not in FREEING or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                publishing.publish_on_full_disk(self.path, before, after, rewritten)
        return versions[-1].contents

    def repair(self) -> None:
        """Finish a write that a crash cut short, and replace a lost or damaged ONNX file.

        It also folds in the lessons that have been open too long. It does nothing if the store is locked or read-only.
        """
        history = self._manifest()
        if self._stale(history) or retention.due(history.versions) or any(self.path.glob("*" + tidying.DROPPED)):
            with suppress(StoreError), self.writing(wait=0), files.naming(self.path):
                history = self._manifest()
                if (stale := self._stale(history)) or retention.due(history.versions):
                    publishing.publish(
                        self.path, replace(history, versions=retention.within_bounds(history.versions)), stale
                    )

    def _stale(self, history: History, skip: Collection[str] = ()) -> set[str]:
        return {
            name for name, digest in history.exported.items() if name not in skip and not _has(self.path / name, digest)
        }

    def _free_name(self, model: Model, contents: Contents) -> str:
        """A name for the model's ONNX file that no file has: its earlier name, or else `model-<trunk>-<size>.onnx`."""
        trunk = "-".join(re.findall("[a-z0-9]+", model.trunk.name.lower()))[:40] or "trunk"
        stem = f"model-{trunk}-{model.view.framing.size}"
        names = (f"{stem}.onnx" if i == 1 else f"{stem}-{i}.onnx" for i in count(1))
        taken = {other.file for other in contents.models if other is not model}
        free = (name for name in chain([model.file], names) if name and name not in taken)
        return next(name for name in free if not os.path.lexists(self.path / name))

    def _manifest(self) -> History:
        try:
            if not self.exists():
                return History()
            if not self._is_writer:
                return manifest.loads(self.manifest_path, self._tensors)
            digest = file_digest(self.manifest_path)
            if not self._last_read or self._last_read[0] != digest:
                self._last_read = digest, manifest.loads(self.manifest_path, self._tensors)
            return self._last_read[1]
        except OSError as error:
            raise StoreError(f"Cannot read {self.manifest_path}: {error.strerror}. Check its permissions.") from error

    def _refuse_orphans(self) -> None:
        """Refuse a folder that has lost its store.json. A commit would destroy the model and tensors that are left."""
        if os.path.lexists(self.onnx_path) and not self.exists():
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


def _has(path: Path, digest: str) -> bool:
    try:
        return path.is_file() and file_digest(path) == digest
    except FileNotFoundError:  # a writer has just removed it
        return False


def _related(path: Path, store: Path) -> bool:
    """Whether `path` is inside the store, or is one of the folders above it."""
    return path.is_relative_to(store) or store.is_relative_to(path)


def _last_number(versions: Sequence[Version]) -> int:
    return versions[-1].contents.version if versions else 0
