"""One task on one region: its latest parts, what they are compared with, and the alarm."""

from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.kind import Entry, kind_named
from edge_secl.station.drift.baseline import Baseline
from edge_secl.station.drift.parts import Look, Part, Sightings
from edge_secl.station.drift.signs import FEWEST, SIGNS, bad_parts

WINDOW = 60  # the latest parts that are judged
LESSONS = 10  # the pictures that an alarm asks the user to teach
CALM = 0.7  # the strength below which an alarm clears, so that it does not flicker
State = Literal["starting", "steady", "drift", "bad_parts"]


@dataclass(frozen=True)
class Report:
    """The fields are the keys of the MQTT message, and of `drift` in `/tasks`."""

    task: str
    region: str | None
    state: State = "starting"
    signs: tuple[str, ...] = ()  # keys of `SIGNS`
    message: str | None = None  # what has changed and what to do, during an alarm


class Track:
    def __init__(self, entry: Entry, region: str | None, file: Path | None) -> None:
        """`entry` is the task in the model's metadata. `file` keeps the baseline."""
        self.report, self.entry = Report(entry["name"], region), entry
        self.strength = 0.0  # of the strongest sign
        self._by_label = not kind_named(entry["kind"]).classes
        self._sightings = Sightings()
        self._window: deque[Part] = deque(maxlen=WINDOW)
        self._learned = _taught(entry) < LESSONS  # after more lessons, what `learn` saw may no longer be usual
        self._baseline = Baseline(entry["model"], file)  # what is usual, where `learn`'s record does not say
        self._taught_at_alarm = 0

    def continues(self, entry: Entry) -> bool:
        """Whether it is still the task that was followed: not learned anew, and with no lesson taken back."""
        return _spread_of_light(entry) == _spread_of_light(self.entry) and _taught(entry) >= _taught(self.entry)

    def follow(self, entry: Entry) -> None:
        """Take up a new version of the task."""
        changed, self.entry = entry["model"] != self.entry["model"], entry
        if self.report.state != "drift":
            if changed:  # novelty and scores have a new scale
                self._baseline.begin_anew(entry["model"])
        elif _taught(entry) >= self._taught_at_alarm + LESSONS:
            self._learned, self.strength = False, 0.0
            self._baseline.begin_anew(entry["model"])
            self._window.clear()
            self.report = Report(self.report.task, self.report.region)
        elif changed:
            self._baseline.carry_over(entry["model"])

    def observe(self, answer: Prediction, look: Look) -> None:
        if not self._sightings.is_new(look):
            return
        part = Part.of(answer, look, self._by_label)
        if not self._baseline.usual:
            self._baseline.add(part)
        elif len(self._window) == WINDOW and self.report.state == "steady":
            # Only a part that leaves the window, or a slow change would become usual unnoticed.
            self._baseline.add(self._window[0])
        self._window.append(part)
        if len(self._window) >= FEWEST:
            self._judge()

    def _judge(self) -> None:
        parts, before = list(self._window), self.report
        usual = {**self._baseline.usual, **(self.entry.get("usual", {}) if self._learned else {})}
        signs = {name: sign(parts, usual) for name, sign in SIGNS.items()}
        found = {name: x.words for name, x in signs.items() if x.strength > (CALM if name in before.signs else 1)}
        self.strength, failing = max(sign.strength for sign in signs.values()), bad_parts(parts)
        if found:
            if before.state != "drift":
                self._taught_at_alarm = _taught(self.entry)
            report = replace(before, state="drift", signs=tuple(found), message=self._advice([*found.values()]))
        elif failing.strength > (CALM if before.state == "bad_parts" else 1):
            message = (
                f"{failing.words}, and nothing shows that the view has changed: this looks like a run of bad parts. "
                "Check them, and teach only those that are good."
            )
            report = replace(before, state="bad_parts", signs=(), message=message)
        else:
            report = replace(before, state="steady", signs=(), message=None)
        if (report.state, report.signs) != (before.state, before.signs):  # or each part would be news on MQTT
            self.report = report

    def _advice(self, findings: list[str]) -> str:
        found, good = "; ".join(findings), self.entry["good"]
        labels = [part.group for part in self._window] if self._by_label else good or []
        common = ", ".join(sorted(dict.fromkeys(labels), key=labels.count, reverse=True)[:3])
        which = f"of the classes that now come ({common})" if self._by_label else f"of good parts, as {common!r}"
        return (
            f"{found[0].upper()}{found[1:]}. Check the lamp, the lens and the camera's mount. If the change is to "
            f"stay, teach {LESSONS} new pictures{f' {which}' if common else ''}."
        )


def _taught(entry: Entry) -> int:
    """The pictures taught since `learn`. An ONNX file of an earlier release does not record them."""
    return entry.get("taught", 0)


def _spread_of_light(entry: Entry) -> object:
    """A value that only `learn` changes, which shows whether the task was learned anew."""
    return entry.get("usual", {}).get("light", {}).get("covariance")
