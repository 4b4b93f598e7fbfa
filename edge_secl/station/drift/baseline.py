"""A station's own record of good parts. It outlasts a restart, or each morning's light would become the usual one."""

import logging
from pathlib import Path

import msgspec
import numpy as np

from edge_secl.model.usual import Usual
from edge_secl.station.drift.parts import Part, usual_in

FEWEST_PARTS, MOST_PARTS = 40, 300
log = logging.getLogger(__name__)


class Saved(msgspec.Struct):
    model: str
    parts: list[tuple[str, list[float], float | None, float | None]]  # group, light, novelty and score


class Baseline:
    def __init__(self, model: str, file: Path | None) -> None:
        """`model` is the task's version. A `file` that was written for another one is passed over."""
        self._model, self._file = model, file
        self._parts = self._recalled()
        self.usual: Usual = usual_in(self._parts) if self._parts else {}

    def add(self, part: Part) -> None:
        if part.bad or part.unknown or len(self._parts) >= MOST_PARTS or any(part is kept for kept in self._parts):
            return
        self._parts.append(part)
        if len(self._parts) % FEWEST_PARTS == 0 or len(self._parts) == MOST_PARTS:
            self.usual = usual_in(self._parts)
            self._save()

    def carry_over(self, model: str) -> None:
        """Go on with the same parts under a new version of the task."""
        self._model = model
        if self.usual:
            self._save()

    def begin_anew(self, model: str) -> None:
        self._model, self._parts, self.usual = model, [], {}

    def _recalled(self) -> list[Part]:
        if not self._file:
            return []
        try:
            saved = msgspec.json.decode(self._file.read_bytes(), type=Saved)
        except FileNotFoundError:
            return []
        except (OSError, msgspec.DecodeError) as error:
            log.warning("Cannot read %s: %s. The drift monitor takes the next parts as usual.", self._file, error)
            return []
        rows = saved.parts if saved.model == self._model else []
        return [Part(group, np.array(light), novelty, score, False, False) for group, light, novelty, score in rows]

    def _save(self) -> None:
        """Without waiting for the disk, since a verdict waits for this."""
        if not self._file:
            return
        rows = [(part.group, part.light.tolist(), part.novelty, part.score) for part in self._parts]
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.write_bytes(msgspec.json.encode(Saved(self._model, rows)))
        except OSError as error:
            log.warning(
                "Cannot write %s: %s. The drift monitor may miss a change that happens while the station is off. "
                "Set $XDG_STATE_HOME to a writable folder.",
                self._file,
                error.strerror,
            )
            self._file = None
