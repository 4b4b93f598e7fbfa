"""A folder or a zip as one tree of names, without the files that operating systems leave about."""

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from edge_secl.data.images.headers import SUFFIXES
from edge_secl.data.images.sources import Archive, File, Member, Source
from edge_secl.errors import InputError

MAX_FILES = 1_000_000
MAX_DEPTH = 40
MAX_UNPACKED_BYTES = 500 * 10**9
_MAX_ZIP_INDEX_BYTES = 256 << 20
_LITTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "__pycache__", "$recycle.bin", "#recycle", "icon\r"}
_LITTER |= {"system volume information", "lost+found", "edge-secl-store"}
_PART = "Give the folder of one task, or a part of the data."


@dataclass(slots=True)
class Folder:
    name: str
    path: str
    folders: dict[str, "Folder"] = field(default_factory=dict)
    images: list[File] = field(default_factory=list)  # by their suffix
    others: list[File] = field(default_factory=list)
    masks: list[File] = field(default_factory=list)  # image files that `masks.set_masks_aside` took out of `images`
    count: int = 0  # images here and below

    def walk(self) -> Iterator["Folder"]:
        yield self
        for folder in self.folders.values():
            yield from folder.walk()

    def all_images(self) -> Iterator[File]:
        return (image for folder in self.walk() for image in folder.images)

    def filled(self) -> list["Folder"]:
        return [folder for folder in self.folders.values() if folder.count]

    def recount(self) -> int:
        self.count = len(self.images) + sum(folder.recount() for folder in self.folders.values())
        return self.count

    def add(self, name: str, source: File) -> None:
        (self.images if suffix(name) in SUFFIXES else self.others).append(source)

    def child(self, name: str) -> "Folder":
        if name not in self.folders:
            self.folders[name] = Folder(name, self.below(name))
        return self.folders[name]

    def below(self, name: str) -> str:
        return name if self.path == "." else f"{self.path.rstrip('/')}/{name}"


def file_name(source: Source) -> str:
    return str(source).rpartition("/")[2]


def suffix(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name else ""


def stem(name: str) -> str:
    """Without the extension of an image. Any other dot is part of the name."""
    return name.rpartition(".")[0] if suffix(name) in SUFFIXES else name


def words(name: str) -> list[str]:
    """In lower case: `segTrain_2017` has seg, train and 2017."""
    return re.findall(r"\d+|[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and os.path.isfile(path)  # noqa: PTH113 (it does not raise)


def read_tree(path: Path) -> tuple[Folder, dict[str, str]]:
    """The folder or zip as a tree, and the reason for each path that had to be skipped."""
    skipped: dict[str, str] = {}
    if is_zip(path):
        root = Folder(path.stem, path.as_posix())
        _read_zip(root)
    else:
        root = Folder(Path(os.path.abspath(path)).name, path.as_posix())  # noqa: PTH100 (a link keeps its own name)
        _read_disk(root, skipped)
    _sort(root)
    root.recount()
    return root, skipped


def _sort(folder: Folder) -> None:
    """Sort the tree the same way on every file system, with frame 10 after frame 9."""

    def order(source: File) -> str:
        name = file_name(source)
        return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), name) + "\0" + name

    folder.folders = {name: folder.folders[name] for name in sorted(folder.folders, key=order)}
    folder.images.sort(key=order)
    folder.others.sort(key=order)
    for child in folder.folders.values():
        _sort(child)


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


def _read_disk(root: Folder, skipped: dict[str, str]) -> None:
    real, seen = Path(root.path).resolve(), count(1)
    pending = [(root, real, {real, *real.parents}, 0)]
    while pending:
        folder, real, above, depth = pending.pop()
        try:
            with os.scandir(folder.path) as entries:
                for entry in entries:
                    _check_limits(root, next(seen), depth)
                    if is_litter(entry.name):
                        continue
                    path = folder.below(entry.name)
                    if entry.is_file(follow_symlinks=False) or os.path.isfile(path):  # noqa: PTH113 (it does not raise)
                        folder.add(entry.name, path)
                    elif not os.path.isdir(path):  # noqa: PTH112
                        skipped[path] = "A broken link, or not an ordinary file."
                    elif (inner := Path(path).resolve() if entry.is_symlink() else real / entry.name) in above:
                        skipped[path] = "A link to a folder above it, which was not followed."
                    else:
                        pending.append((folder.child(entry.name), inner, above | {inner}, depth + 1))
        except OSError as error:  # going on would lose a class in silence
            raise InputError(
                f"Cannot read the folder {folder.path}: {error.strerror}. Check its permissions."
            ) from error


def _read_zip(root: Folder) -> None:
    archive = Archive(root.path)
    try:
        # `ZipFile` builds an object for each entry before it tells their number, so ask the end record first.
        with Path(root.path).open("rb") as file:
            end = zipfile._EndRecData(file)  # type: ignore[attr-defined]
        if end:
            _check_limits(root, max(end[4], end[5] * MAX_FILES // _MAX_ZIP_INDEX_BYTES), 0)
        entries = archive.zip.infolist()
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InputError(f"{root.path} is not a readable zip ({error}). Copy it again, or unpack it.") from error
    if (unpacked := sum(entry.file_size for entry in entries)) > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{root.path} unpacks to {unpacked / 1e9:,.0f} GB, and the limit is {MAX_UNPACKED_BYTES / 1e9:.0f}. {_PART}"
        )
    for index, entry in enumerate(entries):
        if entry.flag_bits & 1:
            raise InputError(f"{root.path} is protected by a password. Unpack it, and give the folder.")
        name = entry.filename
        if not name.isascii() and not entry.flag_bits & 0x800:  # macOS writes UTF-8 without setting this flag
            with suppress(UnicodeError):
                name = name.encode("cp437").decode()
        *parents, last = name.replace("\\", "/").split("/")
        parents = [part for part in parents if part not in ("", ".")]
        _check_limits(root, index, len(parents))
        if any(map(is_litter, parents)):
            continue
        folder = root
        for part in parents:
            folder = folder.child(part)
        if last and not is_litter(last):
            tidy = "/".join((*parents, last))
            folder.add(last, Member(archive, name if tidy == name else tidy, index))


def _check_limits(root: Folder, files: int, depth: int) -> None:
    if files > MAX_FILES:
        raise InputError(f"{root.path} holds more than {MAX_FILES:,} files, which is the limit. {_PART}")
    if depth > MAX_DEPTH:
        raise InputError(f"{root.path} has folders more than {MAX_DEPTH} deep, which is the limit. {_PART}")
