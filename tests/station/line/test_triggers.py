"""Each trigger gets exactly one result, from a frame that came after it, or a failure with its reason."""

import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from filming import encoded, film, lamp, needs
from served import served, until

import edge_secl
from edge_secl.station import controls, requests
from edge_secl.station.jobs import Job
from edge_secl.station.questions import Questions
from tools.servers import Subscriber, mosquitto

TRIGGERED = {"trigger": True, "tasks": "lamps"}


def show(service, camera, picture):
    camera.data = encoded(picture)
    until(lambda: (frame := service.camera.newest()) and looks_like(frame.image, picture))


def looks_like(one, other):
    pixels = (picture.resize((4, 4)).tobytes() for picture in (one, other))
    return max(abs(a - b) for a, b in zip(*pixels, strict=True)) < 6


def test_a_trigger_is_answered_by_a_later_frame_and_nothing_else_is(judging, camera):
    with served(judging, camera=camera.url, watching=TRIGGERED) as (client, service):
        for number, (label, verdict) in enumerate([("green", "pass"), ("red", "fail")], 1):
            show(service, camera, lamp(label))
            before = time.time()
            result = client.post("/trigger", params={"id": f"box {number}"}).json()
            (answer,) = result["answers"]
            assert (result["number"], result["verdict"], answer["label"]) == (number, verdict, label)
            assert (answer["trigger"], answer["trigger_id"]) == (number, f"box {number}")
            assert answer["time"] >= before
        with ThreadPoolExecutor(8) as pool:
            burst = [*pool.map(lambda _: client.post("/trigger").json()["number"], range(8))]
        assert sorted(burst) == [*range(3, 11)]
        assert client.get("/counts").json() == {"passed": 1, "failed": 9, "total": 10, "yield": 0.1}
        assert 'edge_secl_verdicts_total{task="lamps",verdict="pass"} 1.0' in client.get("/metrics").text
        rejects = client.get("/rejects").json()
        assert [each["number"] for each in rejects] == [*range(10, 1, -1)]
        assert (
            client.post("/predict?task=lamps", content=client.get(rejects[0]["picture"]).content).json()["label"]
            == "red"
        )
        assert client.get("/rejects/1").status_code == 404
        assert client.post("/counts/reset").json()["total"] == 0


def test_a_dead_camera_and_a_missing_task_fail_each_trigger_until_they_are_back(judging, camera, tmp_path):
    store = shutil.copytree(judging, tmp_path / "store")

    def fails_for(reason):
        reply = client.post("/trigger")
        assert (reply.status_code, reply.json()["verdict"], reply.json()["answers"][0]["verdict"]) == (
            503,
            "fail",
            "fail",
        )
        assert reason in reply.json()["error"]
        until(lambda: not client.get("/line").json()["ready"])

    def recovers():
        until(lambda: client.get("/line").json()["ready"])
        assert client.post("/trigger").json()["verdict"] == "pass"
        assert "task" not in (client.get("/line").json()["fault"] or "")  # it ends with its cause

    with served(store, camera=camera.url, watching=TRIGGERED | {"timeout": 1.5}) as (client, service):
        recovers()
        camera.frozen = True
        time.sleep(0.3)  # for the frames that are under way
        fails_for("1.5 s")
        camera.frozen = False
        recovers()
        edge_secl.rename("lamps", "lights", store)
        until(lambda: "lights" in service.reloader.current.tasks)
        fails_for("no task 'lamps'")
        edge_secl.rename("lights", "lamps", store)
        recovers()


def test_a_frame_that_comes_after_a_stall_is_not_taken_for_the_triggered_part(judging, camera):
    with served(judging, camera=camera.url, watching=TRIGGERED | {"timeout": 30}) as (_, service):
        until(lambda: (frame := service.camera.newest()) and frame.number > requests.TIMED)
        camera.frozen = True
        time.sleep(0.3)  # for the frames that are under way
        asked = service.inspector.controls.trigger()
        time.sleep(requests.LATE_SECONDS + 0.2)
        camera.frozen = False
        result = asked.result.result(30)
    assert result.verdict == "fail"
    assert "stalled" in result.error


def test_a_busy_model_still_judges_each_trigger_on_its_own_frame_and_turns_a_flood_away(judging, camera, monkeypatch):
    free, answer = threading.Event(), Questions.answer
    monkeypatch.setattr(Questions, "answer", lambda *given: free.wait() and answer(*given))
    monkeypatch.setattr(controls, "QUEUE", 4)
    monkeypatch.setattr(requests, "HELD", 2)
    with served(judging, camera=camera.url, watching=TRIGGERED | {"timeout": 30}) as (_, service):
        line, lines, asked = service.inspector.controls, [], []
        service.inspector.on_answer = lines.append
        for label in ("green", "red", "amber", "green", "red"):
            show(service, camera, lamp(label))
            asked.append(line.trigger())
            until(lambda: not line.arrived)
        assert not line.ready
        free.set()
        results = [each.result.result(30) for each in asked]
        assert [result.answers[0].label for result in results[:3]] == ["green", "red", "amber"]
        assert "2 frames are waiting" in results[3].error
        assert "4 triggers are waiting" in results[4].error
        until(lambda: len(lines) == 5)
        assert sorted((each.trigger, bool(each.error)) for each in lines) == [(0, 1), (1, 0), (2, 0), (3, 0), (4, 1)]
    assert line.trigger().result.result(0).verdict == "fail"


def test_a_trigger_that_still_waits_at_the_end_gets_its_line(judging, tmp_path):
    with served(judging, camera=str(tmp_path), watching=TRIGGERED | {"timeout": 60}) as (_, service):
        service.inspector.on_answer = (lines := []).append
        service.inspector.controls.trigger("last")
    assert [(x.trigger_id, x.verdict, x.error) for x in lines] == [("last", "fail", controls.STOPPED)]


@needs("mosquitto")
def test_mqtt_triggers_changes_the_job_and_resets_but_a_retained_order_is_not_obeyed(judging, jobs, tmp_path):
    video, orders = film(tmp_path / "a.mp4", [lamp("green")] * 5, rate=25), "edge-secl-control/line"
    with mosquitto(tmp_path).start() as broker, Subscriber(broker.port) as heard:
        for topic, text in (("trigger", "old"), ("job/set", "2")):
            heard.client.publish(f"{orders}/{topic}", text, qos=1, retain=True).wait_for_publish()
        settings = {"trigger": True, "config": jobs, "mqtt": f"mqtt://127.0.0.1:{broker.port}", "device_name": "line"}
        with served(judging, camera=video, watching=settings) as (client, _):
            until(lambda: heard.last("edge-secl/line/status") == "online")
            for topic, text in [*(("trigger", name) for name in "abc"), ("job/set", "9")]:
                heard.client.publish(f"{orders}/{topic}", text, qos=1)
            until(lambda: "no job '9'" in (client.get("/line").json()["fault"] or ""))
            assert not client.get("/line").json()["ready"]
            for topic, text in (("job/set", "2\r\n"), ("trigger", "")):
                heard.client.publish(f"{orders}/{topic}", text, qos=1)
            until(lambda: heard.last("edge-secl/line/fasteners") and client.get("/line").json()["ready"])
            heard.client.publish("homeassistant/status", "online")  # which has a frame's answer sent again
            heard.client.publish(f"{orders}/counts/reset", qos=1)
            until(lambda: not client.get("/counts").json()["total"])
        answers = [json.loads(text) for text in heard.texts("edge-secl/line/lamps")]
        assert [(each["trigger_id"], each["verdict"]) for each in answers] == [(name, "pass") for name in "abc"]
        assert [json.loads(text)["verdict"] for text in heard.texts("edge-secl/line/fasteners")] == ["fail"]
        assert json.loads(heard.last(f"{orders}/job")) == {"number": 2, "name": "<b>=nuts & bolts"}


def test_a_camera_is_inspected_with_no_browser_and_no_trigger_is_taken_unasked(judging, tmp_path):
    video = film(tmp_path / "a.mp4", [lamp("green")] * 3 + [lamp("red")] * 3)
    settings = {"tasks": "lamps", "on_change": True, "csv": tmp_path / "a.csv"}
    with served(judging, camera=video, watching=settings) as (client, _):
        until(lambda: client.get("/counts").json()["passed"] >= 3)  # it is played over and over
        assert (tmp_path / "a.csv").read_text().count(",red,") >= 2
        assert client.post("/trigger").status_code == 409
        assert client.get("/history").status_code == 404
    with served(judging, camera=video) as (client, _):
        until(lambda: client.get("/line").json()["last"])
    with served(judging) as (client, _):
        assert "--camera" in client.post("/trigger").json()["error"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"trigger": True, "find": "motion"}, "Drop one"),
        ({"trigger": True, "hold": 3}, "Drop --hold"),
        ({"find": "motion", "on_change": True}, "Drop --on-change"),
        ({"find": "motion", "regions": {"a": "0,0,9,9"}}, "Drop the regions"),
        ({"save_parts": "parts"}, "Add --find"),
        ({"find": " "}, "empty"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, complaint):
    with pytest.raises(edge_secl.InputError, match=complaint):
        edge_secl.watch("a.mp4", **options)


def test_two_faults_that_take_turns_are_each_logged_once(caplog):
    line = controls.Controls([Job()], 30)
    line.beat(None)
    for reason in ("late", "lost", "late", "lost", "late"):
        line.alarm(reason)
    assert (caplog.messages, line.fault) == (["late", "lost"], "late")
