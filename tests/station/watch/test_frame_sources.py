"""Each source gives the pictures that were put in, and a live one never gives an old picture."""

import os
import ssl
import subprocess
import sys
import threading
import time
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import av
import numpy as np
import pytest
import trustme
from filming import encoded, ffmpeg, film, lamp, mjpeg_camera, needs
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edge_secl import InputError
from edge_secl.device import doctor
from edge_secl.station.addresses import escaped, shown
from edge_secl.station.camera import Camera
from edge_secl.station.sources import find_source, streams
from tools.servers import free_port, rtsp_camera, wait_until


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


@needs("ffmpeg")
@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_hdr_is_refused_with_the_setting_to_change(tmp_path, transfer):
    video = ffmpeg(film(tmp_path / "a.mp4", [lamp("red")] * 2), tmp_path / "hdr.mov", f"-color_trc {transfer}")
    with pytest.raises(InputError, match=r"hdr\.mov is HDR.*iPhone"):
        frames_of(video)


@needs("ffmpeg")
@pytest.mark.parametrize("name", ["b.mp4", "b.mkv"])
def test_a_thumbnail_before_the_film_is_passed_over(tmp_path, name):
    video, cover = film(tmp_path / "a.mp4", [lamp("red")] * 6), film(tmp_path / "c.mp4", [lamp("green").reduce(2)])
    assert len(frames_of(ffmpeg(cover, tmp_path / name, f"-i {video} -map 0 -map 1 -c copy"))) == 6


@needs("ffmpeg")
@pytest.mark.parametrize("width", [80, 200])
def test_pixels_that_are_not_square_are_made_so(tmp_path, width):
    picture = lamp("red").crop((0, 0, 160, 96))
    video = ffmpeg(
        film(tmp_path / "a.mp4", [picture] * 3),
        tmp_path / "b.ts",
        f"-vf scale={width}:96,setsar=160/{width} -c:v libx264 -crf 5",
    )
    live = next(filter(None, streams.read_stream(lambda: av.open(video), "camera")))
    assert difference(frames_of(video)[0].image, picture) < 5
    assert difference(live.image, picture) < 5


@needs("ffmpeg")
@pytest.mark.parametrize(
    ("name", "options"), [("b.mp4", "-movflags faststart"), ("b.mkv", ""), ("b.flv", ""), ("b.avi", "-c:v mjpeg")]
)
def test_a_recording_that_ends_early_gives_its_frames_and_a_warning(tmp_path, caplog, name, options):
    video = film(tmp_path / "a.mp4", [lamp("red", seed) for seed in range(30)])
    assert len(frames_of(ffmpeg(video, tmp_path / f"long-sound-{name}", f"-f lavfi -i sine=d=5 {options}"))) == 30
    whole = ffmpeg(video, tmp_path / name, options).read_bytes()
    assert len(frames_of(tmp_path / name)) == 30
    assert not caplog.text
    (tmp_path / name).write_bytes(whole[: len(whole) * 2 // 3])
    assert 0 < len(frames_of(tmp_path / name)) < 30
    assert f"{name} is cut short" in caplog.text


@pytest.mark.parametrize("kind", ["late boundary", "chunked", "no length"])
def test_jpegs_are_found_however_a_camera_wraps_them(kind):
    picture = lamp("red").resize((640, 480))
    jpeg = encoded(picture)
    part = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n--edge\r\n" % (len(jpeg), jpeg)
    answers = {
        "late boundary": b"multipart/x-mixed-replace;boundary=edge\r\n\r\n" + part * 5,
        "chunked": b"image/jpeg\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(jpeg), jpeg),
        "no length": b"image/jpeg\r\n\r\n" + jpeg,
    }
    with mjpeg_camera(picture) as server:
        server.whole_answer = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: " + answers[kind]
        with Camera(f"{server.url}.jpg") as camera:
            wait_until(lambda: showing(camera, picture), 10)


@pytest.mark.parametrize("issued_to", ["127.0.0.1", "camera.test"])
def test_a_certificate_is_checked_and_a_cameras_own_can_be_trusted(tmp_path, issued_to):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(issued_to).configure_cert(tls)
    authority.cert_pem.write_to_path(pem := tmp_path / "camera.pem")
    with mjpeg_camera(lamp("red"), tls=tls) as server:
        for ending in ("", f"#ca_file={pem}&verifyhost=another.test"):
            with pytest.raises(OSError, match=r"certificate is not trusted.*#ca_file="):
                next(filter(None, find_source(server.url + ending, 5).read()))
        for ending in (f"#ca_file={pem}&verifyhost={issued_to}", "#tls_verify=0"):
            assert next(filter(None, find_source(server.url + ending, 5).read())).image.size == lamp("red").size


@needs("mediamtx", "ffmpeg")
def test_rtsp_checks_a_certificate_too(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(pem := tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := tmp_path / "camera.pem")
    video, port = film(tmp_path / "a.mp4", [lamp("red")] * 50, rate=25), free_port()
    with rtsp_camera(tmp_path, video, tls=(port, own)).start():
        with Camera(f"rtsps://127.0.0.1:{port}/camera#ca_file={pem}") as camera:
            wait_until(lambda: showing(camera, lamp("red")), 20)
        with pytest.raises(OSError, match="certificate is not trusted"):
            next(filter(None, find_source(f"rtsps://127.0.0.1:{port}/camera", 5).read()))


@pytest.mark.parametrize("password", ["12/ab", "12?ab", "12/ab==", "ab%41", "100%", "a%ff", "a%40b@", "a+b c", "pä:ß"])
def test_a_password_is_sent_as_it_was_typed(password):
    with mjpeg_camera(lamp("red"), login=f"admin:{password}") as server:
        assert next(filter(None, find_source(server.url, 5).read())).image.size == lamp("red").size


def test_an_encoded_password_and_an_at_sign_in_a_path_keep_their_meaning():
    for typed, meant in {"p%40ss!": "p@ss!", "ab%2541": "ab%41", "%c3%a4": "ä", "12/ab": "12/ab"}.items():
        assert unquote(urlsplit(escaped(f"mqtt://me:{typed}@broker")).password) == meant
    for url in ("rtsp://10.0.0.2:554/live@2", "http://camera:81/v?user=a&pwd=p@ss", "http://cam.local:80/a@2x.jpg"):
        assert escaped(url) == url


READ_THE_DEVICE = """
import sys
from edge_secl.station.sources import local
try:
    for frame in filter(None, local.read_device(sys.argv[1], {}, 1)):
        print(frame.image.getpixel((0, 0))[0], flush=True)
except TimeoutError as error:
    print(error.strerror)
"""


@needs("gcc")
def test_a_usb_camera_gets_over_damaged_frames_and_a_hang_ends_the_connection(tmp_path):
    driver, device = tmp_path / "driver.so", tmp_path / "video0"
    subprocess.run(["gcc", "-shared", "-fPIC", Path(__file__).with_name("v4l2_driver.c"), "-o", driver], check=True)
    device.write_bytes(b"".join(bytes([grey]) * 4096 for grey in range(0, 160, 10)))
    # glibc then overwrites freed memory, so a buffer that is returned to a closed device crashes.
    environment = os.environ | {"LD_PRELOAD": str(driver), "MALLOC_PERTURB_": "165"}
    command = [sys.executable, "-c", READ_THE_DEVICE, device]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=True)
    *greys, end = done.stdout.splitlines()
    assert greys[-1] == "90"
    assert set(greys) <= {"0", "10", "20", "40", "50", "60", "80", "90"}
    assert end == "no frame for 1 s"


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

    frames = streams.read_stream(Connection, "camera")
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


def test_doctor_decodes_a_frame_and_names_a_pyav_that_cannot(tmp_path, monkeypatch):
    assert "a frame was decoded" in doctor._video().found
    (tmp_path / "sitecustomize.py").write_text("import av\ndel av.video.reformatter.VideoReformatter")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert "VideoReformatter" in doctor._video().found
    assert "pip install" in doctor._video().remedy
