"""Answers as rows of a CSV file, which a spreadsheet opens as text."""

import csv
import errno
import io
import logging
import os
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from edge_secl.errors import InputError
from edge_secl.station.answers import Answer

COLUMNS = (
    *("path", "frame", "time", "clock", "task", "region"),
    *("label", "confidence", "unknown", "verdict", "score", "novelty", "model", "version", "skipped", "error"),
)
HEADER = ("\ufeff" + ",".join(COLUMNS) + "\r\n").encode()  # without the mark, Excel does not read UTF-8
log = logging.getLogger(__name__)


class Table:
    """Adds to the file. It is opened anew for each frame, so it may be moved away at any time."""

    def __init__(self, path: Path, live: bool) -> None:
        self._path, self._live, self._failing = path, live, False
        self.lost: Counter[str] = Counter()
        try:
            with path.open("a+b") as file:
                file.seek(0)
                start = file.read(len(HEADER))
            if not HEADER.startswith(start.partition(b"\r")[0]):  # a file may lack the last columns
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
            self.lost[f"rows could not be written to {self._path}"] += len(answers)
            if not self._failing:
                log.warning("Cannot write %s: %s. Rows are lost until it can be.", self._path, error.strerror)
            self._failing = True

    def _append(self, rows: bytes) -> None:
        """All of them or none, so that the count of lost rows is true."""
        with self._path.open("a+b", buffering=0) as file:
            if not (end := file.tell()):
                rows = HEADER + rows
            elif os.pread(file.fileno(), 1, end - 1) != b"\n":  # the power went in the middle of a row
                rows = b"\r\n" + rows
            if file.write(rows) < len(rows):
                file.truncate(end)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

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
