"""`watch`, from the command line and from Python."""

import csv
import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from itertools import groupby, islice

import av
import pytest
from filming import encoded, film, lamp, mjpeg_camera, needs
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import ROOT, cli

import edge_secl
from edge_secl.station import camera as cameras
from edge_secl.station.answers import States
from edge_secl.station.outputs.keeper import Keeper
from edge_secl.station.outputs.output import News
from edge_secl.station.outputs.table import HEADER, Table
from tools.servers import wait_until

SIGNALS = ["red"] * 6 + ["green"] * 2 + ["red"] * 3 + ["green"] * 5
REGIONS = {"left": (0, 0, 160, 160), "right": (160, 0, 160, 160)}


def pair(left, right):
    picture = Image.new("RGB", (320, 160))
    picture.paste(lamp(left))
    picture.paste(lamp(right, 1), (160, 0))
    return picture


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return film(tmp_path_factory.mktemp("video") / "signals.mp4", [pair(label, "amber") for label in SIGNALS])


@pytest.fixture(scope="module")
def answer(video, learned):
    with edge_secl.watch(video, learned, tasks="lamps", regions=REGIONS) as answers:
        return next(answers)


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_each_frames_answer_is_predicts_for_its_png(video, learned, tmp_path):
    for i, frame in enumerate(av.open(video).decode(video=0)):
        frame.to_image().save(tmp_path / f"{i}.png")
    before = set(tmp_path.iterdir())
    predicted = lines(cli("predict", tmp_path, "--store", learned, "--json"))
    watched = lines(cli("watch", video, "--store", learned, "--json"))
    assert watched == [
        line | {"path": str(video), "frame": i, "time": i / 10, "region": None, "skipped": 0}
        for i, line in enumerate(predicted)
    ]
    assert len(watched) == len(SIGNALS)
    assert set(tmp_path.iterdir()) == before


def test_every_task_answers_on_every_region(video, learned):
    answers = list(edge_secl.watch(video, learned, tasks=["lamps", "fasteners"], regions=REGIONS))
    assert len(answers) == 4 * len(SIGNALS)
    assert [a.label for a in answers if (a.task, a.region) == ("lamps", "left")] == SIGNALS
    assert {a.label for a in answers if (a.task, a.region) == ("lamps", "right")} == {"amber"}
    crop = next(av.open(video).decode(video=0)).to_image().crop((160, 0, 320, 160))
    alone = edge_secl.Predictor(learned, threads=1).predict(crop, "fasteners")
    assert (answers[3].region, answers[3].probabilities) == ("right", alone.probabilities)


def test_changes_are_reported_once_they_have_held(video, learned, tmp_path):
    words = ["--task", "lamps", "--region", "left=0,0,160,160", "--region", "right = 160, 0, 160, 160"]
    done = cli("watch", video, "--store", learned, *words, "--on-change", "--hold", 3, "--csv", tmp_path / "a.csv")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))
    found = [(row["frame"], row["region"], row["label"]) for row in rows]
    assert found == [("2", "left", "red"), ("2", "right", "amber"), ("13", "left", "green")]
    assert done.stdout.splitlines()[2].startswith("1.30 s  frame 13  lamps left: green (")
    assert "16 answered, 0 skipped" in done.stderr


@given(st.lists(st.sampled_from("ab"), max_size=30), st.integers(1, 4))
def test_a_state_is_reported_only_when_it_is_new_and_has_lasted(answer, labels, hold):
    states = States(hold, on_change=True)
    reported = [a.label for label in labels for a in states.update({("t", None): replace(answer, label=label)})]
    lasting = [label for label, run in groupby(labels) if len(list(run)) >= hold]
    assert reported == [label for label, _ in groupby(lasting)]


def test_fps_thins_a_file_by_its_own_clock(video, learned):
    found = [(a.frame, a.skipped) for a in edge_secl.watch(video, learned, fps=2)]
    assert found == [(0, 0), (5, 4), (10, 8), (15, 12)]


def test_a_slow_reader_of_a_camera_gets_the_newest_frame_and_a_count_of_the_others(learned):
    with mjpeg_camera(lamp("red")) as camera, edge_secl.watch(camera.url, learned, tasks="lamps") as answers:
        first, camera.data = next(answers), encoded(lamp("green"))
        wait_until(lambda: (frame := answers.loop._camera.newest()) and frame.number > first.frame + 40)
        second = next(answers)
    assert (first.label, second.label) == ("red", "green")
    assert second.skipped == second.frame - 1 >= 40
    assert first.time < second.time < time.time()


def test_fps_limits_a_camera(learned):
    with mjpeg_camera(lamp("red")) as camera, edge_secl.watch(camera.url, learned, fps=5) as answers:
        started = time.monotonic()
        assert len(list(islice(answers, 4))) == 4
        assert time.monotonic() - started >= 0.6


def test_a_new_version_is_taken_up_between_frames(store):
    with mjpeg_camera(lamp("red")) as camera, edge_secl.watch(camera.url, store, tasks="lamps") as answers:
        before = next(answers).version
        edge_secl.rename("red", "stop", store=store, task="lamps")
        wait_until(lambda: next(answers).version > before)
        assert next(answers).label == "stop"


@needs("ffmpeg")
def test_standard_input_is_watched_to_its_last_frame(video, learned):
    command = ["ffmpeg", "-v", "error", "-i", video, "-vf", "crop=160:160:0:0", "-f", "yuv4mpegpipe", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as camera:
        last = lines(cli("watch", "-", "--store", learned, "--task", "lamps", "--json", stdin=camera.stdout))[-1]
    assert (last["frame"], last["label"]) == (len(SIGNALS) - 1, "green")
    assert "not a video" in cli("watch", "-", "--store", learned, input="words", code=2).stderr


def test_a_dropped_file_answers_as_predict_does_and_sigterm_ends_cleanly(learned, tmp_path):
    command = [sys.executable, "-m", "edge_secl", "watch", tmp_path, "--store", learned, "--json", "--threads", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=ROOT) as process:
        try:
            assert any(b"Watching" in line for line in process.stderr)
            lamp("green").save(tmp_path / "part.jpg")
            line = json.loads(process.stdout.readline())
        finally:
            process.terminate()
    assert process.returncode == 0
    assert line["path"] == str(tmp_path / "part.jpg")
    assert line["probabilities"] == edge_secl.Predictor(learned, threads=1).predict(line["path"]).probabilities


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": ["lamps", "gears"]}, "no task 'gears'"),
        ({"regions": {"a": "1,2,3"}}, "X,Y,WIDTH,HEIGHT"),
        ({"regions": {"a": (300, 0, 160, 160)}}, "320"),
        ({"fps": float("nan")}, "--fps"),
        ({"hold": 0}, "--hold"),
        ({"mqtt": "tcp://me:secret@127.0.0.1"}, r"me:\*\*\*@"),
        ({"mqtt": "mqtt://me:secret@127.0.0.1:port"}, r"me:\*\*\*@"),
        ({"csv": ROOT / "README.md" / "a.csv"}, "--csv"),
    ],
)
def test_what_cannot_work_is_refused(video, learned, settings, message):
    with pytest.raises(edge_secl.InputError, match=message):
        list(edge_secl.watch(video, learned, **settings))


def test_a_mistyped_command_does_not_show_the_password(video, learned):
    for words in (["rtsp:/me:secret@127.0.0.1/live"], [video, "mqtt://me:secret@127.0.0.1"]):
        assert "secret" not in cli("watch", *words, "--store", learned, code=2).stderr


def test_the_csv_holds_no_formula_and_survives_a_cut_row(answer, tmp_path):
    path, labels = tmp_path / "a.csv", ["=1+1", "@cmd", "-2", 'a,"b"', "Größe"]
    Table(path, live=False).tell(News(True, [], [replace(answer, label=label) for label in labels]))
    path.write_bytes(path.read_bytes() + b"cut sh")
    Table(path, live=True).tell(News(True, [], [answer]))
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert [row["label"] for row in rows] == ["'=1+1", "'@cmd", "'-2", 'a,"b"', "Größe", None, "red"]
    path.write_text("my,own,table\n")
    with pytest.raises(edge_secl.InputError, match="another file"):
        Table(path, live=False)
    assert path.read_text() == "my,own,table\n"


def test_kept_frames_are_the_unknown_ones_and_answer_as_they_did(video, discerning, tmp_path):
    settings = {"tasks": ["lamps", "fasteners"], "regions": REGIONS, "keep": tmp_path, "keep_every": 1}
    answers = [a for a in edge_secl.watch(video, discerning, **settings) if a.task == "fasteners"]
    kept = sorted(tmp_path.glob("fasteners/unknown/*"))
    expected = [a for a in answers if a.frame in (0, 10)]
    predictor = edge_secl.Predictor(discerning, threads=1)
    assert [predictor.predict(path, "fasteners").probabilities for path in kept] == [a.probabilities for a in expected]
    assert not list(tmp_path.glob("lamps/unknown/*"))


def test_the_keep_limit_removes_the_oldest_and_nothing_that_was_sorted(answer, tmp_path):
    odd, limit = replace(answer, task="../up", label="a/b", unknown=True), 200_000

    def kept():
        return sorted(tmp_path.glob("*/unknown/2*.png"))

    for start in (0, 10):  # the second run counts what the first left
        keeper = Keeper(tmp_path, limit, 0)
        for frame in range(start, start + 10):
            keeper.tell(News(True, [], pictures=[(replace(odd, frame=frame), lambda: lamp("red"))]))
            assert sum(path.stat().st_size for path in kept()) <= limit
            if frame == 1:
                (folder := kept()[0].parent.parent / "red").mkdir()
                mine = [shutil.move(kept()[0], folder), shutil.copy(kept()[0], kept()[0].with_name("mine.png"))]
                if not start:
                    (notes := kept()[0].with_suffix(".json")).write_text("{}")
    assert len(kept()) > 1 and notes.exists()
    assert "frame19" in kept()[-1].name
    assert len(list(tmp_path.rglob("*.png"))) == len(kept()) + len(mine)


def test_a_defect_tasks_answer_has_predicts_score_and_boxes_in_every_output(tasks, learn, tmp_path):
    learn(tasks["lamps"] / "train" / "red", store := tmp_path / "store", kind="defect")
    video = film(tmp_path / "a.mp4", [pair("red", "green")])
    (found,) = edge_secl.watch(video, store, regions={"a": REGIONS["right"]}, csv=tmp_path / "a.csv")
    frame = next(av.open(video).decode(video=0)).to_image()
    alone = edge_secl.Predictor(store, threads=1).predict(frame, region=REGIONS["right"])
    assert found.as_json().items() >= vars(alone).items()
    assert found.boxes[0]["x"] >= 160
    (row,) = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    assert (row["label"], float(row["score"])) == ("defect", alone.score)


@pytest.mark.parametrize("regions", [{}, {"elsewhere": (100, 40, 60, 120)}])
def test_a_frame_kept_for_a_task_with_its_own_region_answers_as_it_did(tasks, learn, tmp_path, regions):
    learn(tasks["lamps"], store := tmp_path / "store", head="gaussian", region=(20, 20, 60, 120))
    edge_secl.set_threshold("lamps", 0.01, store=store)
    video = film(tmp_path / "a.mp4", [Image.effect_mandelbrot((160, 160), (-2, -1, 1, 1), 9).convert("RGB")])
    (found,) = edge_secl.watch(video, store, tasks="lamps", regions=regions, keep=tmp_path / "kept")
    (kept,) = tmp_path.glob("kept/lamps/unknown/*")
    assert edge_secl.Predictor(store, threads=1).predict(kept, "lamps").novelty == found.novelty


@pytest.mark.parametrize("own", [False, True])
def test_a_region_scales_with_the_stream_and_other_proportions_fail(tasks, learn, tmp_path, own):
    learn(tasks["lamps"], store := tmp_path / "store", head="gaussian", region=(20, 20, 120, 120) if own else None)
    picture = lamp("green") if own else pair("red", "green")
    settings = {"tasks": "lamps", "regions": {} if own else {"right": REGIONS["right"]}, "timeout": 60}
    with mjpeg_camera(picture) as camera, edge_secl.watch(camera.url, store, **settings) as answers:

        def answer_at(across, down):
            size = picture.width * across, picture.height * down
            camera.data = encoded(picture.resize(size))
            wait_until(lambda: (frame := answers.loop._camera.newest()) and frame.image.size == size)
            return next(answers)

        assert next(answers).label == answer_at(2, 2).label == "green"
        stretched = answer_at(1, 2)
        assert (stretched.label, stretched.verdict) == (None, "fail")
        assert "proportions" in stretched.error and answers.problem == stretched.error
        assert (answer_at(1, 1).label, answers.problem) == ("green", None)


@pytest.mark.parametrize("worked", [False, True])
def test_a_refused_login_is_not_tried_until_the_camera_locks(monkeypatch, caplog, worked):
    monkeypatch.setattr(cameras, "RETRY_SECONDS", 0)
    monkeypatch.setattr(cameras, "LOGIN_RETRY_SECONDS", 0)
    with mjpeg_camera(lamp("red"), "me:s3cret") as server:
        server.login = "me:s3cret" if worked else "me:other"
        camera, logins = cameras.Camera(server.url), []
        read = camera.source.read
        camera.source = replace(camera.source, read=lambda: logins.append(server.login) or read())
        with camera:
            if worked:
                wait_until(camera.newest)
                server.login, server.closed = "me:other", True
            wait_until(lambda: "not tried again" in caplog.text)
            assert camera.after(10**6, 0.2) is None
            assert "password" in camera.problem and "s3cret" not in caplog.text
    assert logins.count("me:other") == 1 + worked


def test_a_model_file_replaced_by_another_of_its_version_is_taken_up(tasks, learn, tmp_path):
    for name in ("lamps", "fasteners"):
        learn(tasks[name], tmp_path / name, head="gaussian", name="parts")
    model = shutil.copy(tmp_path / "lamps" / "model.onnx", tmp_path / "model.onnx")
    with mjpeg_camera(lamp("red")) as camera, edge_secl.watch(camera.url, model) as answers:
        before = next(answers)
        shutil.copy2(tmp_path / "fasteners" / "model.onnx", model)
        wait_until(lambda: next(answers).model != before.model)
        after, image = next(answers), answers.loop._camera.newest().image
    assert after.version == before.version
    assert after.probabilities == pytest.approx(edge_secl.Predictor(model).predict(image).probabilities, abs=1e-4)


def test_a_csv_without_the_error_column_is_added_to_and_lost_rows_are_counted(answer, tmp_path):
    (path := tmp_path / "a.csv").write_bytes(HEADER.partition(b",error")[0] + b"\r\n")
    (table := Table(path, live=False)).tell(News(True, [], [answer]))
    assert [row["label"] for row in csv.DictReader(path.read_text("utf-8-sig").splitlines())] == ["red"]
    path.unlink()
    path.mkdir()
    table.tell(News(True, [], [answer] * 3))
    assert table.lost.total() == 3
