"""Answers as rows of a CSV file, which a spreadsheet opens as text."""

import csv
import errno
import io
import os
from datetime import datetime
from pathlib import Path
from typing import Any

from edge_secl.errors import InputError
from edge_secl.station.answers import Answer
from edge_secl.station.controls import Controls
from edge_secl.station.outputs.output import News, Output
from edge_secl.station.records import cell
from edge_secl.station.settings import WatchSettings
from edge_secl.station.sources.source import Source

COLUMNS = (
    *("path", "frame", "time", "clock", "task", "region"),
    *("label", "confidence", "unknown", "verdict", "score", "novelty", "model", "version", "skipped", "error"),
    *("reason", "other_task", "objects", "counts"),
    *("job", "part", "box", "trigger", "trigger_id"),
)
HEADER = ("\ufeff" + ",".join(COLUMNS) + "\r\n").encode()  # Excel reads UTF-8 only after a byte order mark


def output(settings: WatchSettings, source: Source, _: Controls) -> Output | None:
    return None if settings.csv is None else Table(Path(settings.csv), source.live)


class Table(Output):
    """Adds to the file. It is opened anew for each frame, so it may be moved away at any time."""

    def __init__(self, path: Path, live: bool) -> None:
        super().__init__()
        self._path, self._live = path, live
        try:
            with path.open("a+b") as file:
                file.seek(0)
                start = file.read(len(HEADER))
            # A file from an earlier release may lack the last columns.
            if not HEADER.startswith(start.partition(b"\r")[0]):
                raise InputError(f"{path} holds something other than `watch`'s rows. Give --csv another file.")
            self._append(b"")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Give --csv a file that can be.") from error

    def tell(self, news: News) -> None:
        if not (answers := news.reported):
            return
        csv.writer(rows := io.StringIO()).writerows(map(self._row, answers))
        try:
            self._append(rows.getvalue().encode(errors="backslashreplace"))
            self.failing = False
        except OSError as error:
            warning = f"Cannot write {self._path}: {error.strerror}. Rows are lost until it can be."
            self.lose(f"rows could not be written to {self._path}", len(answers), warning)

    def _append(self, rows: bytes) -> None:
        """Write all the rows or none, so that the count of lost rows is right."""
        with self._path.open("a+b", buffering=0) as file:
            if not (end := file.tell()):
                rows = HEADER + rows
            elif os.pread(file.fileno(), 1, end - 1) != b"\n":  # the power went in the middle of a row
                rows = b"\r\n" + rows
            if file.write(rows) < len(rows):
                file.truncate(end)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def _row(self, answer: Answer) -> list[object]:
        values: dict[str, Any] = answer.as_json() | {"box": answer.box and str(answer.box)}
        if self._live:
            values["clock"] = datetime.fromtimestamp(answer.time).isoformat(" ", "seconds")
        if "counts" in values:
            counts = "; ".join(f"{label}={count}" for label, count in values["counts"].items())
            values |= {"objects": len(values["objects"]), "counts": counts}
        return [cell(values.get(column)) for column in COLUMNS]
