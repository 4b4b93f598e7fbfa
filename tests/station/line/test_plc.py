"""A whole station, with `mbpoll` as its PLC."""

import shutil
import threading
import time

from filming import encoded, lamp, needs
from plc import HOLDING, Bits, Plc
from served import served, served_by_command, until

import edge_secl
from edge_secl.core.framing import Box
from edge_secl.station import parts
from edge_secl.station.controls import QUEUE
from edge_secl.station.questions import Questions
from edge_secl.station.results import Part

pytestmark = needs("mbpoll")
PASSED, FAILED, UNJUDGED = Bits(1, 1, 1), Bits(1, 1), Bits(valid=1, fault=1)


def show(camera, label):
    camera.data = encoded(lamp(label))
    time.sleep(0.5)  # for the frames that are under way


def test_the_handshake_a_job_change_and_a_restart_from_the_command_line(judging, camera, jobs, tmp_path):
    plc = Plc()
    words = ["--store", judging, "--camera", camera.url, "--config", jobs, "--trigger", "--modbus", plc.address]
    words += ["--history", tmp_path / "history.db", "--modbus-allow", "127.0.0.1", "--timeout", 20]
    with served_by_command(*words) as (client, process):
        until(plc.ready)
        bits, read = plc.inspect()
        assert (bits, read.number, read.verdict, read.class_id) == (PASSED, 1, 1, 1)
        assert read.score == round(1000 * client.get("/line").json()["last"]["answers"][0]["confidence"])
        show(camera, "red")
        bits, read = plc.inspect()
        assert (bits, read.number, read.verdict, read.class_id) == (FAILED, 2, 2, 2)
        show(camera, "green")
        plc.write(HOLDING, 0, 2)
        bits, read = plc.inspect()
        assert (bits, read.verdict, read.job, read.passed, read.failed) == (FAILED, 2, 2, 1, 2)
        process.terminate()
        process.wait()
    with served_by_command(*words):
        until(plc.ready)
        assert (plc.bits(), plc.words()[1:]) == (Bits(ready=1), (0, 0, 0, 0, 0, 2, 1, 2))


def test_no_fault_reads_as_a_pass(judging, camera, tmp_path, monkeypatch):
    store, plc, free, answer = shutil.copytree(judging, tmp_path / "store"), Plc(), threading.Event(), Questions.answer
    monkeypatch.setattr(Questions, "answer", lambda *given: free.wait(60) and answer(*given))
    monkeypatch.setattr("edge_secl.station.controls.ALARM_SECONDS", 0.2)

    def recovers():
        until(plc.ready)
        assert not plc.bits().passed
        assert plc.inspect()[0] == PASSED

    def fails():
        until(lambda: plc.bits().fault)
        assert plc.bits() == UNJUDGED
        bits, read = plc.inspect()
        assert (bits, read.verdict) == (UNJUDGED, 3)

    watching = {"tasks": "lamps", "trigger": True, "modbus": plc.address, "timeout": 2}
    with served(store, camera=camera.url, watching=watching) as (_, service):
        free.set()
        recovers()
        camera.frozen = True
        fails()
        camera.frozen = False
        recovers()

        edge_secl.rename("lamps", "lights", store)
        fails()
        edge_secl.rename("lights", "lamps", store)
        recovers()

        free.clear()
        plc.trigger()
        until(lambda: plc.bits().fault)
        heartbeat = plc.words().heartbeat
        for _ in range(QUEUE - 1):
            service.inspector.controls.trigger()
        assert plc.bits() == Bits(fault=1)
        bits, read = plc.inspect()
        assert (bits, read.verdict, read.heartbeat) == (UNJUDGED, 3, heartbeat)
        free.set()
        until(lambda: not service.inspector.controls.waiting and plc.ready())
        assert plc.inspect()[0] == PASSED


class Placed:
    """Finds a part when the test puts one there, in a frame of that age."""

    every_frame = True

    def __init__(self):
        self.ages = []

    def see(self, frame):
        return [Part(frame.image, Box(1, 2, 3, 4), frame.number, frame.time - self.ages.pop())] if self.ages else []

    def followed(self):
        return []

    def end(self):
        return []


def test_a_found_part_that_fails_is_rejected_unless_its_verdict_is_late(judging, camera, monkeypatch):
    plc, finder = Plc(), Placed()
    monkeypatch.setattr(parts, "finder", lambda *_: finder)
    camera.data = encoded(lamp("red"))
    watching = {"tasks": "lamps", "find": "motion", "modbus": plc.address, "reject_delay": 2, "reject_length": 1}
    with served(judging, camera=camera.url, watching=watching | {"timeout": 20}) as (client, _):
        until(plc.ready)
        finder.ages.append(0)
        until(lambda: plc.bits().reject)
        assert time.time() >= client.get("/line").json()["last"]["time"] + 2
        until(lambda: plc.bits() == FAILED)
        finder.ages.append(2.1)
        until(lambda: plc.bits() == Bits(valid=1, fault=1))
        assert "too late" in client.get("/line").json()["fault"]
