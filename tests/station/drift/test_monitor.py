"""The drift monitor's judgement, on made-up answers and looks."""

import logging
import tracemalloc

import numpy as np
import pytest

from edge_secl.features.light import usual_light
from edge_secl.kinds.defect.answers import DefectPrediction
from edge_secl.model.usual import usual_of
from edge_secl.station.drift.monitor import DriftMonitor
from edge_secl.station.drift.parts import SIDE, Look
from edge_secl.station.settings import state_folder

DIM = np.log([0.86, 0.80, 0.74] * 2)
LIGHTS = {"pale": 5.0, "dark": 4.0, "": 4.5}


class Line:
    """A task, and the parts that pass it."""

    def __init__(self, kind="classes", learned=True):
        self.random, self.groups = np.random.default_rng(0), ["pale", "dark"] if kind == "classes" else [""]
        groups = self.groups * 100
        usual = usual_of(novelty=self.random.normal(0.5, 0.1, 200), score=self.random.normal(0.7, 0.15, 200))
        usual["light"] = usual_light(np.stack([self.light(group) for group in groups]), groups)
        good = ["good"] if kind == "defect" else None
        entry = {"name": "caps", "kind": kind, "model": "a", "good": good, "taught": 0}
        self.entries = {"caps": entry | {"usual": usual if learned else {}}}
        self.restart()

    def restart(self, place="line 1"):
        self.monitor = DriftMonitor(lambda: self.entries, place)

    def change(self, **keys):
        self.entries = {"caps": self.entries["caps"] | keys}

    def light(self, group):
        return LIGHTS[group] + self.random.normal(0, 0.08) + self.random.normal(0, 0.02, 6)

    def part(self, group=None, light=0, novelty=0, score=0):
        group = group or str(self.random.choice(self.groups))
        novelty, score = self.random.normal(0.5 + novelty, 0.1), self.random.normal(0.7 + score, 0.15)
        verdict = self.entries["caps"]["good"] and ("fail" if score > 1 or novelty > 1 else "pass")
        own = {"model": self.entries["caps"]["model"], "verdict": verdict, "boxes": [], "heatmap": None}
        answer = DefectPrediction(
            "caps", group or "good", 1.0, novelty > 1, {}, 0, novelty, 1, evidence={}, score=score, **own
        )
        return answer, Look(self.light(group) + light, self.random.integers(0, 256, (SIDE, SIDE, 3), np.int16))

    def run(self, parts, region=None, **changes):
        """The states that it was in meanwhile."""
        states = set()
        for _ in range(parts):
            self.monitor.observe(*self.part(**changes), region)
            states.add(self.report.state)
        return states - {"starting"}

    @property
    def report(self):
        return self.monitor.reports()[-1]


@pytest.mark.parametrize("learned", [True, False], ids=["new", "old"])
@pytest.mark.parametrize(
    ("kind", "change", "sign"),
    [
        ("classes", {"light": DIM}, "light"),
        ("defect", {"light": DIM, "score": 1}, "light"),
        ("classes", {"novelty": 0.42}, "novelty"),
        ("defect", {"novelty": 2}, "unknown"),
        ("defect", {"score": 0.25}, "score"),
    ],
)
def test_drift_is_noticed_once_and_clears_when_things_are_back(kind, change, sign, learned, caplog):
    caplog.set_level(logging.INFO)
    line = Line(kind, learned)
    assert line.run(500) == {"steady"}
    line.run(100, **change)
    assert line.report.state == "drift" and sign in line.report.signs
    assert "teach 10 new pictures" in line.report.message
    line.run(70)
    assert line.report.state == "steady" and line.report.message is None
    assert caplog.text.count("Drift in 'caps'") == 1 and "as usual again" in caplog.records[-1].message


def test_a_change_overnight_is_noticed_and_named():
    line = Line()
    line.run(25, light=DIM, group="dark")
    assert "% darker and warmer" in line.report.message and "(dark)" in line.report.message


def test_a_task_that_stored_nothing_still_notices_that_most_parts_are_unknown():
    assert Line(learned=False).run(25, novelty=1) == {"drift"}


@pytest.mark.parametrize("learned", [True, False])
def test_a_run_of_one_class_is_no_drift(learned):
    line = Line(learned=learned)
    assert line.run(200, group="pale") | line.run(200, group="dark") == {"steady"}


def test_a_run_of_bad_parts_is_no_drift():
    line = Line("defect")
    line.run(100)
    assert line.run(100, score=1, novelty=0.2) == {"steady", "bad_parts"}
    assert "teach only those that are good" in line.report.message
    line.run(60)
    assert line.report.state == "steady"


@pytest.mark.parametrize("moves", [False, True])
def test_one_odd_part_for_a_thousand_frames_is_no_drift(moves):
    line = Line()
    line.run(100)
    answer, look = line.part(light=-0.25, novelty=0.35)
    assert not answer.unknown
    for _ in range(1000):
        thumbnail = line.part()[1].thumbnail if moves else look.thumbnail + line.random.integers(-2, 3, (SIDE, SIDE, 3))
        line.monitor.observe(answer, Look(look.light + line.random.normal(0, 0.003, 6), thumbnail))
        assert line.report.state == "steady"


def test_the_lessons_that_were_asked_for_clear_the_alarm_for_good():
    line = Line()
    line.run(50, light=DIM)
    line.change(model="b", taught=9)
    assert line.report.state == "drift"
    line.change(model="c", taught=10)
    assert line.report.state == "starting"
    assert line.run(200, light=DIM) == {"steady"}
    assert "drift" in line.run(100, light=2 * DIM)
    line.restart()
    assert line.run(200, light=DIM) == {"steady"}
    line.change(model="a", taught=0)  # taken back
    assert line.run(50, light=DIM) == {"drift"}


@pytest.mark.parametrize("change", [{"light": DIM}, {"novelty": 0.42}])
def test_a_change_overnight_is_noticed_after_many_lessons(change):
    line = Line()
    line.change(model="b", taught=30)
    line.run(200)
    line.restart()
    assert line.run(100) == {"steady"}
    line.restart()
    line.run(60, **change)
    assert line.report.state == "drift"
    line.restart("line 2")
    assert line.run(100, **change) == {"steady"}


def test_a_restart_does_not_clear_an_alarm_but_ten_lessons_do():
    line = Line(learned=False)
    line.run(100)
    line.run(60, light=DIM)
    line.change(model="b", taught=3)
    assert line.report.state == "drift"
    line.restart()
    assert line.run(30, light=DIM) == {"drift"}
    line.change(model="c", taught=13)
    assert line.run(100, light=DIM) == {"steady"}
    line.restart()
    assert line.run(100, light=DIM) == {"steady"}


def test_what_was_usual_for_another_version_of_the_task_is_not_taken_up():
    line = Line(learned=False)
    line.run(100)
    line.change(model="b")
    line.restart()
    assert line.run(100, novelty=0.35) == {"steady"}


def test_a_damaged_baseline_is_made_anew(caplog):
    line = Line(learned=False)
    line.run(50)
    (file,) = state_folder().iterdir()
    file.write_bytes(file.read_bytes()[:100])
    line.restart()
    assert line.run(50) == {"steady"} and f"Cannot read {file}" in caplog.text
    line.restart()
    assert line.run(30, light=DIM) == {"drift"}


def test_a_baseline_that_cannot_be_saved_is_told_once_and_still_used(monkeypatch, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", __file__)
    line = Line(learned=False)
    line.run(200)
    assert "drift" in line.run(60, light=DIM) and caplog.text.count("XDG_STATE_HOME") == 1


def test_each_region_has_its_own_alarm_and_a_task_that_goes_has_none():
    line = Line()
    line.run(50, "left", light=DIM)
    line.run(50, "right")
    assert {x.region: x.state for x in line.monitor.reports()} == {"left": "drift", "right": "steady"}
    line.entries = {}
    assert line.monitor.reports() == []


def test_memory_is_constant():
    line = Line(learned=False)
    tracemalloc.start()
    try:
        line.run(450)
        before = tracemalloc.get_traced_memory()[0]
        line.run(600)
        assert tracemalloc.get_traced_memory()[0] - before < 60_000  # keeping each part would take three times that
    finally:
        tracemalloc.stop()


def test_a_few_parts_of_an_odd_colour_are_no_change_of_the_light():
    line = Line()
    for _ in range(10):
        assert line.run(9) | line.run(1, light=np.array([0, 0, -3, 0, 0, -3])) <= {"steady"}
    assert line.report.state == "steady"
