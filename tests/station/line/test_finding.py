"""How found parts reach the model: none is lost to a slow one, and none in silence."""

import threading
import time

import pytest
from filming import film, lamp
from served import served, until

import edge_secl
from edge_secl.core.framing import Box
from edge_secl.station import finding, parts
from edge_secl.station.questions import Questions
from edge_secl.station.results import Part

BOX = Box(1, 2, 3, 4)


class EveryOther:
    """Takes each even frame for a part."""

    every_frame = True

    def __init__(self):
        self.free = threading.Event()
        self.free.set()

    def see(self, frame):
        self.free.wait()
        return [] if frame.number % 2 else [Part(frame.image, BOX, frame.number, frame.time)]

    def followed(self):
        return []

    def end(self):
        return []


@pytest.fixture
def finder(monkeypatch):
    made = EveryOther()
    monkeypatch.setattr(parts, "finder", lambda *_: made)
    return made


@pytest.fixture
def video(tmp_path):
    return film(tmp_path / "a.mp4", [lamp("green")] * 2 + [lamp("red")] * 2, rate=25)


def test_a_recording_gives_a_line_for_each_part_and_task_and_needs_no_store_without_one(
    finder, video, judging, tmp_path
):
    answers = edge_secl.watch(video, judging, find="motion", tasks=["lamps", "fasteners"], csv=tmp_path / "a.csv")
    lines = [answer.as_json() for answer in answers]
    assert [(x["part"], x["frame"], x["task"]) for x in lines] == [
        (part, frame, task) for part, frame in ((1, 0), (2, 2)) for task in ("lamps", "fasteners")
    ]
    assert lines[0]["box"] == {"x": 1, "y": 2, "width": 3, "height": 4}
    assert answers.controls.counts == (1, 1, 2)
    assert ',2,"1,2,3,4",' in (tmp_path / "a.csv").read_text()
    counted = edge_secl.watch(video, tmp_path / "nothing", find="motion")
    assert [(x.part, x.task, x.verdict) for x in counted] == [(1, None, None), (2, None, None)]
    assert not (tmp_path / "nothing").exists()


def test_parts_wait_for_a_busy_model_and_those_that_find_no_room_fail(finder, video, judging, monkeypatch, caplog):
    free, answer, lines = threading.Event(), Questions.answer, []
    monkeypatch.setattr(Questions, "answer", lambda *given: free.wait() and answer(*given))
    monkeypatch.setattr(finding, "CUT_BYTES", 3 * 4 * lamp("red").width * lamp("red").height)
    with served(judging, camera=video, watching={"find": "motion", "tasks": "lamps", "timeout": 30}) as (
        client,
        service,
    ):
        service.inspector.on_answer = lines.append
        until(lambda: "faster than the model" in caplog.text)
        assert client.get("/line").json()["fault"]
        free.set()
        until(lambda: len(lines) > 6 and not lines[-1].error)
    assert [(x.part, x.frame) for x in lines] == [(n + 1, 2 * n) for n in range(len(lines))]
    assert [x.label for x in lines[:3]] == ["green", "red", "green"]
    assert {x.verdict for x in lines if x.error} == {"fail"}


def test_a_finder_that_falls_behind_or_sticks_raises_the_fault(finder, judging, camera, monkeypatch):
    monkeypatch.setattr(finding, "BACKLOG", 2)
    with served(judging, camera=camera.url, watching={"find": "motion", "timeout": 1}) as (_, service):
        controls = service.inspector.controls
        until(lambda: controls.ready and controls.counts.total)
        finder.free.clear()
        until(lambda: "Finding has been stuck" in (controls.problem or ""))
        time.sleep(0.1)
        finder.free.set()
        until(lambda: controls.ready and "may have passed unseen" in (controls.fault or ""))
