"""The rows of a file of labels: `labels.csv`, Roboflow's `_classes.csv`, or Edge Impulse's `info.labels`."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import IO, Any, NamedTuple

from edge_secl.data.sources import Source, file_bytes, open_source
from edge_secl.data.tree import file_name
from edge_secl.errors import InputError

LABEL_FILES = ("labels.csv", "_classes.csv", "info.labels")
MAX_LABEL_BYTES = 128 * 10**6
TITLE_LINES = 30  # that may stand above the header
# What a column may be called, in lower case without spaces or punctuation. The first set with a match decides.
_COLUMNS = {
    "file": (
        ("file", "filename", "filepath", "path", "imagepath", "imagefile", "imagefilename", "imagename", "fname"),
        ("image", "img", "photo", "picture", "files", "filenames", "images"),
        ("imageid", "imgid", "fileid"),
        ("id", "name"),
    ),
    "label": (("labelname", "classname"), ("label", "labels", "class", "classes"), ("category", "target")),
    "split": (("split",), ("set", "subset", "partition")),
    "group": (("group", "groupid"),),
}
_EXAMPLE = "A file that works has the header `file,label` and rows such as `IMG_1.jpg,good`."


class Row(NamedTuple):
    place: str  # "line 7"
    file: str
    labels: tuple[str, ...]  # a usable row has one
    split: str = ""
    group: str = ""


@dataclass
class LabelFile:
    source: Source
    classes: list[str] = field(default_factory=list)  # those that the header names, once `rows` has read it

    def rows(self) -> Iterator[Row]:
        if file_bytes(self.source) > MAX_LABEL_BYTES:
            raise InputError(f"{self.source} is over {MAX_LABEL_BYTES // 10**6} MB, the limit. Drop unused columns.")
        kind = file_name(self.source).lower()
        try:
            with io.TextIOWrapper(open_source(self.source), "utf-8-sig", newline="") as text:
                yield from self._json_rows(text) if kind == "info.labels" else self._csv_rows(text, kind)
        except InputError:
            raise
        except UnicodeDecodeError as error:
            raise InputError(f'{self.source} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").') from error
        except Exception as error:  # csv, json and zipfile each have several kinds
            raise InputError(f"Cannot read {self.source} ({error}). Correct it, or export it again.") from error

    def _json_rows(self, text: IO[str]) -> Iterator[Row]:
        def slim(entry: dict[str, Any]) -> dict[str, Any]:
            return {key: entry[key] for key in ("files", "path", "label", "category") if key in entry}

        content = json.load(text, object_hook=slim, parse_int=str, parse_float=str)
        files = content.get("files") if isinstance(content, dict) else None
        if not isinstance(files, list):
            raise InputError(f'{self.source} has no list of "files". Export it from Edge Impulse again.')
        for number, entry in enumerate(files, 1):
            if not isinstance(entry, dict) or not isinstance(entry.get("path"), str):
                raise InputError(f'{self.source}, entry {number} has no "path". Export it from Edge Impulse again.')
            label = entry.get("label")
            label = label.get("label") if isinstance(label, dict) else label
            split = entry.get("category") if entry.get("category") in ("training", "validation", "testing") else ""
            labels = (label,) if isinstance(label, str) and label.strip() else ()
            yield Row(f"entry {number}", entry["path"], labels, split or "")

    def _csv_rows(self, text: IO[str], kind: str) -> Iterator[Row]:
        one_hot = kind == "_classes.csv"
        above, delimiter = self._find_header(text, one_hot)
        text.seek(0)
        reader = csv.reader(islice(text, above, None), delimiter=delimiter, skipinitialspace=True)
        header = _cells(next(reader))
        columns = {role: self._column(header, role) for role in (["file"] if one_hot else _COLUMNS)}
        marked = {i: name for i, name in enumerate(header) if one_hot and name and i != columns["file"]}
        self.classes = [name for name in marked.values() if name != "Unlabeled"]
        if len(set(marked.values())) < len(marked):
            raise InputError(f"{self.source} has two columns for one class. Keep one of them.")
        for cells in map(_cells, reader):
            place = f"line {above + reader.line_num}"
            if not cells or cells == header:
                continue
            if len(cells) > len(header):
                raise InputError(
                    f"{self.source}, {place} has a value with no column: {cells[-1]!r}. Name that column in the "
                    f"header, or put quotes round a value with {delimiter!r} in it."
                )
            cells += [""] * (len(header) - len(cells))
            found = {role: "" if i is None else cells[i] for role, i in columns.items()}
            if not one_hot:
                labels: tuple[str, ...] = (found["label"],) if found["label"] else ()
            elif odd := [i for i in marked if _mark(cells[i]) not in (0, 1)]:
                raise InputError(
                    f"{self.source}, {place} has {cells[odd[0]]!r} under {marked[odd[0]]!r}. Write 1 for yes and 0 "
                    "for no, and remove any row or column that is not an image or a class."
                )
            else:
                labels = tuple(c for i, c in marked.items() if _mark(cells[i]) and c != "Unlabeled")
            yield Row(place, found["file"], labels, found.get("split", ""), found.get("group", ""))

    def _find_header(self, text: IO[str], one_hot: bool) -> tuple[int, str]:
        """The lines above the header, and the separator with which it has the columns that we need."""
        lines = [text.readline(100_000) for _ in range(TITLE_LINES)]
        for above, line in enumerate(lines):
            for delimiter in ",;\t|":
                cells = _cells(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
                if _matches(cells, "file") and (sum(map(bool, cells)) > 1 if one_hot else _matches(cells, "label")):
                    return above, delimiter
        first = next((line.strip()[:80] for line in lines if line.strip()), "")
        needs = "`filename` and a column for each class" if one_hot else f"a file and a label column. {_EXAMPLE}"
        found = f"begins with {first!r}, and has" if first else "is empty, so it has"
        raise InputError(f"{self.source} {found} no header with {needs.rstrip('.')}. To go by folders, remove it.")

    def _column(self, header: list[str], role: str) -> int | None:
        found = _matches(header, role)
        if len(found) > 1:
            names = " and ".join(repr(header[i]) for i in found)
            raise InputError(f"In {self.source}, the columns {names} could each be the {role}. Rename all but one.")
        return found[0] if found else None


def _cells(row: list[str]) -> list[str]:
    """Without spaces, the empty cells that spreadsheets add at the end, and the `="007"` that keeps text as text."""
    cells = [cell.strip().strip("\ufeff\u200b") for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return [cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell for cell in cells]


@lru_cache(64)
def _mark(cell: str) -> float | None:
    try:
        return float({"": "0", "false": "0", "true": "1"}.get(cell.lower(), cell).replace(",", "."))
    except ValueError:
        return None


def _matches(header: list[str], role: str) -> list[int]:
    keys = [re.sub(r"[\W_]", "", name.lower()) for name in header]
    return next(filter(None, ([i for i, key in enumerate(keys) if key in names] for names in _COLUMNS[role])), [])
