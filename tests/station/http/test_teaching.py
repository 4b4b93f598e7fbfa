"""The routes that change the model, and those that give pictures."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from filming import encoded, lamp, mjpeg_camera
from PIL import Image
from served import served, served_by_command, until
from support import cli, photos, snapshot

import edge_secl
from edge_secl.store import Store

CHANGES = ("/teach?task=lamps&label=red", "/learn?task=new", "/undo?version=2", "/undo?id=a", "/approve?name=a")
RED = encoded(lamp("red"))


def form(pictures):
    return [("file", (f"{i}.jpg", encoded(picture))) for i, picture in enumerate(pictures)]


def test_without_teach_nothing_can_change_the_model(store):
    before = snapshot(store)
    with served(store) as (client, _):
        for path in CHANGES:
            refused = client.post(path, content=RED)
            assert refused.status_code == 403 and "--teach" in refused.json()["error"]
        assert client.get("/lessons").status_code == 403
        assert client.get("/tasks").json()["teach"] is False and client.get("/camera").status_code == 404
    assert snapshot(store) == before


def test_changes_need_the_token_and_refuse_other_sites(store):
    before = snapshot(store)
    with served(store, teach={}) as (client, _):
        for headers in (
            {"Origin": "http://other.example"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Host": "other.example"},
        ):
            assert {client.post(path, content=RED, headers=headers).status_code for path in CHANGES} == {403}
    with served(store, token="sesame", teach={}) as (client, _):
        assert {client.post(path, content=RED).status_code for path in CHANGES} == {401}
        assert {client.get(path).status_code for path in ("/teach", "/lessons", "/camera")} == {401}
    assert snapshot(store) == before


def test_teach_needs_a_store_and_off_loopback_a_token(store):
    assert "token" in cli("serve", "--teach", "--host", "0.0.0.0", "--no-token", "--store", store, code=2).stderr
    assert "--store" in cli("serve", "--teach", "--model", store / "model.onnx", code=2).stderr
    assert "--teach" in cli("serve", "--check", store, "--store", store, code=2).stderr
    assert "no folder" in cli("serve", "--teach", "--check", store / "typo", "--store", store, code=2).stderr


def test_lessons_start_from_nothing_are_served_at_once_and_outlast_a_kill(tmp_path, trunk):
    store, options = tmp_path / "new", ("--teach", "--trunk", trunk, "--size", 48)
    with served_by_command("--store", store, *options) as (client, process):
        assert client.get("/tasks").json()["tasks"] == []
        assert client.post("/teach?task=lamps&label=red", content=RED).status_code == 404
        for label in ("red", "green"):
            lamps = form(lamp(label, seed) for seed in range(3))
            taught = client.post(f"/teach?task=lamps&label={label}&new=true", files=lamps).json()
            answer = client.post("/predict", content=encoded(lamp(label))).json()
            assert (answer["label"], answer["version"], taught["right"]) == (label, taught["version"], 3)
        assert client.get("/teach").json()["images"] == {"lamps": {"red": 3, "green": 3}}
        (child,) = psutil.Process(process.pid).children()
    until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert edge_secl.Predictor(store).predict(RED).label == "red"
    assert {path.suffix for path in store.rglob("*") if path.is_file()} == {"", ".json", ".onnx", ".safetensors"}


def test_refusals_change_nothing_and_an_undo_restores_the_answers(store):
    with served(store, teach={}, lesson_seconds=0.1) as (client, _):
        before = snapshot(store)
        assert client.post("/learn?task=caps", files=form([lamp("red")])).status_code == 202
        until(lambda: not client.get("/teach").json()["learning"]["running"])
        assert "good" in client.get("/teach").json()["learning"]["error"]
        for path, body, status, word in (
            ("/teach?task=lamps&label=rde", RED, 400, "'red'"),
            ("/teach?task=lamps", RED, 400, "label"),
            ("/teach?task=lamps&label=red", RED[:40], 400, "image"),
            ("/teach?task=lamps&label=red&new=perhaps", RED, 400, "`new`"),
            ("/learn?task=lamps", RED, 400, "already"),
            ("/undo?version=1", b"", 409, "version 2"),
            ("/undo", b"", 400, "either"),
            ("/undo?id=a&version=2", b"", 400, "either"),
            ("/undo?id=typo", b"", 400, "'typo'"),
            ("/approve", b"", 400, "name="),
            ("/approve?name=12", b"", 400, "number"),
        ):
            refused = client.post(path, content=body)
            assert refused.status_code == status and word in refused.json()["error"], path
        with Store(store).writing():
            refused = client.post("/undo?version=2")
            assert refused.status_code == 503 and refused.headers["Retry-After"]
        assert snapshot(store) == before

        was = client.post("/predict?task=lamps", content=RED).json()["probabilities"]
        version = client.post("/teach?task=lamps&label=blue&new=true", content=RED).json()["version"]
        assert client.post(f"/undo?version={version}").json()["restored"] == version - 1
        assert client.post("/predict?task=lamps", content=RED).json()["probabilities"] == was


def test_lessons_and_a_learn_at_the_same_time_lose_nothing(store, tasks, learn):
    with served(store, teach={}) as (client, _), ThreadPoolExecutor() as pool:
        done, taught = threading.Event(), []

        def keep_teaching():
            while not done.is_set():
                taught.append(client.post("/teach?task=lamps&label=red", content=encoded(lamp("red", len(taught)))))

        lessons = pool.submit(keep_teaching)
        try:
            until(lambda: taught)
            learn(tasks["gears"], store, head="gaussian")
        finally:
            done.set()
        lessons.result()
        assert {response.status_code for response in taught} == {200}
    contents = Store(store).contents()
    assert "gears" in contents.order and contents.task("lamps").record.taught == len(taught)


@pytest.mark.parametrize("kind", ["TIFF", "HEIF"])
def test_a_preview_is_an_upright_jpeg_of_the_same_proportions(learned, kind):
    pytest.importorskip("pillow_heif").register_heif_opener()
    with served(learned) as (client, _):
        shown = client.post("/preview", content=encoded(Image.new("RGB", (1600, 40), "red"), kind))
    picture = Image.open(io.BytesIO(shown.content))
    assert (picture.format, picture.size, shown.headers["Picture-Size"]) == ("JPEG", (1280, 32), "1600x40")
    assert np.allclose(picture.getpixel((5, 5)), (255, 0, 0), atol=8)


def test_the_cameras_frame_is_never_an_old_one(learned, tasks):
    amber = Image.open(photos(tasks["lamps"])[0])
    with mjpeg_camera(amber) as camera, served(learned, camera=camera.url) as (client, _):
        until(lambda: client.get("/camera").is_success)
        frame = client.get("/camera")
        assert frame.headers["Cache-Control"] == "no-store"
        assert client.post("/predict?task=lamps", content=frame.content).json()["label"] == "amber"
        camera.frozen = True
        until(lambda: client.get("/camera").status_code == 503)
