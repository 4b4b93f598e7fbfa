"""Follows every task that answers, and logs each alarm as it comes and goes."""

import logging
import threading
from collections.abc import Callable, Mapping

from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.kind import Entry
from edge_secl.station.drift.parts import Look
from edge_secl.station.drift.track import Report, Track
from edge_secl.station.settings import state_file

ALARMS = {"drift": "Drift", "bad_parts": "Bad parts"}
Entries = Mapping[str, Entry]  # the tasks of the model that answers, by name
log = logging.getLogger(__name__)


class DriftMonitor:
    """Threads may share it. It holds a bounded number of measures for each task and region."""

    def __init__(self, current: Callable[[], Entries], place: str | None = None) -> None:
        """A monitor of the same `place` takes up what this one has found to be usual. With none, nothing is saved."""
        self._current, self._place = current, place
        self._tracks: dict[tuple[str, str | None], Track] = {}
        self._entries: Entries = {}
        self._logged: dict[tuple[str, str | None], str] = {}  # the alarms that stand
        self._lock = threading.Lock()

    def observe(self, answer: Prediction, look: Look, region: str | None = None) -> None:
        """Note an answer. One from an earlier version of the task, or with no task, is ignored."""
        with self._lock:
            entries = self._follow()
            if answer.task is None or answer.task not in entries or answer.model != entries[answer.task]["model"]:
                return
            key = answer.task, region
            if key not in self._tracks:
                self._tracks[key] = self._new_track(entries[answer.task], region)
            self._tracks[key].observe(answer, look)
            self._log(self._tracks[key].report)

    def reports(self) -> list[Report]:
        """A report for each task and region that has been answered."""
        return list(self.strengths())

    def strengths(self) -> dict[Report, float]:
        """Each report, with the strength of its strongest sign of drift. Above 1 is an alarm."""
        with self._lock:
            self._follow()
            return {track.report: track.strength for track in self._tracks.values()}

    def _new_track(self, entry: Entry, region: str | None) -> Track:
        owner = repr((self._place, entry["name"], region))
        return Track(entry, region, state_file("drift", owner, ".json") if self._place else None)

    def _follow(self) -> Entries:
        if (entries := self._current()) is self._entries:
            return entries
        self._entries = entries
        for (task, region), track in list(self._tracks.items()):
            if task not in entries:
                del self._tracks[task, region]
                self._logged.pop((task, region), None)
                continue
            if track.continues(entries[task]):
                track.follow(entries[task])
            else:
                self._tracks[task, region] = self._new_track(entries[task], region)
            self._log(self._tracks[task, region].report)
        return entries

    def _log(self, report: Report) -> None:
        key, where = (report.task, report.region), repr(report.task) + (f" at {report.region}" if report.region else "")
        if report.state in ALARMS:
            if self._logged.get(key) != report.state:
                log.warning("%s in %s: %s", ALARMS[report.state], where, report.message)
            self._logged[key] = report.state
        elif self._logged.pop(key, None):
            why = "its parts are as usual again" if report.state == "steady" else "the task has changed"
            log.info("The alarm for %s is over: %s.", where, why)
