"""The files of a folder of boxes: their text, and which picture a label is for."""

import json
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from edge_secl.core.names import normal_name
from edge_secl.data.images.sources import File, file_bytes, open_file
from edge_secl.data.labels.samples import split_named
from edge_secl.data.labels.split_names import split_in_name
from edge_secl.data.labels.tree import Folder, file_name, stem, suffix
from edge_secl.errors import InputError

MAX_BYTES = 32 << 20
_DRAWINGS = re.compile(r"segmentation(class|object).*|.*visuali[sz]ation|masks?", re.IGNORECASE)
_AROUND_SPLIT = re.compile(r"^obj_|[\W_\d]|data|set|images?|labels?", re.IGNORECASE)


class Files:
    def __init__(self, root: Folder) -> None:
        self.root = root

    def ending(self, *suffixes: str) -> list[File]:
        return [file for folder in self.root.walk() for file in folder.others if suffix(file_name(file)) in suffixes]

    @cached_property
    def pictures(self) -> list[File]:
        """The pictures, without the masks and drawings that labelling tools export under the same names."""
        return [x for x in self.root.all_images() if not any(map(_DRAWINGS.fullmatch, self.folders(x)))]

    def folders(self, file: File) -> list[str]:
        """The names of the folders between the root and the file."""
        return str(file).removeprefix(self.root.below("")).split("/")[:-1]

    def split(self, file: File) -> str | None:
        return next(filter(None, map(split_called, reversed(self.folders(file)))), None)

    def picture_for(self, labels: File, written: str | None = None) -> File | None:
        """The picture that a label file is for.

        Its name is the one `written` in the file, or else the file's own. Of several, the nearest in the tree is taken.
        """
        *above, name = re.split(r"[\\/]", written or file_name(labels).rpartition(".")[0])
        near = {folder.lower() for folder in (*self.folders(labels), *above)}
        split, hint = self.split(labels), split_in_name(file_name(labels)) if written else None
        fits = {}
        for picture in self._by_stem.get(_key(name), ()):
            if split is None or self.split(picture) in (None, split):
                own = {folder.lower() for folder in self.folders(picture)}
                hinted = hint is not None and self.split(picture) == hint
                fits[picture] = len(own & near), hinted, file_name(picture).lower() == name.lower(), -len(own)
        best = [picture for picture, fit in fits.items() if fit == max(fits.values())]
        if len(best) > 1:
            raise InputError(f"{labels} could be for {best[0]} or for {best[1]}. Remove or rename one of the two.")
        return best[0] if best else None

    def beside_pictures(self, ending: str) -> Iterator[File]:
        """The files with that ending that have the same name as a picture."""
        return (file for file in self.ending(ending) if _key(file_name(file).rpartition(".")[0]) in self._by_stem)

    @cached_property
    def _by_stem(self) -> dict[str, list[File]]:
        found = defaultdict(list)
        for picture in self.pictures:
            found[_key(file_name(picture))].append(picture)
        return found


def _key(name: str) -> str:
    return normal_name(stem(name)).casefold()


def split_called(name: str) -> str | None:
    """The split that a name stands for, as `valid`, `train2017` and `obj_train_data` do and `test_tubes` does not."""
    return split_named(_AROUND_SPLIT.sub("", name))


def read_bytes(file: File, most: int = MAX_BYTES) -> bytes:
    try:
        with open_file(file) as opened:
            return opened.read(most)
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {file}: {error}. Check its permissions, or copy it again.") from error


def glance(file: File, most: int = 1 << 16) -> str:
    """The start of a file as text, enough to tell its format. Bytes that are not text cause no error."""
    data = read_bytes(file, most)
    return data.decode(json.detect_encoding(data), "replace")


def read_text(file: File) -> str:
    if file_bytes(file) > MAX_BYTES:
        raise InputError(f"{file} is larger than {MAX_BYTES >> 20} MB, which is the limit. Export fewer pictures.")
    data = read_bytes(file)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error


def parse_json(file: File, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{file}, line {error.lineno}: this is not JSON ({error.msg}). Export it again.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not JSON that can be read. Export it again.") from error


def lines_with(key: str, text: str) -> Iterator[int]:
    """The line number of each use of `key` in JSON text. After the last, it repeats that number for ever."""
    line, read = 1, 0
    for found in re.finditer(rf'"{key}"\s*:', text):
        line, read = line + text.count("\n", read, found.start()), found.start()
        yield line
    while True:
        yield line


@contextmanager
def expecting(place: object, what: str) -> Iterator[None]:
    """Turns a parsing error into an InputError that names the `place`, and `what` was expected there."""
    try:
        yield
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else "this cannot be read"
        raise InputError(f"{place}: {fault}. Expected {what}.") from error
