"""A row for each part in SQLite, with no picture, and the counts since the last reset."""

import sqlite3
import threading
import time
from pathlib import Path

from edge_secl.device.memory import MIB, parse_size
from edge_secl.errors import InputError
from edge_secl.station.controls import Controls, Counts
from edge_secl.station.outputs.output import News, Output
from edge_secl.station.records import APPLICATION_ID, COLUMNS, check_ours, counts
from edge_secl.station.results import Result
from edge_secl.station.settings import WatchSettings
from edge_secl.station.sources.source import Source

PAGE = 4096
ROWS_SHARE, JOURNAL_SHARE = 0.75, 0.15  # shares of the limit; the rest is slack, as one write may overfill the journal
LONGEST_JOURNAL = 4 * MIB
DROPPED = 200  # the oldest rows are deleted this many at a time
LONGEST_TEXT = 300
# `counts` is a table of its own, so that it stays right when old parts are deleted. It uses '' for "none", because a
# key cannot match a null.
SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS parts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, number INTEGER, job TEXT, verdict TEXT, reason TEXT,
    task TEXT, label TEXT, score REAL, model TEXT, error TEXT
);
CREATE TABLE IF NOT EXISTS counts (
    job TEXT, verdict TEXT, reason TEXT, parts INTEGER, PRIMARY KEY (job, verdict, reason)
);
CREATE TABLE IF NOT EXISTS reset (time REAL NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
COMMIT;
"""
ADD = f"INSERT INTO parts ({', '.join(COLUMNS)}) VALUES ({', '.join('?' * len(COLUMNS))})"
COUNT = "INSERT INTO counts VALUES (?, ?, ?, 1) ON CONFLICT (job, verdict, reason) DO UPDATE SET parts = parts + 1"


def output(settings: WatchSettings, source: Source, controls: Controls) -> Output | None:
    if settings.history is None:
        return None
    return History(Path(settings.history), parse_size(settings.history_limit), source.live, controls)


class History(Output):
    """Commits each part's row before its line is printed. At the size limit, the oldest rows are deleted."""

    def __init__(self, path: Path, limit: int, live: bool, controls: Controls) -> None:
        super().__init__()
        if limit < MIB:
            raise InputError("--history-limit is too small. Give 1MiB or more.")
        self._path, self._live, self._controls = path, live, controls
        self._most_pages = int(ROWS_SHARE * limit / PAGE)
        self._lock = threading.Lock()
        self._reset_at: float | None = None  # a reset that is still to be written
        try:
            self._open(min(LONGEST_JOURNAL, int(JOURNAL_SHARE * limit)))
        except sqlite3.Error as error:
            raise InputError(f"Cannot keep a history in {path}: {error}. Give --history another file.") from error
        found = counts(path)
        controls.counts = Counts(found["passed"], found["failed"], found["total"])
        controls.on_reset.append(self._reset)

    def __exit__(self, *_: object) -> None:
        self._controls.on_reset.remove(self._reset)
        with self._lock:
            self._base.close()

    def tell(self, news: News) -> None:
        if news.result:
            self._write(news.result)

    def _open(self, journal: int) -> None:
        self._base = base = sqlite3.connect(self._path.absolute(), check_same_thread=False)
        if base.execute("SELECT 1 FROM sqlite_master").fetchone():
            check_ours(base, self._path)
        base.executescript(
            f"PRAGMA page_size = {PAGE}; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            f"PRAGMA wal_autocheckpoint = {journal // PAGE}; PRAGMA journal_size_limit = {journal}; {SCHEMA}"
        )
        with base:
            base.execute("INSERT INTO reset SELECT ? WHERE NOT EXISTS (SELECT 1 FROM reset)", [time.time()])
            self._make_room()
        if self._pragma("page_count") > self._most_pages + DROPPED // 10:  # the limit has been lowered
            base.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        base.execute("PRAGMA cache_size = 64")
        base.execute("PRAGMA busy_timeout = 20")  # another writer must not hold the line up

    def _reset(self) -> None:
        self._reset_at = time.time()
        self._write(None)

    def _write(self, result: Result | None) -> None:
        with self._lock:
            reset_at = self._reset_at
            try:
                with self._base:
                    if reset_at:
                        self._base.execute("DELETE FROM counts")
                        self._base.execute("UPDATE reset SET time = ?", [reset_at])
                    if result:
                        self._add(result)
            except sqlite3.Error as error:
                warning = f"Cannot write {self._path}: {error}. Parts go unrecorded until it can be."
                self.lose(f"parts could not be recorded in {self._path}", bool(result), warning)
            else:
                self.failing = False
                if self._reset_at == reset_at:
                    self._reset_at = None

    def _add(self, result: Result) -> None:
        """The task, score and model are those of the first answer that fails, or else of the first."""
        answer = next((answer for answer in result.answers if answer.verdict == "fail"), result.answers[0])
        row = {
            "time": result.time if self._live else time.time(),
            "number": result.number,
            "job": result.job.name,
            "verdict": result.verdict,
            "reason": result.reason,
            "task": answer.task,
            "label": answer.label,
            "score": getattr(answer, "score", answer.confidence),
            "model": answer.model or None,
            "error": result.error and result.error[:LONGEST_TEXT].encode(errors="backslashreplace").decode(),
        }
        self._make_room()
        self._base.execute(ADD, [row[column] for column in COLUMNS])
        if self._controls.counts.total:  # a total of 0 means that the counts were reset just after this part
            self._base.execute(COUNT, [row[key] or "" for key in ("job", "verdict", "reason")])

    def _make_room(self) -> None:
        oldest = f"DELETE FROM parts WHERE id IN (SELECT id FROM parts ORDER BY id LIMIT {DROPPED})"
        while self._pragma("page_count") - self._pragma("freelist_count") >= self._most_pages:
            if not self._base.execute(oldest).rowcount:
                break

    def _pragma(self, name: str) -> int:
        return int(self._base.execute(f"PRAGMA {name}").fetchone()[0])
