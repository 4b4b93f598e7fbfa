"""What the service holds and changes for the page, through its routes."""

import io
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from filming import encoded, lamp, mjpeg_camera
from PIL import Image
from served import served, until
from support import snapshot

import edge_secl
from edge_secl.data.images.trays import render_tray
from edge_secl.learning import pipeline
from edge_secl.station import trays
from edge_secl.station.teacher import Learning


def added(client, task, picture):
    return client.post("/tray/add", params={"task": task}, content=picture)


def tray_of(client, task):
    return next((x for x in client.get("/trays", params={"task": task}).json() if x["task"] == task), None)


def test_a_tray_is_in_memory_alone_within_its_limits_and_follows_its_task(store, monkeypatch):
    monkeypatch.setattr(trays, "MOST_PICTURES", 3)
    with served(store, teach={}) as (client, service):
        before, red = snapshot(store), encoded(lamp("red"))
        first, again = (added(client, "lamps", red).json() for _ in range(2))
        assert (first["new"], again["new"], first["id"]) == (True, False, again["id"])
        photo = Image.frombytes("L", (600, 400), random.Random(0).randbytes(240_000)).resize((2400, 1600))
        large = added(client, "lamps", encoded(photo, "PNG")).json()
        assert (large["width"], large["height"]) == (1732, 1155)
        small = client.get("/tray/picture", params={"task": "lamps", "id": large["id"], "side": 90})
        assert Image.open(io.BytesIO(small.content)).size == (90, 60) and small.headers["cache-control"] == "no-store"
        assert [added(client, "lamps", encoded(lamp("red", x))).status_code for x in (1, 2)] == [200, 400]
        monkeypatch.setattr(service.trays, "_limit", len(red))
        assert "tray is full" in added(client, "fasteners", red).json()["error"]
        assert added(client, "gone", red).status_code == 404 and snapshot(store) == before

        for body in (b'{"x": 0.6, "y": 0, "width": 0.6, "height": 1}', b"[", b" " * 2**20):
            assert client.post("/tray/region?task=lamps", content=body).status_code == 400
        client.post("/tray/region?task=lamps", json={"x": 0, "y": 0, "width": 0.5, "height": 0.5})
        lesson = {"task": "lamps", "label": "red", "id": [first["id"], large["id"]]}
        assert "different shapes" in client.post("/tray/teach", params=lesson, headers={"Idempotency-Key": "a"}).text
        assert [(x["id"], x["pictures"]) for x in tray_of(client, "lamps")["notices"]] == [("a", 2)]

        edge_secl.rename("lamps", "lights", store)
        edge_secl.forget("fasteners", store)
        until(lambda: [x["task"] for x in client.get("/trays").json()] == ["lights"])
        assert tray_of(client, "lights")["count"] == 3


def test_a_change_that_is_sent_again_is_made_once_even_while_it_is_under_way(store):
    with served(store, teach={}) as (client, _), ThreadPoolExecutor(3) as pool:

        def rename(key):
            return client.post("/rename?old=lamps&new=lights", headers={"Idempotency-Key": key})

        version = client.get("/tasks").json()["version"]
        replies = list(pool.map(rename, ["a"] * 3))
        assert [reply.json()["version"] for reply in replies] == [version + 1] * 3
        assert rename("b").status_code == 404
        client.post("/rename?old=lights&new=lamps")
        assert rename("b").json()["version"] == version + 3  # a failure is not kept

        stale = client.post("/tray/mark", params={"task": "lights", "mark": 0, "model": "old", "good": "green"})
        assert (stale.status_code, stale.json()["code"]) == (409, "outdated")


def test_the_lines_tasks_are_chosen_follow_a_rename_and_outlast_a_restart(store):
    with mjpeg_camera(lamp("green")) as camera:
        options = {"teach": {}, "camera": camera.url, "watching": {"trigger": True, "tasks": ["fasteners"]}}
        with served(store, **options) as (client, _):
            assert client.post("/line/tasks?task=none").status_code == 404
            client.post("/line/tasks?task=lamps")
            client.post("/rename?old=lamps&new=lights")
        with served(store, **options) as (client, _):
            until(lambda: client.get("/line").json()["ready"])
            client.post("/tray/collect?task=fasteners&parts=1")
            assert [x["task"] for x in client.post("/trigger").json()["answers"]] == ["lights"]
            assert [tray_of(client, "fasteners")[key] for key in ("count", "wanted")] == [1, 0]


@pytest.mark.parametrize("path", ["/rename?old=lamps&new=x", "/forget?task=lamps", "/tray/add?task=lamps"])
def test_nothing_is_changed_without_teaching(learned, path):
    with served(learned) as (client, _):
        assert client.post(path, content=encoded(lamp("red"))).status_code == 403


def test_a_task_of_objects_is_learned_from_the_boxes_in_its_tray(tmp_path, trunk, monkeypatch):
    """As far as the listing that training is given, since training takes a minute."""
    listings, drawn = [], [render_tray(["screw", "nut"], random.Random(seed)) for seed in range(3)]
    monkeypatch.setattr(pipeline, "learn", lambda listing, settings, *_: listings.append((listing, settings)))
    with served(tmp_path / "store", teach={"trunk": str(trunk)}) as (client, service):

        def learn(pictures, task, _, **options):
            edge_secl.learn(pictures, name=task, **options)
            return Learning(1, task)

        monkeypatch.setattr(service.lessons, "learn", learn)
        assert "Choose from" in client.post("/tray/start?task=trays&kind=things").json()["error"]
        client.post("/tray/start?task=trays&kind=objects")
        ids = [added(client, "trays", encoded(picture)).json()["id"] for picture, _ in drawn]
        box = {"label": "nut", "x": 0.25, "y": 0.5, "width": 0.125, "height": 0.25}
        outlines = {"boxes": [box], "checked": True}
        assert client.post(f"/tray/boxes?task=trays&id={ids[0]}", json=outlines).status_code == 400
        client.post("/tray/class?task=trays&name=nut")
        for id in ids[:2]:
            client.post(f"/tray/boxes?task=trays&id={id}", json=outlines)
        client.post("/rename?task=trays&old=nut&new=ring")
        assert client.post("/tray/learn", params={"task": "trays", "id": ids}).status_code == 400
        assert client.post("/tray/learn", params={"task": "trays", "id": ids[:2]}).status_code == 202
    ((listing, settings),) = listings
    assert (listing.objects, settings.kind, len(listing.samples)) == (("ring",), "objects", 2)
    assert listing.samples[0].truth[0][1:] == pytest.approx((0.25, 0.5, 0.125, 0.25), abs=0.01)
