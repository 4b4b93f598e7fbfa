"""`edge-secl bridge` as users run it: over pseudo-terminals and sockets, with the Python client and the firmware."""

import io
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import serial
import serial.rfc2217
from bridged import PATIENCE, bridge, client_on, needs
from PIL import Image
from support import DATA, ROOT, cli, photos, snapshot
from typer.testing import CliRunner

from edge_secl import Predictor, lessons, tune
from firmware_bridge import port as ports
from firmware_bridge.__main__ import FORMATS, app, read_image
from firmware_bridge.cable import cable
from firmware_bridge.client import Client
from firmware_bridge.frames import Frame, Kind
from firmware_bridge.host import Host
from firmware_bridge.images import Format, WireImage
from firmware_bridge.messages import Code, Learning, Refusal
from firmware_bridge.port import Port, PortError, serve
from tools.firmware import boards
from tools.firmware.noisy_link import Recorder, digest

EVERY_BYTE = WireImage(Format.GREY, 32, 16, bytes(range(256)) * 2)


@contextmanager
def serving(url):
    """The bridge's loop in a thread, before a device that answers with a hash."""
    stop = threading.Event()
    thread = threading.Thread(target=serve, args=(Host(Recorder().device), str(url), 115200, stop, True), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(30)
    assert not thread.is_alive()


def play(*words, code=0):
    done = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def running(tmp_path_factory, learned):
    folder = tmp_path_factory.mktemp("bridge")
    with bridge(folder, "--store", learned):
        yield folder


@pytest.fixture(scope="module")
def photo(tasks):
    return photos(DATA / "field" / "1-trash" if DATA.is_dir() else tasks["lamps"])[0]


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda folder: [boards.build_native(folder, "posix")], marks=needs("gcc"), id="native"),
        pytest.param(boards.build_emulated, marks=needs("arm-none-eabi-gcc", "qemu-system-arm"), id="cortex-m3"),
    ],
)
def test_the_firmware_gets_the_answer_of_predict(build, running, learned, photo):
    raw = read_image(photo, "rgb565-be", "48x40")
    commands = [("classify", read_image(photo), ""), ("classify", raw, "lamps"), ("classify", raw, "none"), ("task", 1)]
    jpeg, named, refused, listed = boards.run_board(build(running), running, commands)
    predictor = Predictor(learned, threads=1)
    for found, due in ((jpeg, predictor.predict(photo)), (named, predictor.predict(raw.picture(), "lamps"))):
        values = 0, due.task, due.class_id, due.label, round(due.confidence * 10_000), int(due.unknown), due.version
        assert found == [str(value) for value in values]
    assert refused == ["4", "The model has no task 'none'. Its tasks are: lamps, fasteners."]
    assert listed == ["0", "2", "2", "fasteners"]


@needs("arm-none-eabi-gcc")
def test_the_firmware_takes_under_a_kilobyte_and_allocates_nothing(tmp_path):
    found = boards.footprint(tmp_path)
    assert found["stack"] > 0
    assert found["ram"] < 1000
    assert set(found["needs"]) <= {"memcpy", "memset", "strlen"}


@needs("arduino-builder", "avr-gcc")
def test_the_sketch_builds_for_an_uno_from_a_copy_of_the_library(tmp_path):
    libraries, build = tmp_path / "libraries", tmp_path / "build"
    copy = Path(CliRunner().invoke(app, ["sources", str(libraries)]).stdout.strip())
    build.mkdir()
    debian = ["-hardware=/usr/share/arduino/hardware", "-hardware=/usr/share/arduino-builder", "-tools=/usr/bin"]
    debian.append("-prefs=compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__")  # its core needs that to build
    options = ["-fqbn=arduino:avr:uno", f"-libraries={libraries}", f"-build-path={build}"]
    subprocess.run(["arduino-builder", *debian, *options, copy / "examples/Classify/Classify.ino"], check=True)
    assert (build / "Classify.ino.hex").stat().st_size > 4000


def test_send_prints_what_predict_does(running, learned, photo):
    command = [sys.executable, "-m", "firmware_bridge", "send", photo, "--port", running / "port", "--task", "lamps"]
    found = json.loads(subprocess.check_output(command, cwd=ROOT))
    due = vars(Predictor(learned, threads=1).predict(photo, "lamps"))
    assert found == {key: due[key] for key in found} | {"confidence": round(due["confidence"], 4)}
    assert set(found) == {"task", "class_id", "label", "confidence", "unknown", "version", "verdict"}
    listed = {"lamps": ["amber", "green", "red"], "fasteners": ["bolt", "nut", "washer"]}
    assert play("tasks", "--port", running / "port") == [listed]


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_carries_the_picture(name, photo):
    with Image.open(photo) as opened:
        due = opened.resize((40, 30), Image.Resampling.BILINEAR).convert("L" if name == "grey" else "RGB")
    picture = read_image(photo, name, "40x30").picture()
    if name == "jpeg":
        picture = np.asarray(Image.open(io.BytesIO(picture)))
    assert np.abs(picture.astype(int) - np.asarray(due.convert("RGB"))).mean() < (8 if name == "jpeg" else 4)


def test_refusals_leave_the_bridge_answering(running, photo):
    whole = read_image(photo)
    with client_on(running / "port") as client:
        for ask, code in (
            (lambda: client.classify(WireImage(Format.JPEG, 0, 0, whole.data[:300])), Code.BAD_IMAGE),
            (lambda: client.save(whole, "lamps", "red"), Code.DISABLED),
            (lambda: client.classes("none"), Code.NO_TASK),
        ):
            with pytest.raises(Refusal) as refused:
                ask()
            assert refused.value.code == code
        assert client.status().version == 2


def test_a_board_teaches_a_new_store_and_extends_it(tmp_path, tasks, trunk):
    store, captures, port = tmp_path / "store", tmp_path / "captures", ("--port", tmp_path / "port")
    options = ("--captures", captures, "--task", "-my lamps", "--trunk", trunk, "--memory-budget", "400MiB")
    images = {folder.name: sorted(folder.iterdir())[:8] for folder in (tasks["lamps"] / "train").iterdir()}
    with bridge(tmp_path, "--store", store, *options):
        assert play("status", *port)[0]["version"] == 0
        play("save", *images["amber"], "--label", "amber", *port)
        (failed,) = play("learn", "--wait", *port, code=1)
        assert (failed["learning"], failed["waiting"], "two classes" in failed["message"]) == ("failed", 8, True)

        play("save", *images["green"], "--label", "grün", "--format", "rgb565-le", *port)
        (done,) = play("learn", "--wait", *port)
        assert (done["learning"], done["version"], done["waiting"]) == ("done", 1, 0)

        assert play("save", *images["amber"], "--label", "amber", *port)[-1]["waiting"] == 0  # learned already
        play("save", *images["red"], "--label", "red", *port)
        with client_on(tmp_path / "port") as client:
            assert client.learn() == 8
            with pytest.raises(Refusal, match="under way"):
                client.learn()
            versions = []
            while client.status().progress.learning == Learning.RUNNING:
                versions.append(client.classify(read_image(images["red"][0], "rgb888", "8x8")).version)
                time.sleep(0.1)
            assert versions[0] == 1
            assert client.classify(read_image(images["red"][0])).version == 2
            assert client.classes() == ["amber", "grün", "red"]
            with pytest.raises(Refusal, match="No image waits"):
                client.learn()
    assert len(list((captures / "learned" / "-my lamps").glob("*/*"))) == 24


def test_captures_that_would_do_harm_wait_until_their_labels_are_mended(tmp_path, store, tasks):
    tune(tasks["lamps"], store, good="green", false_reject=0.2)
    red, port = sorted((tasks["lamps"] / "test" / "red").iterdir()), ("--port", tmp_path / "port")
    before, waiting = snapshot(store), tmp_path / "captures" / "new" / "lamps"
    with bridge(tmp_path, "--store", store, "--captures", tmp_path / "captures", "--task", "lamps"):
        play("save", *red, "--label", "green", *port)
        (refused,) = play("learn", "--wait", *port, code=1)
        assert (refused["learning"], refused["waiting"]) == ("failed", len(red)) and snapshot(store) == before
        assert "Mend their labels" in refused["message"] and "bad part" in refused["message"]
        assert "force" not in refused["message"]

        (waiting / "green").rename(waiting / "red")
        (done,) = play("learn", "--wait", *port)
        assert (done["learning"], done["waiting"]) == ("done", 0)
    assert [(lesson["label"], lesson["images"]) for lesson in lessons(store)] == [("red", len(red))]


def test_the_bridge_waits_for_a_port_and_comes_back_after_unplugging(tmp_path):
    with serving(tmp_path / "device"):
        for _ in range(2):
            with cable(tmp_path / "device", tmp_path / "port"), Port(str(tmp_path / "port"), 115200) as port:
                port.write(b"ets Jun  8 2016 rst:0x1 (POWERON_RESET)\r\n\0\xff\xfe" * 20)
                assert Client(port, patience=PATIENCE).classify(EVERY_BYTE).label == digest(EVERY_BYTE.picture())


class ServerEnd:
    """The board's end of a serial server's connection."""

    def __init__(self, connection, telnet):
        self._connection = connection
        connection.settimeout(0.05)
        writer = SimpleNamespace(write=connection.sendall)
        self._manager = serial.rfc2217.PortManager(serial.serial_for_url("loop://"), writer) if telnet else None

    def write(self, data):
        self._connection.sendall(b"".join(self._manager.escape(data)) if self._manager else data)

    def read(self):
        with suppress(TimeoutError):
            data = self._connection.recv(4096)
            return b"".join(self._manager.filter(data)) if self._manager else data
        return b""


@pytest.mark.filterwarnings("ignore::DeprecationWarning:serial")
@pytest.mark.parametrize("scheme", ["socket", "rfc2217"])
def test_a_serial_server_is_used_and_dialled_again(scheme):
    with socket.create_server(("127.0.0.1", 0)) as server, serving(f"{scheme}://127.0.0.1:{server.getsockname()[1]}"):
        server.settimeout(PATIENCE)
        for _ in range(2):
            with server.accept()[0] as connection:
                client = Client(ServerEnd(connection, scheme == "rfc2217"), patience=PATIENCE)
                assert client.classify(EVERY_BYTE).label == digest(EVERY_BYTE.picture())


def test_a_board_that_never_reads_does_not_block_a_write(monkeypatch):
    monkeypatch.setattr(ports, "WRITE_SECONDS", 0.1)
    master, slave = os.openpty()
    with Port(os.ttyname(slave), 115200) as port, pytest.raises(PortError, match="stopped reading"):
        port.write(Frame(Kind.ACK, 1).encode() * 100_000)
    os.close(master)
    os.close(slave)


def test_a_port_that_cannot_be_opened_gets_its_cause(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with socket.socket() as unheard, cable(tmp_path / "a", tmp_path / "b"), Port(str(tmp_path / "a"), 9600):
        unheard.bind(("127.0.0.1", 0))
        for url, cause in {
            tmp_path / "absent": "no such port",
            tmp_path / "file": "not a serial port",
            tmp_path / "a": "another program has it",
            f"socket://127.0.0.1:{unheard.getsockname()[1]}": "refused",
            "socket://127.0.0.1": "malformed",
            "sock://127.0.0.1": "rfc2217://HOST:PORT",
        }.items():
            with pytest.raises(PortError, match=cause):
                Port(str(url), 9600)

    def denied(*_):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(PortError, match=r"dialout.*nvgetty"):
        patch.setattr(os, "open", denied)  # root may open anything
        Port(str(tmp_path / "ttyTHS1"), 9600)


def test_the_command_explains_a_missing_port_and_task(tmp_path, learned):
    words = ("bridge", "--port", tmp_path / "absent", "--store", learned)
    assert "Plug the board in" in cli(*words, code=2).stderr
    assert "lamps, fasteners" in cli(*words, "--task", "none", code=2).stderr
