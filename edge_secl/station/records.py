"""Reads the file of `--history`, while a station writes it or afterwards: `edge_secl.history` and `counts`."""

import csv
import io
import math
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from edge_secl.errors import InputError

APPLICATION_ID = int.from_bytes(b"SECL", "big")
COLUMNS = ("time", "number", "job", "verdict", "reason", "task", "label", "score", "model", "error")
TOTALS = ("passed", "failed", "total", "yield")
BATCH = 1000  # rows are read this many at a time, since a long read keeps SQLite from emptying its journal
Moment = float | str | datetime | None  # Unix time, or ISO 8601 in local time unless it has an offset


def history(file: str | os.PathLike[str], since: Moment = None, until: Moment = None) -> Iterator[dict[str, Any]]:
    """The parts from `since` up to but not at `until`, oldest first."""
    start, end = _span(since, until)
    with _reading(file) as base:
        last = base.execute("SELECT max(id) FROM parts").fetchone()[0] or 0

    def rows() -> Iterator[dict[str, Any]]:
        query = f"SELECT id, {', '.join(COLUMNS)} FROM parts WHERE id > ? AND id <= ? AND time >= ? AND time < ?"
        place = 0
        while True:
            with _reading(file) as base:
                batch = base.execute(f"{query} ORDER BY id LIMIT {BATCH}", [place, last, start, end]).fetchall()
            if not batch:
                return
            place = batch[-1][0]
            yield from (dict(zip(COLUMNS, row[1:], strict=True)) for row in batch)

    return rows()


def counts(file: str | os.PathLike[str], since: Moment = None, until: Moment = None) -> dict[str, Any]:
    """Counts and yield, overall and for each job, in that period or else since the last reset.

    `complete` is false if some of the period's rows have been deleted to save space.
    """
    start, end = _span(since, until)
    with _reading(file) as base:
        base.execute("BEGIN")
        if since is None and until is None:
            groups, complete = base.execute("SELECT job, verdict, reason, parts FROM counts").fetchall(), True
            (start,) = base.execute("SELECT time FROM reset").fetchone() or [start]
        else:
            query = "SELECT job, verdict, reason, count(*) FROM parts WHERE time >= ? AND time < ? GROUP BY 1, 2, 3"
            groups = base.execute(query, [start, end]).fetchall()
            oldest = base.execute("SELECT id, time FROM parts ORDER BY id LIMIT 1").fetchone()
            complete = not oldest or oldest[0] == 1 or oldest[1] <= start
    names = sorted({job for job, *_ in groups if job})
    return {
        "since": start if math.isfinite(start) else None,
        "until": end if math.isfinite(end) else None,
        "complete": complete,
        **_summed(groups),
        "jobs": [{"job": name, **_summed([group for group in groups if group[0] == name])} for name in names],
    }


def totals(passed: int, failed: int, total: int) -> dict[str, Any]:
    """The yield is the share that passed, of those that have a verdict."""
    share = passed / (passed + failed) if passed + failed else None
    return dict(zip(TOTALS, (passed, failed, total, share), strict=True))


def counts_csv(found: Mapping[str, Any]) -> Iterator[str]:
    """A row for all parts, with no job's name, and then one for each job."""
    span = [_clock(found.get(key)) for key in ("since", "until")]
    rows = ([row.get("job"), *span, *(row[key] for key in TOTALS)] for row in (found, *found.get("jobs", ())))
    return _csv(("job", "since", "until", *TOTALS), rows)


def history_csv(parts: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    return _csv(("clock", *COLUMNS), ([_clock(part["time"]), *part.values()] for part in parts))


def cell(value: object) -> object:
    """The value as a CSV cell that a spreadsheet reads correctly."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value  # or it would be run as a formula
    return value


def check_ours(base: sqlite3.Connection, file: str | os.PathLike[str]) -> None:
    if base.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise InputError(f"{file} holds something other than a station's history. Give another file.")


@contextmanager
def _reading(file: str | os.PathLike[str]) -> Iterator[sqlite3.Connection]:
    if not os.path.isfile(file):  # noqa: PTH113 (it does not raise)
        raise InputError(f"There is no file {file}. Give the one that the station's --history names.")
    try:
        with closing(sqlite3.connect(f"{Path(file).absolute().as_uri()}?mode=ro", uri=True)) as base:
            check_ours(base, file)
            yield base
    except sqlite3.Error as error:
        raise InputError(f"Cannot read {file}: {error}. Give the file that the station's --history names.") from error


def _summed(groups: Sequence[tuple[str, str, str, int]]) -> dict[str, Any]:
    verdicts: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    for _, verdict, reason, parts in groups:
        verdicts[verdict] += parts
        if reason:
            reasons[reason] += parts
    return totals(verdicts["pass"], verdicts["fail"], verdicts.total()) | {"reasons": dict(reasons.most_common())}


def _span(since: Moment, until: Moment) -> tuple[float, float]:
    start, end = -math.inf if since is None else _seconds(since), math.inf if until is None else _seconds(until)
    if start > end:
        raise InputError("The span ends before it begins. Swap `since` and `until`.")
    return start, end


def _seconds(moment: float | str | datetime) -> float:
    text = str(moment).strip()
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(text.upper().replace("Z", "+00:00") if "-" in text else "").timestamp()
    with suppress(ValueError):
        if float(text) == 0 or 1e8 <= float(text) < 1e11:  # not a year, nor 20260301
            return float(text)
    raise InputError(f"{text[:60]!r} is not a time. Write it as 2026-03-01, 2026-03-01T06:00, or in Unix seconds.")


def _clock(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds).isoformat(" ", "seconds")


def _csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """The CSV text, in pieces. It starts with a byte order mark, without which Excel does not read UTF-8."""
    text = io.StringIO()
    text.write("\ufeff" + ",".join(header) + "\r\n")
    for row in rows:
        csv.writer(text).writerow(map(cell, row))
        if text.tell() > 1 << 16:
            yield text.getvalue()
            text = io.StringIO()
    yield text.getvalue()
