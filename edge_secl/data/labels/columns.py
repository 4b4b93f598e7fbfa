"""The rows of a table of labels: CSV, JSON Lines, a JSON list, or Edge Impulse's `info.labels`."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from edge_secl.core.names import some
from edge_secl.data.images.headers import SUFFIXES
from edge_secl.data.images.sources import File, file_bytes, open_file
from edge_secl.data.labels.tree import file_name, suffix
from edge_secl.errors import InputError

LABEL_FILES = ("labels.csv", "_classes.csv", "info.labels")
JSON_SUFFIXES = ("json", "jsonl", "ndjson")
MAX_LABEL_BYTES = 128 * 10**6
TITLE_LINES = 30  # the most lines that may stand above the header
FIRST_ROWS = 1000  # so many rows are read to guess what a column holds, if its name does not tell
# What a column may be called, in lower case without spaces or punctuation. The first set with a match decides.
_COLUMNS = {
    "file": (
        ("file", "filename", "filepath", "path", "imagepath", "imagefile", "imagefilename", "imagename", "fname"),
        ("image", "img", "photo", "picture", "files", "filenames", "images"),
        ("imageid", "imgid", "fileid"),
        ("id", "name"),
    ),
    "label": (
        ("labelname", "classname"),
        ("label", "labels", "class", "classes"),
        ("category", "target"),
        ("choice", "choices"),
        ("labelid", "classid", "categoryid"),
    ),
    "split": (("split",), ("set", "subset", "partition")),
    "group": (("group", "groupid"),),
}
_DELIMITERS = ",;\t|"
_EXAMPLE = "A file that works has the header `file,label` and rows such as `IMG_1.jpg,good`."
Record = tuple[str, list[str]]  # where a row is, such as "line 7", and its cells


class Row(NamedTuple):
    place: str  # "line 7"
    file: str
    labels: tuple[str, ...]  # a usable row has one
    split: str = ""
    group: str = ""


class NoLabelsError(InputError):
    """A table with no column that could hold classes, such as one of captions or sizes."""


@dataclass
class LabelFile:
    source: File
    names_image: Callable[[str], bool]
    # Known once `rows` has read the header:
    # In a table with one column of ones and zeros for each class, their names.
    classes: list[str] = field(default_factory=list)
    guessed: str = ""  # the column that is taken for the label, though it is not called so

    def rows(self) -> Iterator[Row]:
        if file_bytes(self.source) > MAX_LABEL_BYTES:
            raise InputError(f"{self.source} is over {MAX_LABEL_BYTES // 10**6} MB, the limit. Drop unused columns.")
        name = file_name(self.source).lower()
        try:
            with io.TextIOWrapper(open_file(self.source), "utf-8-sig", newline="") as text:
                if suffix(name) == "labels":
                    yield from self._impulse_rows(text)
                else:
                    records = self._json_records(text) if suffix(name) in JSON_SUFFIXES else self._csv_records(text)
                    yield from self._rows(next(records)[1], records)
        except InputError:
            raise
        except UnicodeDecodeError as error:
            raise InputError(f'{self.source} is not UTF-8 text. Save it as UTF-8 (in Excel, "CSV UTF-8").') from error
        except Exception as error:  # csv, json and zipfile each have several kinds
            raise InputError(f"Cannot read {self.source} ({error}). Correct it, or export it again.") from error

    @property
    def _is_roboflow(self) -> bool:
        return file_name(self.source).lower() == "_classes.csv"

    def _impulse_rows(self, text: IO[str]) -> Iterator[Row]:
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

    def _json_records(self, text: IO[str]) -> Iterator[Record]:
        """The header, which is the keys of the first objects, and then each object."""
        entries = self._json_objects(text)
        first = list(islice(entries, FIRST_ROWS))
        header = list(dict.fromkeys(key for _, entry in first for key in entry))
        yield "", header
        for place, entry in chain(first, entries):
            yield place, [_json_cell(entry.get(key)) for key in header]

    def _json_objects(self, text: IO[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        is_list = text.read(100).lstrip().startswith("[")
        text.seek(0)
        decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
        for number, entry in enumerate(decode(text.read()) if is_list else text, 1):
            place = f"entry {number}" if is_list else f"line {number}"
            if not is_list and not entry.strip():
                continue
            try:
                entry = entry if is_list else decode(entry)
            except ValueError:
                entry = None
            if not isinstance(entry, dict):
                raise InputError(f'{self.source}, {place} is not an object like {{"file": "1.jpg", "label": "good"}}.')
            yield place, entry

    def _csv_records(self, text: IO[str]) -> Iterator[Record]:
        """The header, and then each row."""
        above, delimiter = self._find_header([text.readline(100_000) for _ in range(TITLE_LINES)])
        text.seek(0)
        reader = csv.reader(islice(text, above, None), delimiter=delimiter, skipinitialspace=True)
        header = _cells(next(reader))
        yield "", header
        for cells in map(_cells, reader):
            place = f"line {above + reader.line_num}"
            if not cells or cells == header:
                continue
            if len(cells) > len(header):
                raise InputError(
                    f"{self.source}, {place} has a value with no column: {cells[-1]!r}. Name that column in the "
                    f"header, or put quotes round a value with {delimiter!r} in it."
                )
            yield place, cells + [""] * (len(header) - len(cells))

    def _find_header(self, lines: list[str]) -> tuple[int, str]:
        """How many lines stand above the header, and the separator.

        The best candidate has both a file column and a label column by name.
        """
        split = {
            (above, delimiter): _cells(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            for above, line in enumerate(lines)
            for delimiter in _DELIMITERS
        }
        wide = {where: cells for where, cells in split.items() if sum(map(bool, cells)) > 1}
        with_file = [where for where, cells in wide.items() if _matches(cells, "file")]
        with_label = [where for where, cells in wide.items() if _matches(cells, "label") and not self._is_roboflow]
        if found := [where for where in with_file if where in with_label] or with_file:
            return found[0]
        if row := next((where for where, cells in wide.items() if any(map(self._is_file, cells))), None):
            above = [where for where in wide if where[0] < row[0] and where[1] == row[1]]
            if found := [where for where in above if where in with_label] or above[-1:]:
                return found[0]
        first = next((line.strip()[:80] for line in lines if line.strip()), "")
        needs = f"a file and a label column. {_EXAMPLE}"
        if self._is_roboflow:
            needs = "`filename` and a column for each class."
        holds = f"begins with {first!r}, and has" if first else "is empty, so it has"
        kind = InputError if wide else NoLabelsError
        raise kind(f"{self.source} {holds} no header with {needs} To go by folders, remove it.")

    def _is_file(self, cell: str) -> bool:
        return suffix(cell) in SUFFIXES or self.names_image(cell)

    def _rows(self, header: list[str], records: Iterator[Record]) -> Iterator[Row]:
        first = list(islice(records, FIRST_ROWS))
        values = [{cells[i] for _, cells in first} for i in range(len(header))]
        file = self._file_column(header, values)
        roles = ("label", "split", "group")
        label, split, group = (None if self._is_roboflow else self._column(header, role) for role in roles)
        others = [i for i, name in enumerate(header) if name and i not in (file, split, group)]
        marks = len(others) > 1 and all(_mark(value) in (0, 1) for i in others for value in values[i])
        one_hot = self._is_roboflow or (label is None and marks)
        if one_hot:
            self.classes = [header[i] for i in others if header[i] != "Unlabeled"]
            if len({header[i] for i in others}) < len(others):
                raise InputError(f"{self.source} has two columns for one class. Keep one of them.")
        elif label is None:
            label = self._unnamed_label_column(header, {i: len(values[i]) for i in others}, len(first))
        for place, cells in chain(first, records):
            if label is None:
                labels = self._marked(place, {header[i]: cells[i] for i in others})
            else:
                labels = _labels(cells[label])
            yield Row(place, cells[file], labels, *("" if i is None else cells[i] for i in (split, group)))

    def _file_column(self, header: list[str], values: list[set[str]]) -> int:
        """The column that names the images: the one with a name like `file`, unless only another holds image names."""
        named = self._column(header, "file")
        # A labelling tool numbers its rows under `id`, and gives the image's address in another column.
        addresses = [i for i, name in enumerate(header) if "url" in name.lower()]
        if named is not None:
            for i in [*addresses, named] if header[named].lower() == "id" else [named]:
                if any(map(self.names_image, values[i])):
                    return i
        fits = {}
        for i in set(range(len(header))).difference(_matches(header, "label")):
            if found := list(filter(self.names_image, values[i])):
                # Row numbers, dates and class ids fit images called 1.jpg and 2.jpg by chance.
                fits[i] = (any(map(str.isalpha, "".join(found))), bool(header[i]), len(found), -i)
        if fits and (named is None or max(fits.values())[0]):
            return max(fits, key=fits.__getitem__)
        if named is None:
            raise NoLabelsError(f"No column of {self.source} names the task's images. {_EXAMPLE}")
        return named

    def _unnamed_label_column(self, header: list[str], distinct: dict[int, int], rows: int) -> int:
        repeating = [i for i, count in distinct.items() if 2 * count <= rows]
        if len(distinct) == len(repeating) == 1:
            self.guessed = header[repeating[0]]
            return repeating[0]
        kind = InputError if any(distinct[i] > 1 for i in repeating) else NoLabelsError
        raise kind(
            f"{self.source} has no label column: its columns are {some(filter(None, header), 12)}. Call the one with "
            f"the classes `label`. {_EXAMPLE}"
        )

    def _column(self, header: list[str], role: str) -> int | None:
        found = _matches(header, role)
        if len(found) > 1:
            names = " and ".join(repr(header[i]) for i in found)
            raise InputError(f"In {self.source}, the columns {names} could each be the {role}. Rename all but one.")
        return found[0] if found else None

    def _marked(self, place: str, cells: dict[str, str]) -> tuple[str, ...]:
        for name, cell in cells.items():
            if _mark(cell) not in (0, 1):
                raise InputError(
                    f"{self.source}, {place} has {cell!r} under {name!r}. Write 1 for yes and 0 for no, and remove "
                    "any row or column that is not an image or a class."
                )
        return tuple(name for name, cell in cells.items() if _mark(cell) and name != "Unlabeled")


def _cells(row: list[str]) -> list[str]:
    """A row's cells, stripped of spaces, of empty cells at the end, and of the `="007"` that spreadsheets write."""
    cells = [cell.strip().strip("\ufeff\u200b") for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return [cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell for cell in cells]


def _json_cell(value: Any) -> str:
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value)


def _labels(cell: str) -> tuple[str, ...]:
    """A cell holds one label, or a JSON list of them, which Label Studio writes as {"choices": [...]}."""
    if cell == "[]" or cell.startswith(('["', '{"')):
        try:
            listed = json.loads(cell)
        except ValueError:
            return (cell,)
        listed = listed.get("choices") if isinstance(listed, dict) else listed
        return tuple(map(str, listed)) if isinstance(listed, list) else ()
    return (cell,) if cell else ()


@lru_cache(64)
def _mark(cell: str) -> float | None:
    try:
        return float({"": "0", "false": "0", "true": "1"}.get(cell.lower(), cell).replace(",", "."))
    except ValueError:
        return None


def _matches(header: list[str], role: str) -> list[int]:
    keys = [re.sub(r"[\W_]", "", name.lower()) for name in header]
    return next(filter(None, ([i for i, key in enumerate(keys) if key in names] for names in _COLUMNS[role])), [])
