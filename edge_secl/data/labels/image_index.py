"""Find an image by what a table calls it."""

import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote

import numpy as np

from edge_secl.data.images.headers import SUFFIXES
from edge_secl.data.images.sources import File
from edge_secl.data.labels.samples import split_named
from edge_secl.data.labels.split_names import splits_in
from edge_secl.data.labels.tree import Folder, file_name, stem, suffix

_UPLOAD_HASH = re.compile(r"^[0-9a-f]{8,32}-(?:[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}[-_])?")
_UNSAFE = re.compile(r"[^-\w.]")


class ImageIndex:
    """Images are numbered in the folder's order. Masks follow them, in case a table says that one is no mask."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.sources = [*folder.all_images(), *(mask for inner in folder.walk() for mask in inner.masks)]
        self._start = len(folder.below(""))
        self._splits = dict(_split_by_folder(folder, None))
        # Sorted hashes take a fraction of the memory of a dictionary of names.
        keys = np.fromiter((key for i in range(len(self.sources)) for key in _keys(self._parts(i))), np.int64)
        self._keys, self._numbers = np.sort(keys), keys.argsort(kind="stable") // 3  # three keys an image

    def has(self, written: str) -> bool:
        return any(self._namesakes(parse(written)) for parse in (path_parts, _address_parts))

    def find(self, written: str, split: str | None = None, near: str = "") -> tuple[list[int], bool]:
        """The images that fit `written` best, and whether their paths do: a labelling tool keeps only the file's name.

        Letter case and the extension are optional. Between equals, those of `split` come first, then those in `near`.
        """
        for parse in (path_parts, _address_parts):
            asked = parse(written)
            ranks = {i: self._rank(i, asked, split, near) for i in self._namesakes(asked)}
            best = max(filter(None, ranks.values()), default=(0,))
            if best[0]:
                break
        return [i for i, rank in ranks.items() if rank == best], bool(best[0])

    def split(self, i: int) -> str | None:
        """That of the folder which the image is in."""
        return self._splits.get(folder_of(self.sources[i]))

    def _namesakes(self, asked: list[str]) -> list[int]:
        """The folder is tried first, or a name that every folder has would make the search quadratic."""
        if not asked:
            return []
        folder, name = "".join(asked[-2:-1]).casefold(), _upload_name(stem(asked[-1]))
        # The hash is never taken off both names: 20240101-7 and 20240102-7 are two pictures.
        for key in map(hash, ((folder or None, name), name, _UPLOAD_HASH.sub("", name), ("/", name))):
            if found := self._numbers[self._keys.searchsorted(key) : self._keys.searchsorted(key, "right")].tolist():
                return found
        return []

    def _parts(self, i: int) -> list[str]:
        return path_parts(str(self.sources[i])[self._start :])

    def _rank(self, i: int, asked: list[str], split: str | None, near: str) -> tuple[int, ...] | None:
        """The parts shared, if one path is the end of the other; then what decides between equals. None for no fit."""
        parts, path = self._parts(i), str(self.sources[i])
        if suffix(asked[-1]) not in SUFFIXES:
            parts[-1] = stem(parts[-1])
        elif suffix(asked[-1]) != suffix(parts[-1]):
            return None
        shared, is_photo = min(len(parts), len(asked)), i < self.folder.count
        ours, theirs = "/".join(parts[-shared:]), "/".join(asked[-shared:])
        if ours.casefold() == theirs.casefold():
            is_near = path.startswith(near)
            depth = path.count("/", max(self._start, len(near)) if is_near else self._start) + 1
            in_split = split is not None and self.split(i) == split
            return shared, is_photo, in_split, is_near, depth == len(asked), ours == theirs
        named = next(filter(None, map(split_named, reversed(asked[:-1]))), None)
        if named in ("val", "test") and self.split(i) not in (None, named):
            return None
        return 0, is_photo, len(set(parts[:-1]).intersection(asked)), self.split(i) == (named or split)


def folder_of(source: File) -> str:
    """With its last slash, as `Folder.below` writes it."""
    return str(source).removesuffix(file_name(source))


def path_parts(path: str) -> list[str]:
    """NFKC, since pasted names bring no-break spaces, and macOS writes accents its own way."""
    parts = unicodedata.normalize("NFKC", path).replace("\\", "/").split("/")
    return [part.strip() for part in parts if part not in ("", ".", "..")]


def _split_by_folder(folder: Folder, split: str | None) -> Iterator[tuple[str, str | None]]:
    yield folder.below(""), split
    splits = {} if split else splits_in(folder)
    for name, inner in folder.folders.items():
        yield from _split_by_folder(inner, split or splits.get(name))


def _address_parts(written: str) -> list[str]:
    """An address has its file before the `?`, or, as in `/data/local-files/?d=parts/1.jpg`, in a value after it."""
    path, _, query = written.partition("?")
    places = [path, *(pair.partition("=")[2] for pair in query.split("&"))]
    return path_parts(unquote(next((place for place in places if suffix(place) in SUFFIXES), path)))


def _upload_name(name: str) -> str:
    """As web servers store it: `IMG 7 (2)` becomes `img_7_2`."""
    return _UNSAFE.sub("", unicodedata.normalize("NFKC", name).casefold().replace(" ", "_").replace("+", "_"))


def _keys(parts: list[str]) -> tuple[int, int, int]:
    """An image is found by its folder and name, by its name, and by what follows an upload's hash."""
    name = _upload_name(stem(parts[-1]))
    return hash(("".join(parts[-2:-1]).casefold(), name)), hash(name), hash(("/", _UPLOAD_HASH.sub("", name)))
