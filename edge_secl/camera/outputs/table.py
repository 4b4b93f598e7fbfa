"""Answers as rows of a CSV file, which a spreadsheet opens as text."""

import csv
import io
import logging
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from edge_secl.camera.answers import Answer
from edge_secl.errors import InputError

COLUMNS = (
    *("path", "frame", "time", "clock", "task", "region"),
    *("label", "confidence", "unknown", "verdict", "score", "novelty", "model", "version", "skipped"),
)
HEADER = ("\ufeff" + ",".join(COLUMNS) + "\r\n").encode()  # without the mark, Excel does not read UTF-8
log = logging.getLogger(__name__)


class Table:
    """Adds to the file. It is opened anew for each frame, so it may be moved away at any time."""

    def __init__(self, path: Path, live: bool) -> None:
        self._path, self._live, self._failing = path, live, False
        try:
            with path.open("a+b") as file:
                file.seek(0)
                start = file.read(len(HEADER))
            if start not in (b"", HEADER):
                raise InputError(f"{path} holds something other than `watch`'s rows. Give --csv another file.")
            self._append(b"")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Give --csv a file that can be.") from error

    def write(self, answers: Sequence[Answer]) -> None:
        """A full disk does not stop the other outputs."""
        if not answers:
            return
        csv.writer(rows := io.StringIO()).writerows(map(self._row, answers))
        try:
            self._append(rows.getvalue().encode(errors="backslashreplace"))
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("Cannot write %s: %s. Rows are lost until it can be.", self._path, error.strerror)
            self._failing = True

    def _append(self, rows: bytes) -> None:
        with self._path.open("a+b") as file:
            if not file.tell():
                file.write(HEADER)
            else:
                file.seek(-1, io.SEEK_END)
                if file.read(1) != b"\n":  # the power went in the middle of a row
                    file.write(b"\r\n")
            file.write(rows)

    def _row(self, answer: Answer) -> list[object]:
        values = answer.as_json()
        if self._live:
            values["clock"] = datetime.fromtimestamp(answer.time).isoformat(" ", "seconds")
        return [_cell(values.get(column)) for column in COLUMNS]


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value  # or it would be run as a formula
    return value
