"""Finds a task's tables of labels by their content, and decides whether they or the folders give the classes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from edge_secl.core.names import normal_name
from edge_secl.data.images.sources import File, Source, file_bytes, open_file
from edge_secl.data.labels.columns import JSON_SUFFIXES, LABEL_FILES, LabelFile, NoLabelsError
from edge_secl.data.labels.image_index import ImageIndex, folder_of
from edge_secl.data.labels.matching import table_split
from edge_secl.data.labels.samples import Found
from edge_secl.data.labels.tree import Folder, file_name, stem, suffix
from edge_secl.errors import InputError

MAX_TABLES = 500  # the most files that are examined, starting at the top of the tree
MAX_JSON_BYTES = 16 * 10**6  # a larger .json file is read only if --labels names it, since it must be parsed whole
OPENING_BYTES = 1 << 16  # a table must name some of the images within so many bytes of its start
COMPARED_ROWS = 2000
_TEXT = ("csv", "tsv", "txt", "labels", *JSON_SUFFIXES)
_UNREADABLE = ("xlsx", "xls", "ods", "parquet")


@dataclass
class Table:
    source: File
    guessed: bool  # no column is named like a label, so one was guessed
    labels: dict[Source, str]  # a sample of up to COMPARED_ROWS images, spread over the table
    stride: int  # how many rows each sampled row stands for


class TableSearch:
    """Examines every file that may be a table of labels, except those that are `known` already."""

    def __init__(self, root: Folder, known: Sequence[File] = ()) -> None:
        self._root = root
        self.tables: list[Table] = []
        self.faults: dict[File, InputError] = {}  # of tables that name images, but cannot be read
        self._cells: dict[File, set[str]] = {}  # for each of `faults`, the cells at the start of the file
        for source in sorted(_candidates(root), key=lambda source: str(source).count("/"))[:MAX_TABLES]:
            if source not in known:
                self._examine(source)
        if any(len(set(table.labels.values())) > 1 for table in self.tables):
            self.tables = [table for table in self.tables if not _is_placeholder(table)]

    @cached_property
    def images(self) -> ImageIndex:
        return ImageIndex(self._root)

    def _examine(self, source: File) -> None:
        kind = suffix(file_name(source))
        if kind in _UNREADABLE:
            self.faults[source] = InputError(f'{source} is not read. If it holds the labels, save it as "CSV UTF-8".')
            return
        cells = _opening_cells(source)
        named = list(filter(self.images.has, cells))
        if len(named) < 2:
            return
        try:
            self._sample(source)
        except NoLabelsError:
            pass
        except InputError as error:
            # Notes and other programs' files mention images too, and any number fits an image called 1.jpg.
            by_content = kind not in ("txt", "json") and not all(map(str.isdigit, named))
            by_name = file_name(source).lower() in LABEL_FILES or (kind == "csv" and table_split(source))
            if by_content or by_name:
                self.faults[source], self._cells[source] = error, cells

    def _sample(self, source: File) -> None:
        table, rows, stride = LabelFile(source, self.images.has), [], 1
        for number, row in enumerate(row for row in table.rows() if len(row.labels) == 1):
            if number % stride == 0:
                rows.append(row)
            if len(rows) > COMPARED_ROWS:
                rows, stride = rows[::2], 2 * stride
        if all(row.file.isdigit() for row in rows) and len({row.labels for row in rows}) == len(rows):
            return  # this table only gives names to class ids
        images, split, near = self.images, table_split(source), folder_of(source)
        fits = [(images.named(row.file, split, near) or images.uploaded_as(row.file), row.labels[0]) for row in rows]
        labels: dict[Source, str] = {images.sources[x[0]]: normal_name(label) for x, label in fits if len(x) == 1}
        if any(matches for matches, _ in fits):
            self.tables.append(Table(source, bool(table.guessed), labels, stride))

    def chosen(self) -> list[File]:
        """The tables to read: those with a column called label, if there are any."""
        return [table.source for table in [table for table in self.tables if not table.guessed] or self.tables]

    def overrule(self, by_folders: Found) -> bool:
        """Whether the tables should give the classes: they label most images, and not as the folders do."""
        learned = [sample for sample in by_folders.samples if sample.split != "test"] or by_folders.samples
        classes = {sample.label for sample in learned}
        tables = [table for table in self.tables if not table.guessed or len(classes) < 2]
        pairs = _pairs(tables, {sample.source: sample.label for sample in learned}) if tables else []
        if len(classes) < 2:
            return any(folder != label for folder, label, _ in pairs)
        covered = sum(stride for _, _, stride in pairs)
        # A table that uses the folders' own class names, such as last week's predictions, does not replace the folders.
        other_words = 2 * sum(label in classes for _, label, _ in pairs) < len(pairs)
        return 2 * covered >= len(learned) and other_words and not _same_classes(pairs)

    def doubts(self, found: Found) -> Iterator[str]:
        """Warnings about tables that were not used, though the user may have meant them."""
        rivals = [table for table in self.tables if table.source not in found.tables]
        labels = {sample.source: sample.label for sample in found.samples} if rivals else {}
        used = file_name(found.tables[0]) if found.tables else "the folders"
        for table in rivals:
            pairs = _pairs([table], labels)
            differ = any(ours != theirs for ours, theirs, _ in pairs)
            ids = all(theirs.isdigit() for _, theirs, _ in pairs) and _same_classes(pairs)
            if differ and not ids and not (table.guessed and found.tables):
                yield (
                    f"The labels are taken from {used}, but {table.source} gives these images others. To use it "
                    "instead, pass it as --labels FILE."
                )
        for source, error in self.faults.items():
            is_spreadsheet = source not in self._cells
            repeats_classes = not self._cells.get(source, set()).isdisjoint(found.classes)
            if not (is_spreadsheet if found.tables else repeats_classes):
                yield f"The labels are taken from {used}. {error}"


def _candidates(root: Folder) -> Iterator[File]:
    for folder in root.walk():
        files = [source for source in folder.others if suffix(file_name(source)) in (*_TEXT, *_UNREADABLE)]
        pictured = {stem(file_name(image)) for image in folder.images} if files else set()
        for source in files:
            name, kind = file_name(source).rpartition(".")[0], suffix(file_name(source))
            # Notes on one image, or a contest's blank answer sheet.
            if name in pictured or re.search("submi[st]", name.lower()):
                continue
            if kind != "json" or file_bytes(source) <= MAX_JSON_BYTES:
                yield source


def _opening_cells(source: File) -> set[str]:
    """The cells at the start of a file, split roughly: enough to tell whether the file is about these images."""
    try:
        with open_file(source) as file:
            text = file.read(OPENING_BYTES).replace(b"\0", b"").decode(errors="replace")
    except Exception:  # zipfile has several kinds
        return set()
    return {cell.strip(" :}").replace("\\/", "/") for cell in re.split('[,;\t|"\r\n]', text)}


def _is_placeholder(table: Table) -> bool:
    """Whether it is a blank answer sheet, which gives the same label to every test image."""
    return len(set(table.labels.values())) == 1 and table_split(table.source) not in ("train", "val")


def _pairs(tables: Sequence[Table], labels: dict[Source, str]) -> list[tuple[str, str, int]]:
    """For each image that both know: its label in `labels`, its label in a table, and that table's stride."""
    return [(labels[image], label, t.stride) for t in tables for image, label in t.labels.items() if image in labels]


def _same_classes(pairs: list[tuple[str, str, int]]) -> bool:
    """Whether both sides divide the images alike, whatever they call the classes."""
    links = {(ours, theirs) for ours, theirs, _ in pairs}
    return len(links) == len({ours for ours, _ in links}) == len({theirs for _, theirs in links})
