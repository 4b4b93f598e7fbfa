"""`watch` and a real mosquitto."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import jinja2
import pytest
import trustme
from filming import encoded, film, lamp, mjpeg_camera, needs
from support import ROOT, cli

import edge_secl
from edge_secl.station.outputs import mqtt
from edge_secl.station.outputs.output import News
from edge_secl.station.sources import folder
from tools.servers import Subscriber, mosquitto, rtsp_camera, wait_until

pytestmark = needs("mosquitto")
STATUS, LAMPS = "edge-secl/line/status", "edge-secl/line/lamps"


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return film(tmp_path_factory.mktemp("video") / "a.mp4", [lamp("red")] * 25 + [lamp("green")] * 25, rate=25)


@pytest.fixture(scope="module")
def answer(video, learned):
    with edge_secl.watch(video, learned) as answers:
        return next(answers)


@pytest.fixture
def broker(tmp_path):
    with mosquitto(tmp_path).start() as server:
        yield server


def publisher(broker):
    return mqtt.Publisher(f"mqtt://127.0.0.1:{broker.port}", "line", None, announces=True, repeats=True)


@contextmanager
def watching(source, store, broker, *words):
    words = [source, "--store", store, "--mqtt", f"mqtt://127.0.0.1:{broker.port}", "--device-name", "line", *words]
    command = [sys.executable, "-m", "edge_secl", "watch", "--task", "lamps", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=ROOT) as process:
        try:
            yield process
        finally:
            process.kill()


def answers_again(heard):
    since = time.time()
    wait_until(lambda: heard.last(STATUS) == "online" and json.loads(heard.last(LAMPS) or "{}").get("time", 0) > since)


def home_assistant(heard):
    """Each sensor's state, worked out from the discovery messages."""

    def render(part, topic):
        if (text := heard.last(topic)) is None or "value_template" not in part:
            return text
        return jinja2.Template(part["value_template"]).render(value_json=json.loads(text))

    sensors = [json.loads(message.text) for message in heard.messages if message.topic.endswith("/config")]
    return {
        sensor["name"]: render(sensor, sensor["state_topic"])
        for sensor in sensors
        if all(render(part, part["topic"]) == "online" for part in sensor["availability"])
    }


def test_a_files_answers_arrive_over_tls_with_a_password(video, learned, tmp_path):
    authority, ca, login = trustme.CA(), tmp_path / "ca.pem", ("me", "s3cret/#@")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    with (
        mosquitto(tmp_path, login, tmp_path / "own.pem").start() as broker,
        Subscriber(broker.port, "#", login, ca) as heard,
    ):
        url = f"mqtts://me:s3cret/#@@127.0.0.1:{broker.port}"
        done = cli(
            "watch", video, "--store", learned, "--json", "--mqtt", url, "--mqtt-ca", ca, "--device-name", "line"
        )
        wait_until(lambda: len(heard.texts(LAMPS)) == 50 and heard.last(STATUS) == "offline")
        assert heard.texts(LAMPS) == done.stdout.splitlines()
        assert "s3cret" not in done.stdout + done.stderr + str(heard.messages)
        with Subscriber(broker.port, "edge-secl/#", login, ca) as late:
            wait_until(lambda: late.messages)
            assert [message[:3] for message in late.messages] == [(STATUS, "offline", True)]


@pytest.mark.parametrize(("tls", "cause"), [(True, "certificate is not trusted"), (False, "user and password")])
def test_a_broker_that_refuses_is_named_without_the_password(video, learned, tmp_path, monkeypatch, caplog, tls, cause):
    monkeypatch.setattr(mqtt, "FAREWELL_SECONDS", 0.1)
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    with mosquitto(tmp_path, ("me", "right"), tmp_path / "own.pem" if tls else None).start() as broker:
        url = f"{'mqtts' if tls else 'mqtt'}://me:s3cret@127.0.0.1:{broker.port}"
        with edge_secl.watch(video, learned, mqtt=url) as answers:
            next(answers)
            wait_until(lambda: cause in caplog.text)
    assert "1 answers never reached" in caplog.text
    assert "s3cret" not in caplog.text


@needs("mediamtx", "ffmpeg")
def test_the_camera_and_the_broker_may_be_late_killed_and_frozen(video, learned, tmp_path):
    with (
        mosquitto(tmp_path) as broker,
        rtsp_camera(tmp_path, video) as camera,
        watching(f"rtsp://127.0.0.1:{camera.port}/camera", learned, broker, "--timeout", 1) as process,
        Subscriber(broker.start().port) as heard,
    ):
        wait_until(lambda: heard.last(STATUS) == "offline")
        for restore, fault in ((camera.start, camera.kill), (camera.start, camera.freeze)):
            restore()
            answers_again(heard)
            fault()
            wait_until(lambda: heard.last(STATUS) == "offline")
        camera.thaw()
        for fault, restore in ((broker.kill, broker.start), (broker.freeze, broker.thaw)):
            answers_again(heard)
            fault()
            time.sleep(0.5)
            restore()
        answers_again(heard)
        process.kill()
        wait_until(lambda: heard.last(STATUS) == "offline")


def test_home_assistant_sees_a_state_only_while_it_is_current(store, broker):
    with (
        mjpeg_camera(lamp("red")) as camera,
        Subscriber(broker.port) as heard,
        watching(camera.url, store, broker, "--on-change", "--timeout", 1),
    ):
        wait_until(lambda: home_assistant(heard) == {"lamps": "red"})
        told = len(heard.texts(LAMPS))
        heard.client.publish("homeassistant/status", "online")
        wait_until(lambda: len(heard.texts(LAMPS)) > told)
        camera.frozen = True
        wait_until(lambda: home_assistant(heard) == {})
        camera.data, camera.frozen = encoded(lamp("green")), False
        wait_until(lambda: home_assistant(heard) == {"lamps": "green"})
        edge_secl.rename("lamps", "signals", store=store)
        wait_until(lambda: heard.last(STATUS) == "offline")
        edge_secl.rollback(store=store)
        wait_until(lambda: home_assistant(heard) == {"lamps": "green"})


def test_what_waited_for_the_broker_is_bounded_and_sent_as_offline(answer, broker, monkeypatch):
    monkeypatch.setattr(mqtt, "QUEUE", 30)
    sender, present = publisher(broker), replace(answer, frame=100)
    sender.tell(News(True, [present], [replace(answer, frame=frame) for frame in range(100)]))
    sender._queue = type(sender._queue)((each._replace(since=each.since - 60) for each in sender._queue), 30)
    with Subscriber(broker.port, "edge-secl/#") as heard, sender:
        wait_until(lambda: len(heard.messages) == 33)
        said = [json.loads(m.text)["frame"] if m.topic == LAMPS else m.text for m in heard.messages]
    assert said == ["offline", *range(70, 100), "online", 100]
    assert sender.lost.total() == 70


def test_a_loop_that_is_stuck_goes_offline(answer, broker, monkeypatch):
    with Subscriber(broker.port) as heard, publisher(broker) as sender:
        sender.tell(News(True, [answer], [answer]))
        wait_until(lambda: heard.last(STATUS) == "online")
        monkeypatch.setattr(mqtt, "STALL_SECONDS", 0.1)
        wait_until(lambda: heard.last(STATUS) == "offline")


def test_names_stay_one_level_of_a_topic_and_a_task_not_picked_is_unavailable(answer, broker):
    first, second = replace(answer, task="status"), replace(answer, task="a/+#", region="Größe {{1}}", unknown=True)
    with Subscriber(broker.port) as heard, publisher(broker) as sender:
        sender.tell(News(True, [first], [first]))
        wait_until(lambda: home_assistant(heard) == {"status": "red"})
        sender.tell(News(True, [second], [second]))
        wait_until(lambda: home_assistant(heard) == {"a/+# Größe {{1}}": "unknown"})
    topics = {message.topic for message in heard.messages if message.topic.startswith("edge-secl/")}
    assert topics == {STATUS, "edge-secl/line/%73tatus", "edge-secl/line/a%2F%2B%23/Größe {{1}}"}


def under_status(heard):
    """Each answer's frame, and the status when it came."""
    status, found = None, {}
    for message in list(heard.messages):
        if message.topic == STATUS:
            status = message.text
        elif message.topic == LAMPS:
            found[json.loads(message.text)["frame"]] = status
    return found


def test_what_came_while_the_broker_hung_arrives_under_offline(answer, broker, monkeypatch):
    with Subscriber(broker.port) as heard, publisher(broker) as sender:
        sender.tell(News(True, [answer], [answer]))
        wait_until(lambda: home_assistant(heard))
        broker.freeze()
        monkeypatch.setattr(mqtt, "LATE_SECONDS", 0.2)
        for frame in range(1, 6):
            sender.tell(News(True, [], [replace(answer, frame=frame)]))
        time.sleep(0.3)
        broker.thaw()
        wait_until(lambda: 5 in under_status(heard) and heard.last(STATUS) == "online")
    assert [under_status(heard)[frame] for frame in range(1, 6)] == ["offline"] * 5


def test_a_file_that_waited_is_sent_as_offline_and_a_broken_one_is_the_last_word(
    learned, broker, tmp_path, monkeypatch
):
    monkeypatch.setattr(folder, "PATIENCE_SECONDS", 0)
    (drop := tmp_path / "drop").mkdir()
    settings = {"tasks": "lamps", "mqtt": f"mqtt://127.0.0.1:{broker.port}", "device_name": "line", "timeout": 0.05}
    with Subscriber(broker.port) as heard, edge_secl.watch(drop, learned, **settings) as answers:
        lamp("red").save(drop / "0.png")
        next(answers)  # a file must be the same at two looks, which takes longer than this time-out
        wait_until(lambda: under_status(heard))
        (drop / "1.jpg").write_bytes(encoded(lamp("red"))[:900])
        next(answers)
        wait_until(lambda: home_assistant(heard) == {"lamps": "error"})
        assert under_status(heard) == {0: "offline", 1: "online"}
    last = json.loads(heard.last(LAMPS))
    assert last["verdict"] == "fail" and last["error"]


@pytest.mark.parametrize(("label", "state"), [("red", "red"), ("None", '"None"')])
def test_home_assistant_gets_the_state_though_it_subscribes_late(answer, broker, label, state):
    with Subscriber(broker.port) as heard, publisher(broker) as sender:
        sender.tell(News(True, [replace(answer, label=label)], [replace(answer, label=label)]))
        wait_until(lambda: home_assistant(heard))
        with Subscriber(broker.port) as late:
            wait_until(lambda: home_assistant(late) == {"lamps": state})
            assert not late.texts(LAMPS)
