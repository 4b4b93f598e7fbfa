"""Each source gives the pictures that were put in, and a live one never gives an old picture."""

import os
import subprocess
import threading
import time
from contextlib import nullcontext
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from filming import encoded, film, lamp, mjpeg_camera, needs
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge_secl import InputError
from edge_secl.camera import streams
from edge_secl.camera.addresses import shown
from edge_secl.camera.live import Camera
from edge_secl.camera.sources import find_source, folder
from tools.servers import rtsp_camera, wait_until


def frames_of(path):
    return list(find_source(path, 3).read())


def difference(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def showing(camera, picture):
    return (frame := camera.newest()) and difference(frame.image, picture) < 5


def test_a_file_gives_every_frame_with_its_time(tmp_path):
    pictures = [lamp("red", seed) for seed in range(12)]
    frames = frames_of(film(tmp_path / "line 1: 100%.mp4", pictures))
    assert [(frame.number, frame.time) for frame in frames] == [(i, i / 10) for i in range(12)]
    assert all(difference(frame.image, picture) < 5 for frame, picture in zip(frames, pictures, strict=True))


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    video = film(tmp_path / "a.mp4", [lamp("red")] * 2)
    video.write_bytes(video.read_bytes().replace(b"VideoHandler", "VidéoHandler".encode("latin-1")))
    assert len(frames_of(video)) == 2


@needs("ffmpeg")
@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_rotation_tag_turns_the_frame_as_ffmpeg_does(tmp_path, degrees):
    flat, turned = film(tmp_path / "a.mp4", [lamp("red").crop((0, 0, 160, 96))] * 2), tmp_path / "turned.mp4"
    content = bytearray(flat.read_bytes())
    a, b = (round(65536 * f(np.radians(degrees))) for f in (np.cos, np.sin))
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = np.array([a, b, 0, -b, a], ">i4").tobytes()
    turned.write_bytes(content)
    subprocess.run(["ffmpeg", "-v", "error", "-i", turned, "-frames", "1", tmp_path / "shown.png"], check=True)
    assert all(difference(frame.image, Image.open(tmp_path / "shown.png")) < 2 for frame in frames_of(turned))


@pytest.mark.parametrize(
    ("color_range", "colorspace", "yuv"),
    [(1, 5, (100, 104, 190)), (2, 5, (98, 101, 199)), (1, 1, (89, 111, 190)), (2, 1, (85, 109, 198))],
    ids=["601", "601 full", "709", "709 full"],
)
def test_the_colour_range_and_matrix_are_honoured(tmp_path, color_range, colorspace, yuv):
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=32, height=32, pix_fmt="yuv444p")
        frame = av.VideoFrame.from_ndarray(
            np.array(yuv, np.uint8)[:, None, None] + np.zeros((32, 32), np.uint8), "yuv444p"
        )
        frame.color_range = stream.codec_context.color_range = color_range
        frame.colorspace = stream.codec_context.colorspace = colorspace
        container.mux([*stream.encode(frame), *stream.encode()])
    assert frames_of(tmp_path / "a.mkv")[0].image.getpixel((9, 9)) == pytest.approx((197, 57, 50), abs=3)


@pytest.mark.parametrize("name", ["empty.mp4", "notes.txt", "cut.mp4", "absent.mp4"])
def test_what_is_no_video_is_named(tmp_path, name):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("a few words\n" * 100)
    (tmp_path / "cut.mp4").write_bytes(film(tmp_path / "whole.mp4", [lamp("red")]).read_bytes()[:2000])
    with pytest.raises(InputError, match=name):
        frames_of(tmp_path / name)


def test_a_camera_that_hangs_has_no_newest_frame_until_it_is_back():
    with mjpeg_camera(lamp("red"), login="admin:p@ss/w#rd?") as server, Camera(server.url, timeout=0.5) as camera:
        wait_until(lambda: showing(camera, lamp("red")))
        before, server.frozen = camera.after(-1, 30).number, True
        wait_until(lambda: not camera.alive)
        assert camera.newest() is None
        assert camera.problem == "no frame for 0.5 s"
        server.data, server.frozen = encoded(lamp("green")), False
        wait_until(lambda: showing(camera, lamp("green")))
        assert camera.after(-1, 30).number > before


def test_a_camera_that_gives_one_picture_a_request_is_asked_again():
    with mjpeg_camera(lamp("red")) as server:
        server.content_type = "image/jpeg"
        with Camera(server.url) as camera:
            wait_until(lambda: showing(camera, lamp("red")))
            server.data = encoded(lamp("green"))
            wait_until(lambda: showing(camera, lamp("green")))


def test_a_recording_on_a_web_server_is_not_taken_for_a_camera(tmp_path):
    with mjpeg_camera(lamp("red")) as server:
        server.content_type, server.data = "video/mp4", film(tmp_path / "a.mkv", [lamp("red")] * 20).read_bytes()
        with Camera(server.url) as camera:
            wait_until(lambda: camera.ended)
            assert "is a recording" in camera.problem


@needs("mediamtx", "ffmpeg")
def test_an_rtsp_camera_may_be_late_killed_and_frozen(tmp_path, caplog):
    video = film(tmp_path / "a.mp4", [lamp("red")] * 50, rate=25)
    with (
        rtsp_camera(tmp_path, video, ("admin", "s3cret#@")) as server,
        Camera(f"rtsp://admin:s3cret#@@127.0.0.1:{server.port}/camera", timeout=1) as camera,
    ):
        wait_until(lambda: camera.problem == "Connection refused")
        for restore, fault in ((server.start, server.kill), (server.start, server.freeze), (server.thaw, server.kill)):
            restore()
            wait_until(lambda: showing(camera, lamp("red")))
            fault()
            wait_until(lambda: camera.newest() is None)
    assert "rtsp://admin:***@127.0.0.1" in caplog.text
    assert "s3cret" not in caplog.text


def test_the_frame_that_a_time_out_flushes_is_not_taken_for_a_new_one(tmp_path):
    with av.open(film(tmp_path / "a.mp4", [lamp("red")] * 2)) as container:

        def demux(stream):
            time.sleep(0.1)
            yield from container.demux(stream)

        hanging = SimpleNamespace(streams=container.streams, format=container.format, demux=demux)
        with pytest.raises(TimeoutError, match=r"no frame for 0\.1 s"):
            next(filter(None, streams.read_stream(lambda: nullcontext(hanging), "camera", timeout=0.1)))


def test_a_decoder_that_is_behind_jumps_to_the_last_key_frame(tmp_path):
    video, closed = film(tmp_path / "a.mp4", [lamp("red", seed) for seed in range(43)]), threading.Event()

    class Connection:
        def __enter__(self):
            self.container = av.open(video)
            return self.container

        def __exit__(self, *_):
            self.container.close()
            closed.set()

    frames = streams.read_stream(Connection, "camera", borrowed=True)
    next(frames)
    assert closed.wait(30)
    rest = [frame for frame in frames if frame]
    assert 2 <= len(rest) <= 3
    assert all(difference(frame.image, lamp("red", frame.number)) < 5 for frame in rest)


def test_a_device_that_is_not_plugged_in_is_waited_for():
    with Camera("/dev/v4l/by-id/no-such-camera?video_size=640x480") as camera:
        wait_until(lambda: camera.problem == "No such file or directory")
        assert not camera.ended


def test_a_recording_plays_as_a_camera_for_ever(tmp_path):
    with Camera(film(tmp_path / "a.mp4", [lamp("red")] * 3, rate=Fraction(30))) as camera:
        assert camera.after(3, 30).time == pytest.approx(time.time(), abs=30)


def test_a_folder_waits_for_a_half_written_file_and_gives_each_file_once(tmp_path):
    slow, quick = encoded(lamp("red")), encoded(lamp("green"), "PNG")
    (tmp_path / "slow.jpg").write_bytes(slow[:2000])
    (tmp_path / "upload.png.part").write_bytes(quick)
    with Camera(tmp_path, patient=True) as camera:
        (tmp_path / "today").mkdir()
        for i in range(5):
            (tmp_path / "today" / f"{i}.png").write_bytes(quick)
        assert [camera.after(i - 1, 30).path for i in range(5)] == [f"{tmp_path}/today/{i}.png" for i in range(5)]
        assert camera.after(4, 0.3) is None
        assert camera.alive
        (tmp_path / "slow.jpg").write_bytes(slow)
        assert camera.after(4, 30).image == slow
        (tmp_path / "slow.jpg").write_bytes(quick)
        assert camera.after(5, 30).image == quick
        assert camera.after(6, 0.3) is None


def test_a_folder_leaves_old_files_reports_broken_ones_and_may_go_away(tmp_path, monkeypatch, caplog):
    (drop := tmp_path / "drop").mkdir()
    lamp("red").save(drop / "old.png")
    monkeypatch.setattr(folder, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(folder, "LATE_SECONDS", -1)
    with Camera(drop) as camera:
        wait_until(lambda: camera.alive)
        monkeypatch.setattr(folder, "LATE_SECONDS", 100)
        (drop / "broken.jpg").write_bytes(b"junk")
        wait_until(lambda: "broken.jpg" in caplog.text)
        drop.rename(tmp_path / "away")
        wait_until(lambda: not camera.alive)
        (tmp_path / "away").rename(drop)
        lamp("red").save(drop / "new.png")
        frame = camera.after(-1, 30)
        assert (frame.number, frame.path) == (0, str(drop / "new.png"))


def test_a_named_pipe_is_opened_again_for_the_next_writer(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with Camera(pipe, timeout=60) as camera:
        for label in ("red", "green"):
            pipe.write_bytes(film(tmp_path / "a.ts", [lamp(label)] * 3).read_bytes())
            wait_until(lambda label=label: showing(camera, lamp(label)))


@given(st.text("ab:/@#?%=& 1", max_size=8), st.text("ab:/@#?%=& 1", max_size=8))
def test_no_part_of_a_password_is_shown(before, after):
    password = f"X{before}Y{after}Z"
    for start in ("rtsp://admin:", "rtsp:/admin:", "rtsp//admin:", "admin:", "mqtts://:", "http://me@home:"):
        assert shown(f"{start}{password}@127.0.0.1:554/live").endswith(":***@127.0.0.1:554/live")
        assert set("XYZ").isdisjoint(shown(f"{start}{password}@127.0.0.1:554/live"))
    for key in ("password", "pwd", "loginpas", "token"):
        assert set("XYZ").isdisjoint(shown(f"http://127.0.0.1:81/v?user=a&{key}={password.replace('&', '')}&n=1"))
