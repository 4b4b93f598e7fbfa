"""The capture folder. An image is in one of three places, and moves between them by renaming:

new/TASK/LABEL/               waiting
learning/VERSION/TASK/LABEL/  given to a `learn` that began when the store was at VERSION
learned/TASK/LABEL/           in the model

Files are named by their hash, so an image that is sent again is neither kept nor learned twice.
"""

import fcntl
import hashlib
import io
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import Image

from edge_secl.core.files import PARTIAL, flush_folder, write_whole
from edge_secl.core.names import checked_name
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.samples import split_named
from edge_secl.data.labels.tree import is_litter
from edge_secl.errors import EdgeSeclError, ImageError, ImageTooLargeError, InputError
from firmware_bridge.images import Picture
from firmware_bridge.messages import Code, Refusal

BLOCK = 4096  # files and folders are counted in whole blocks, or tiny ones could fill a disk below the limit
SPARE = 4 * BLOCK  # room kept for the folders that are made when images are moved
MAX_PIXELS = 25_000_000  # a small JPEG can claim far more than a device has memory to decode


@contextmanager
def refusing(bad_input: Code) -> Iterator[None]:
    """Give this package's errors the codes of the protocol."""
    try:
        yield
    except EdgeSeclError as error:
        codes = ((ImageTooLargeError, Code.TOO_LARGE), (ImageError, Code.BAD_IMAGE), (InputError, bad_input))
        raise Refusal(next((c for kind, c in codes if isinstance(error, kind)), Code.FAILED), str(error)) from error


def folder_name(name: str | None, what: str) -> str:
    """A name from the wire as one plain folder."""
    if not name:
        raise Refusal(Code.BAD_NAME, f"The {what} has no name. Give one in the request.")
    with refusing(Code.BAD_NAME):
        name = checked_name(name)
    if name.startswith(".") or "/" in name or "\\" in name:
        raise Refusal(Code.BAD_NAME, f"A {what} names a folder: use no / or \\, and no dot at the start.")
    if what == "label" and (split_named(name) or is_litter(name)):  # `learn` would skip it for ever
        raise Refusal(
            Code.BAD_NAME, f"`learn` would not read a folder called {name!r} as a class. Choose another label."
        )
    return name


class Captures:
    """The folder in which a board's pictures wait to be learned. It is not safe for several threads at once."""

    def __init__(self, root: Path, limit: int) -> None:
        self.root, self._limit = root.expanduser().absolute(), limit
        self._new, self._learning, self._learned = (self.root / name for name in ("new", "learning", "learned"))
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            self.lock = (self.root / "lock").open("a")
        except OSError as error:
            raise InputError(f"Cannot use {root}: {error.strerror}. Give --captures a writable folder.") from error
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            self.lock.close()
            raise InputError(
                f"Another bridge, or a `learn` that one started, is using {root}. Wait for it, or give another folder."
            ) from error
        self.recount()

    def close(self) -> None:
        self.lock.close()

    @property
    def free(self) -> int:
        return max(0, self._limit - self._used)

    def recount(self) -> None:
        self._used = 0
        for place in (self._new, self._learning, self._learned):
            for path in place.rglob("*"):
                with suppress(FileNotFoundError):  # the user may be clearing the folder
                    self._used += _on_disk(path.lstat().st_size)
        self.waiting = len(_images(self._new))

    def save(self, picture: Picture, task: str | None, label: str) -> int:
        """Returns how many images of this label wait."""
        task = folder_name(task, "task")
        place = Path(task, folder_name(label, "label"))
        data, suffix = _as_file(picture)
        name = place / (hashlib.sha256(data).hexdigest()[:24] + suffix)
        if not any((top / name).exists() for top in (self._new, self._learned, *self._learning.glob("*"))):
            self._write(self._new / name, data)
        return len(_images(self._new / place))

    def _write(self, path: Path, data: bytes) -> None:
        cost = _on_disk(len(data)) + BLOCK * sum(not folder.exists() for folder in path.parents[:3])
        if cost + SPARE > self.free:
            self.recount()
        if cost + SPARE > self.free:
            raise Refusal(Code.FULL, "The capture folder is full. Empty its learned/ folder, or raise --capture-limit.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, [data])
            flush_folder(path.parent)
        except OSError as error:
            raise Refusal(Code.FULL, f"Cannot save the image: {error.strerror}. Check the device's disk.") from error
        self._used, self.waiting = self._used + cost, self.waiting + 1

    def take(self, task: str, version: int) -> tuple[Path, int]:
        """Set a task's waiting images aside as a task folder, and count them. Later ones wait for the next time."""
        count = len(_images(self._new / task))
        if not count:
            raise Refusal(Code.NOTHING_NEW, f"No image waits to be learned. Save some for {task!r} first.")
        batch = self._learning / str(version) / task
        batch.parent.mkdir(parents=True, exist_ok=True)
        (self._new / task).rename(batch)
        for folder in (self._new, batch.parent, self._learning):
            flush_folder(folder)
        self.recount()
        return batch, count

    def settle(self, learned: Callable[[str, int], Collection[str]]) -> None:
        """Empty learning/: move images that were learned to learned/, and the rest back to new/.

        `learned` takes a task and a version, and returns the task's labels if it was learned after that version.
        """
        for batch in self._learning.glob("*/*"):
            if not batch.parent.name.isdecimal():
                continue
            labels = learned(batch.name, int(batch.parent.name))
            for path in _images(batch):
                target = (self._learned if path.parent.name in labels else self._new) / path.relative_to(batch.parent)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)
        for path in (*self._new.rglob("*" + PARTIAL), *self._learning.rglob("*" + PARTIAL)):
            if path.is_file():  # cut short by a loss of power
                path.unlink()
        for folder, _, _ in os.walk(self._learning, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()
        self.recount()


def _as_file(picture: Picture) -> tuple[bytes, str]:
    if isinstance(picture, bytes):
        with refusing(Code.BAD_IMAGE):
            load_pixels(picture, 16, max_pixels=MAX_PIXELS)  # check it now, while the board can take another
        return picture, ".jpg"
    Image.fromarray(picture).save(file := io.BytesIO(), "PNG")
    return file.getvalue(), ".png"


def _images(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.suffix != ".partial" and path.is_file()]


def _on_disk(size: int) -> int:
    return max(1, -(-size // BLOCK)) * BLOCK
