"""Lessons over HTTP: their ids, their list, taking them back, approving them, and refusing those that do harm."""

import os
import shutil

import pytest
from filming import encoded, lamp
from served import served, served_by_command
from support import ROOT, snapshot

import edge_secl
from edge_secl.inference import reloader

RED = "/teach?task=lamps&label=red"


def red(seed):
    return encoded(lamp("red", seed))


def test_lessons_are_listed_taken_back_by_id_and_approved(store):
    with served(store, teach={}) as (client, _):

        def answer():
            return client.post("/predict?task=lamps", content=red(0)).json()

        first = client.post(RED, content=red(1), headers={"Idempotency-Key": '"tap 1"'}).json()
        wanted = answer()["probabilities"]
        slips = [
            client.post("/teach?task=lamps&label=green&by=Zoë %26 co", content=red(seed)).json()["id"]
            for seed in (2, 3)
        ]
        listed = client.get("/lessons").json()["lessons"]
        assert listed == edge_secl.lessons(store) == client.get("/lessons?task=lamps").json()["lessons"]
        assert [(x["id"], x["by"]) for x in listed] == [("tap 1", "127.0.0.1"), *((x, "Zoë & co") for x in slips)]
        assert client.get("/lessons?task=fasteners").json() == {"lessons": []}
        assert client.get("/lessons?task=typo").status_code == 404

        assert client.post("/undo", params={"id": [slips[0], "typo"]}).status_code == 400
        assert answer()["probabilities"] != wanted
        undone = client.post("/undo", params={"id": slips}).json()
        assert [x["id"] for x in undone["undone"]] == slips
        assert (answer()["version"], answer()["probabilities"]) == (undone["version"], wanted)

        approved = client.post("/approve?name=monday").json()
        assert approved == {"name": "monday", "folded": 1, "version": answer()["version"]}
        assert [x["open"] for x in client.get("/lessons").json()["lessons"]] == [False]
        late = client.post("/undo", params={"id": first["id"]})
        assert (late.status_code, late.json()["code"]) == (409, "outdated")
        assert client.post("/approve?name=monday").status_code == 400
        assert client.post("/approve?name=monday&replace=true").is_success


def test_a_repeated_id_gets_the_first_reply_even_from_a_device_at_a_later_version(store, tmp_path, monkeypatch):
    other = shutil.copytree(store, tmp_path / "other")
    teacher = edge_secl.Teacher(other)
    theirs = [teacher.teach(red(seed), "lamps", "red", id=f"theirs {seed}") for seed in range(4)][-1]
    edge_secl.merge(other, "lamps", store)
    monkeypatch.setattr(reloader, "LOAD_SECONDS", 40)  # longer than the client waits
    with served(store, teach={}) as (client, _):
        first = client.post(RED, content=red(5), headers={"Idempotency-Key": "ours"}).json()
        before = snapshot(store)
        assert client.post(RED, content=red(6), headers={"Idempotency-Key": "ours"}).json() == first
        assert client.post(RED, content=red(5)).json()["id"] == "ours"
        repeated = client.post(RED, content=red(3), headers={"Idempotency-Key": theirs.id}).json()
        assert repeated["version"] == theirs.version > client.get("/tasks").json()["version"]
        assert client.post(RED, content=red(7), headers={"Idempotency-Key": "-x"}).status_code == 400
        assert snapshot(store) == before


def test_a_lesson_that_fails_the_check_is_refused_with_its_cost_until_it_is_forced(store, tasks):
    wrong = [("file", path.read_bytes()) for path in sorted((tasks["lamps"] / "train" / "red").iterdir())]
    folder = os.path.relpath(tasks["lamps"], ROOT)
    with served_by_command("--store", store, "--teach", "--check", folder) as (client, _):
        before, key = snapshot(store), {"Idempotency-Key": "batch"}
        refused = client.post("/teach?task=lamps&label=green", files=wrong, headers=key)
        said = refused.json()
        assert (refused.status_code, said["code"]) == (409, "harm") and snapshot(store) == before
        assert "would fall" in said["cost"] and "force" not in said["cost"] and "force=true" in said["error"]
        assert client.post(RED, content=red(1)).is_success
        assert client.post("/teach?task=lamps&label=green&force=true", files=wrong, headers=key).json()["id"] == "batch"


def test_a_lesson_lists_the_names_of_the_files_that_it_used(store):
    pictures = [encoded(lamp("red", seed)) for seed in range(4)]
    files = [("größe 1.jpg", pictures[0]), ("cut.jpg", pictures[1][:40]), ("x" * 999 + ".jpg", pictures[2])]
    with served(store, teach={}) as (client, _):
        taught = client.post("/teach?task=lamps&label=red", files=[("file", file) for file in files]).json()
        assert taught["skipped"] == ["image 2"]
        client.post("/teach?task=lamps&label=red", content=pictures[3])
        names = [lesson["names"] for lesson in client.get("/lessons").json()["lessons"]]
    assert names == [["größe 1.jpg", "x" * 251 + ".jpg"], ["image 1"]]
    with pytest.raises(edge_secl.InputError, match="2 pictures, but `names` has 1"):
        edge_secl.Teacher(store).teach(pictures[:2], "lamps", "red", names=["one.jpg"])
