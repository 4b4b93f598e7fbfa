"""Finds the image that a row of a table means."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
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
    """The images of a folder, numbered in its order. Masks come last, in case a table labels one as an image."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.sources = [*folder.all_images(), *(mask for inner in folder.walk() for mask in inner.masks)]
        self._start = len(folder.below(""))
        self._splits = dict(_split_by_folder(folder, None))
        # Sorted hashes take a fraction of the memory of a dictionary of names.
        keys = np.fromiter((key for i in range(len(self.sources)) for key in _keys(self._parts(i))), np.int64)
        self._keys, self._numbers = np.sort(keys).data, (keys.argsort(kind="stable") // 3).data  # three keys an image

    def has(self, written: str) -> bool:
        parts = path_parts(written)
        by_name = bool(parts and self._under(hash(_upload_name(stem(parts[-1])))))
        return by_name or ("." in written and bool(self._by_file_name(_address_parts(written))))

    def named(self, written: str, split: str | None = None, near: str = "") -> list[int]:
        """The images whose path ends most like `written`, in any letter case, with or without the extension.

        Between equals, those of `split` come first, and then those in the folder `near`.
        """
        asked = path_parts(written)
        for key in _keys(asked)[:2] if asked else ():
            if found := _best({i: self._rank(i, asked, split, near) for i in self._under(key)}):
                return found
        return []

    def uploaded_as(self, written: str, split: str | None = None) -> list[int]:
        """The images that match a path or URL from a labelling tool, whose folders and prefixes may
        differ from ours.
        """
        asked = _address_parts(written)
        if found := self.named("/".join(asked), split):
            return found
        split = next(filter(None, map(split_named, reversed(asked[:-1]))), split)
        fitting = (i for i in self._by_file_name(asked) if split in (None, "train") or self.split(i) in (None, split))
        in_common = {i: len(set(self._parts(i)[:-1]).intersection(asked)) for i in fitting}
        return _best({i: (i < self.folder.count, in_common[i], self.split(i) == split) for i in in_common})

    def split(self, i: int) -> str | None:
        """The split of the folder that image `i` is in."""
        return self._splits.get(folder_of(self.sources[i]))

    def _under(self, key: int) -> list[int]:
        return list(self._numbers[bisect_left(self._keys, key) : bisect_right(self._keys, key)])

    def _by_file_name(self, asked: list[str]) -> list[int]:
        if not asked:
            return []
        name, extension = _upload_name(stem(asked[-1])), suffix(asked[-1])
        # The upload's hash is never stripped from both names, since 20240101-7 and 20240102-7 are different pictures.
        buckets = (self._under(hash(key)) for key in (name, _UPLOAD_HASH.sub("", name), f"/{name}"))
        found: list[int] = next(filter(None, buckets), [])
        return [i for i in found if extension not in SUFFIXES or suffix(file_name(self.sources[i])) == extension]

    def _parts(self, i: int) -> list[str]:
        return path_parts(str(self.sources[i])[self._start :])

    def _rank(self, i: int, asked: list[str], split: str | None, near: str) -> tuple[int, ...] | None:
        """How well image `i` matches the path, as a tuple to compare.

        It is None unless one path is the end of the other: a row may hold only the name, or a path on another machine.
        """
        parts, path = self._parts(i), str(self.sources[i])
        if suffix(asked[-1]) not in SUFFIXES:
            parts[-1] = stem(parts[-1])
        shared = min(len(parts), len(asked))
        ours, theirs = "/".join(parts[-shared:]), "/".join(asked[-shared:])
        if ours.casefold() != theirs.casefold():
            return None
        is_near = path.startswith(near)
        depth = path.count("/", max(self._start, len(near)) if is_near else self._start) + 1
        in_split = split is not None and self.split(i) == split
        return shared, i < self.folder.count, in_split, is_near, depth == len(asked), ours == theirs


def _best(ranks: dict[int, tuple[int, ...] | None]) -> list[int]:
    best = max(filter(None, ranks.values()), default=())
    return [i for i, rank in ranks.items() if rank == best]


def folder_of(source: File) -> str:
    """The file's folder, ending in a slash as `Folder.below` writes it."""
    return str(source).removesuffix(file_name(source))


def path_parts(path: str) -> list[str]:
    """A path's parts in Unicode NFKC, since pasted names have no-break spaces and macOS encodes accents its own way."""
    parts = unicodedata.normalize("NFKC", path).replace("\\", "/").split("/")
    return [part.strip() for part in parts if part not in ("", ".", "..")]


def _split_by_folder(folder: Folder, split: str | None) -> Iterator[tuple[str, str | None]]:
    yield folder.below(""), split
    splits = {} if split else splits_in(folder)
    for name, inner in folder.folders.items():
        yield from _split_by_folder(inner, split or splits.get(name))


def _address_parts(written: str) -> list[str]:
    """The parts of the file's path in a URL. It stands before the `?`, or after it as in `/files/?d=parts/1.jpg`."""
    path, _, query = written.partition("?")
    places = [path, *(pair.partition("=")[2] for pair in query.split("&"))]
    return path_parts(unquote(next((place for place in places if suffix(place) in SUFFIXES), path)))


def _upload_name(name: str) -> str:
    """A file name as web servers store it: `IMG 7 (2)` becomes `img_7_2`."""
    return _UNSAFE.sub("", unicodedata.normalize("NFKC", name).casefold().replace(" ", "_").replace("+", "_"))


def _keys(parts: list[str]) -> tuple[int, int, int]:
    """Three hashes to find an image by: of its folder and name, of its name, and of its name without an upload's hash.

    Without the first, a name that every folder has would make the search quadratic.
    """
    name = _upload_name(stem(parts[-1]))
    return hash("/".join((*parts[-2:-1], name)).casefold()), hash(name), hash("/" + _UPLOAD_HASH.sub("", name))
