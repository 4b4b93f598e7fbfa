"""Which of a watched folder's files have been answered, kept in the user's state directory."""

import logging
import os
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from edge_secl.errors import InputError
from edge_secl.station.settings import state_file

log = logging.getLogger(__name__)


class Stamp(NamedTuple):
    modified: int
    size: int
    changed: int
    inode: int

    def same_file(self, other: "Stamp") -> bool:
        """Whether this is the same file. `chmod` moves `changed`, and remounting may change the inode, but not both."""
        return self[:2] == other[:2] and (self.changed == other.changed or self.inode == other.inode)


class Position:
    """The record for one folder and one watcher's name. It is locked until it is closed."""

    def __init__(self, folder: str, watcher: str, present: Mapping[str, Stamp]) -> None:
        """On a first start, the `present` files count as answered."""
        self._path = state_file("watch", f"{Path(folder).resolve()}\0{watcher}", ".sqlite")
        self._unsaved: dict[str, Stamp | None] = {}
        self._failing = False
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._base = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
            self._base.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; BEGIN EXCLUSIVE")
            self.first = not self._base.execute("SELECT name FROM sqlite_master").fetchone()
            if self.first:
                self._base.execute("CREATE TABLE answered (name BLOB PRIMARY KEY, stamp TEXT)")
                self._unsaved.update(present)
            self._commit()
            rows = self._base.execute("SELECT name, stamp FROM answered")
            self.answered = {os.fsdecode(name): Stamp(*map(int, stamp.split())) for name, stamp in rows}
        except (OSError, sqlite3.Error) as error:
            if str(error) == "database is locked":
                raise InputError(f"Another `watch` is on {folder}. Give each its own --device-name.") from error
            raise InputError(
                f"Cannot keep the position in {self._path}: {error}. Delete that file if it is damaged, or set "
                "$XDG_STATE_HOME to a writable folder."
            ) from error

    def save(self, changes: Mapping[str, Stamp | None]) -> None:
        """Record these files; a stamp of None forgets one. What a full disk refuses is saved with the next change."""
        self._unsaved.update(changes)
        try:
            self._commit()
            self._failing = False
        except sqlite3.Error as error:
            if not self._failing:
                log.warning("Cannot write %s: %s. A restart now would answer some files again.", self._path, error)
            self._failing = True

    def close(self) -> None:
        self.save({})
        self._base.close()

    def _commit(self) -> None:
        with self._base:
            for name, stamp in self._unsaved.items():
                self._base.execute("DELETE FROM answered WHERE name = ?", [os.fsencode(name)])
                if stamp:
                    row = os.fsencode(name), " ".join(map(str, stamp))
                    self._base.execute("INSERT INTO answered VALUES (?, ?)", row)
        self._unsaved.clear()
