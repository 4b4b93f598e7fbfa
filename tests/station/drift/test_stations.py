"""Drift under `watch`, `serve` and `bridge`, with real tasks."""

import csv
import io
import json
import random

import numpy as np
import pytest
from filming import film, needs
from PIL import Image
from served import served, until
from support import cli

import edge_secl
from edge_secl.data.images import synthetic
from edge_secl.station.serial.device import open_device
from tools.servers import Subscriber, mosquitto, wait_until


def lamps(count, gain=1.0, labels=synthetic.TASKS["lamps"]):
    chance = random.Random(count)
    drawn = (synthetic.render("lamps", labels[i % len(labels)], chance) for i in range(count))
    return [Image.fromarray((np.asarray(picture) * gain).astype(np.uint8)) for picture in drawn]


def png(picture):
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_the_service_reports_drift_until_it_is_taught(store, tmp_path):
    def state(pictures=()):
        for picture in pictures:
            client.post("/predict?task=lamps", content=png(picture)).raise_for_status()
        return client.get("/tasks").json()["tasks"][0]["drift"]["state"]

    with served(store) as (client, _):
        assert state() == "starting" and state(lamps(30)) == "steady"
        assert 'edge_secl_drift{task="lamps"} 0.0' in client.get("/metrics").text
        assert state(lamps(60, 0.6)) == "drift"
        assert 'edge_secl_drift{task="lamps"} 1.0' in client.get("/metrics").text
        for label in synthetic.TASKS["lamps"]:
            paths = [tmp_path / f"{label}{i}.png" for i in range(4)]
            for path, picture in zip(paths, lamps(4, 0.6, [label]), strict=True):
                picture.save(path)
            cli("teach", "--store", store, "--task", "lamps", "--label", label, *paths)
        until(lambda: state() == "starting")
        assert state(lamps(70, 0.6)) == "steady"
    with served(store) as (client, _):  # the lamp was changed back while the service was off
        assert state(lamps(30)) == "drift"


def test_a_still_camera_on_one_unknown_part_is_no_drift(learned, tmp_path):
    noise = np.random.default_rng(0).normal(0, 3, (60, synthetic.SIDE, synthetic.SIDE, 3))
    frames = (np.asarray(lamps(1, 0.6, ["blue"])[0]) + noise).clip(0, 255).astype(np.uint8)
    video = film(tmp_path / "a.mp4", list(map(Image.fromarray, frames)))
    with edge_secl.watch(video, learned, tasks="lamps") as answers:
        assert len(list(answers)) == 60
        assert [report.state for report in answers.drift] == ["starting"]


@needs("mosquitto")
def test_watch_tells_the_log_and_the_broker_apart_from_its_answers(store, tasks, tmp_path):
    edge_secl.tune(tasks["lamps"], store, name="lamps", good=["green"], miss=0.1)
    video, rows = film(tmp_path / "a.mp4", lamps(30, 0.6)), tmp_path / "rows.csv"
    with mosquitto(tmp_path).start() as broker, Subscriber(broker.port, "#") as heard:
        words = "--mqtt", f"mqtt://127.0.0.1:{broker.port}", "--device-name", "line", "--csv", rows
        done = cli("watch", video, "--store", store, "--task", "lamps", *words)
        wait_until(lambda: len(heard.texts("edge-secl/line/lamps")) == 30)
        with Subscriber(broker.port, "edge-secl-control/#") as late:
            wait_until(lambda: late.messages)
            report = json.loads(late.last("edge-secl-control/line/drift/lamps"))
    assert report["state"] == "drift" and "darker" in report["message"] and report["message"] in done.stderr
    assert {x.topic for x in heard.messages if x.topic.startswith("edge-secl/")} == {
        "edge-secl/line/lamps",
        "edge-secl/line/status",
    }
    sent = [json.loads(text) for text in heard.texts("edge-secl/line/lamps")]
    written = list(csv.DictReader(rows.read_text("utf-8-sig").splitlines()))
    assert any(answer["reason"] for answer in sent)
    for key in ("reason", "other_task"):
        assert [row[key] for row in written] == [answer[key] or "" for answer in sent]


def test_the_bridge_logs_drift(learned, caplog):
    with open_device(learned, "lamps", None, 0) as device:
        for picture in lamps(25, 0.6):
            device.classify(picture, "lamps")
    assert "Drift in 'lamps'" in caplog.text


def test_the_usual_light_follows_the_classes(store):
    def means():
        return edge_secl.Predictor(store).entries["lamps"]["usual"]["light"]["means"]

    before = means()
    assert before["red"][0] > before["green"][0] and before["red"][1] < before["green"][1]
    cli("rename", "--store", store, "--task", "lamps", "red", "stop")
    assert means()["stop"] == pytest.approx(before["red"])
    cli("forget", "--store", store, "lamps", "--class", "stop")
    assert set(means()) == {"amber", "green"}
