"""The history: what it holds, its cap, a kill, and its counts."""

import csv
import io
import json
import sqlite3
import time
from contextlib import closing
from datetime import datetime, timezone

import pytest
from filming import film, lamp
from PIL import Image
from served import served, served_by_command
from support import cli

import edge_secl
from edge_secl.station.answers import Answer
from edge_secl.station.controls import Controls
from edge_secl.station.jobs import Job
from edge_secl.station.outputs.history import History
from edge_secl.station.outputs.output import News
from edge_secl.station.outputs.rejects import Rejects
from edge_secl.station.results import Result

JOB, MIB = Job(1, "=a"), 2**20


def result(number, verdict):
    said = {"verdict": verdict, "reason": "flaw" if verdict == "fail" else None, "model": "f" * 64}
    place = {"path": "", "frame": 0, "time": 0, "region": None, "skipped": 0}
    return Result(number, JOB, 1000.0 + number, [Answer("t", "x" * 200, 0.5, False, {}, 0, 0, 1, **said, **place)])


def record(history, controls, number, verdict="pass"):
    controls.record(found := result(number, verdict))
    history.tell(News(True, [], result=found))


def rows(text):
    assert text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(text[1:])))


def test_every_answered_part_and_the_counts_survive_a_kill(judging, jobs, tmp_path):
    video, file = film(tmp_path / "a.mp4", [lamp("green")] * 5), tmp_path / "line?#.db"
    words = "--store", judging, "--camera", video, "--trigger", "--config", jobs, "--history", file
    with served_by_command(*words) as (client, _):
        client.post("/trigger")
        client.post("/counts/reset")
        results = [client.post("/trigger").json() for _ in range(3)]
        client.post("/job?name=2")
        results.append(client.post("/trigger").json())
    parts = list(edge_secl.history(file))[1:]
    for key in ("time", "job", "verdict", "reason"):
        assert [part[key] for part in parts] == [each[key] for each in results]
    assert [(x["score"], x["model"]) for x in parts] == [
        (x["confidence"], x["model"]) for y in results for x in y["answers"]
    ]
    with served(judging, camera=video, watching={"trigger": True, "config": jobs, "history": file}) as (client, _):
        assert client.get("/line").json()["counts"] == {"passed": 3, "failed": 1, "total": 4, "yield": 0.75}
        counts = client.get("/counts").json()
        assert [(x["job"], x["yield"]) for x in counts["jobs"]] == [("<b>=nuts & bolts", 0), ("lamps", 1)]
        assert [row["total"] for row in rows(client.get("/counts?format=csv").text)] == ["4", "1", "3"]
        assert client.get("/counts?since=2001-01-01").json()["total"] == 5
        assert client.get("/history", params={"since": parts[0]["time"]}).json() == parts
        assert len(rows(client.get("/history?format=csv").text)) == 5
        assert "not a time" in client.get("/history?since=yesterday").json()["error"]
    assert json.loads(cli("history", file, "--json").stdout) == counts
    assert "All parts: 4, of which 3 passed and 1 failed" in cli("history", file).stdout
    assert rows(cli("history", file, "--parts", "--csv").stdout)[0]["verdict"] == "pass"


def test_the_oldest_rows_make_room_and_the_counts_outlast_them(tmp_path):
    file, controls, largest = tmp_path / "h.db", Controls([JOB], 3), 0
    with History(file, 2 * MIB, True, controls) as history:
        for number in range(1, 6001):
            record(history, controls, number, "pass" if number % 4 else "fail")
            if not number % 50:
                largest = max(largest, sum(path.stat().st_size for path in tmp_path.iterdir()))
    assert MIB < largest <= 2 * MIB
    kept = [part["number"] for part in edge_secl.history(file)]
    assert 1 < kept[0] < 3000
    assert kept == [*range(kept[0], 6001)]
    assert edge_secl.counts(file).items() >= {"total": 6000, "yield": 0.75, "reasons": {"flaw": 1500}}.items()
    assert not edge_secl.counts(file, since=0)["complete"]
    late = edge_secl.counts(file, datetime.fromtimestamp(6000, timezone.utc), "1970-01-01T01:41:40Z")
    assert (late["complete"], late["total"], late["failed"]) == (True, 100, 25)
    with History(file, MIB, True, controls):
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= MIB
    assert rows(cli("history", file, "--csv").stdout)[1]["job"] == "'=a"


def test_a_locked_file_costs_rows_which_are_counted_and_not_the_line(tmp_path):
    file, controls = tmp_path / "h.db", Controls([JOB], 3)
    with History(file, MIB, True, controls) as history, closing(sqlite3.connect(file)) as other:
        record(history, controls, 1)
        other.execute("BEGIN IMMEDIATE")
        record(history, controls, 2)
        controls.reset_counts()
        other.rollback()
        record(history, controls, 3)
    assert [part["number"] for part in edge_secl.history(file)] == [1, 3]
    assert sum(history.lost.values()) == edge_secl.counts(file)["total"] == 1
    assert edge_secl.counts(file)["since"] <= time.time()


def test_a_file_that_is_not_a_history_is_left_as_it_is(tmp_path):
    (tmp_path / "notes.txt").write_text("Some notes of the user's own, which are no database.")
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE parts (name)")
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(edge_secl.InputError, match="another file"):
            History(path, MIB, True, Controls([JOB], 3))
        with pytest.raises(edge_secl.InputError, match=path.name):
            edge_secl.counts(path)
        assert path.read_bytes() == before


def test_the_rejects_pictures_stay_within_their_bytes():
    rejects, noise = Rejects(100_000), Image.effect_noise((128, 128), 60).convert("RGB")
    for number in range(1, 41):
        found = result(number, "pass" if number % 2 else "fail")
        rejects.tell(News(True, [], pictures=[(found.answers[0], lambda: noise)], result=found))
    held = rejects.newest_first()
    assert [each.result["number"] for each in held[:2]] == [40, 38]
    assert 50_000 < sum(len(each.picture) for each in held) <= 100_000
