"""What real boards need: DTR and RTS, names that clash with no other header's, and the ESP32 camera sketch."""

import fcntl
import os
import re
import struct
import subprocess
import termios
import threading

import pytest
from bridged import bridge, needs
from support import ROOT, photos
from typer.testing import CliRunner

from edge_secl import Predictor
from edge_secl.cli import app
from firmware_bridge import port as ports
from firmware_bridge.port import Port, PortError
from tools.firmware import boards

SHORT = ("GREY", "RGB888", "RGB565_LE", "RGB565_BE", "JPEG")
FB_GFX = "enum { FB_RGB888, FB_BGR888, FB_RGB565, FB_BGR565, FB_GRAY };\n"  # the names that Espressif's header takes
HEADER = '#include "firmware_bridge.h"\n'


@pytest.mark.parametrize(
    "options, dtr, rts",
    [([], True, True), (["--dtr", "off", "--rts", "off"], False, False), (["--dtr=on", "--rts=OFF"], True, False)],
)
def test_dtr_and_rts_are_set_once_at_each_opening(options, dtr, rts, learned, monkeypatch):
    changes, ioctl = [], fcntl.ioctl

    def with_modem_lines(file, request, *rest):  # which a pseudo-terminal lacks
        if request not in (termios.TIOCMBIS, termios.TIOCMBIC):
            return ioctl(file, request, *rest)
        changes.append((*struct.unpack("I", rest[0]), request == termios.TIOCMBIS))

    def unplugged_once(host, port, stop: threading.Event):
        if len(changes) <= 2:
            raise PortError("Lost.")
        stop.set()

    monkeypatch.setattr(fcntl, "ioctl", with_modem_lines)
    monkeypatch.setattr(ports, "_answer", unplugged_once)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    master, slave = os.openpty()
    done = CliRunner().invoke(app, ["bridge", "--port", os.ttyname(slave), "--store", str(learned), *options])
    os.close(master)
    os.close(slave)
    assert done.exit_code == 0, done.output
    assert changes == [(termios.TIOCM_DTR, dtr), (termios.TIOCM_RTS, rts)] * 2


def test_a_plain_socket_says_that_it_has_no_such_lines():
    with pytest.raises(PortError, match="carries no DTR") as refused:
        Port("socket://", 115200, dtr=False)
    assert refused.value.lasting


def errors(source, language="c"):
    command = [
        "gcc",
        "-x",
        language,
        "-Wall",
        "-Werror",
        "-pedantic",
        f"-I{boards.SOURCE.parent}",
        "-fsyntax-only",
        "-",
    ]
    return subprocess.run(command, input=source, capture_output=True, text=True).stderr


@needs("gcc", "g++")
@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_formats_keep_their_numbers_and_clash_with_no_name_of_espressifs(language):
    numbers = "".join(f"char a{n}[FB_FORMAT_{name} == {n} ? 1 : -1]; int FB_{name};" for n, name in enumerate(SHORT, 1))
    assert errors(HEADER + numbers, language) == ""
    assert errors(HEADER + FB_GFX + "fb_format format = FB_FORMAT_RGB888;", language) == ""


@needs("gcc")
def test_the_manuals_example_compiles_beside_unistd():
    examples = re.findall(r"```c\n(.*?)```", (ROOT / "docs/reference/serial.md").read_text(), re.DOTALL)
    static, body = "".join(examples).split("\n", 1)
    yours = """
        void uart_write(void *, const uint8_t *, size_t), sort(int), reject(void);
        extern const uint8_t *jpeg;
        extern size_t jpeg_bytes;
        int uart_read_or_minus_1(void *);
        uint32_t milliseconds(void *);
        const void *camera_row(int);
    """
    assert errors(f"#include <unistd.h>\n{HEADER}{yours}{static}\nvoid run(void) {{\n{body}}}\n") == ""


@needs("gcc", "g++")
def test_the_esp32_sketch_lights_its_led_for_a_good_part_only(tmp_path, tasks, learn):
    lamps, store = tasks["lamps"] / "train", tmp_path / "store"
    (tmp_path / "parts").mkdir()
    for colour, name in (("green", "good"), ("red", "bad")):
        (tmp_path / "parts" / name).symlink_to(lamps / colour)
    learn(tmp_path / "parts", store, head="gaussian")
    predictor = Predictor(store, threads=1)
    answers = {path: predictor.predict(path) for path in photos(tasks["lamps"])}
    good, bad = (
        next(path for path, a in answers.items() if a.label == label and a.confidence > 0.9 and not a.unknown)
        for label in ("good", "bad")
    )
    (tmp_path / "cut.jpg").write_bytes(good.read_bytes()[:300])
    program = boards.build_esp32_sketch(tmp_path)
    with bridge(tmp_path, "--store", store):
        pictures = (good, bad, "no picture", "cut.jpg", good)
        levels = subprocess.check_output([program, *pictures], cwd=tmp_path, text=True, timeout=120).split()
    assert levels == ["high", "low", "high", "high", "high", "low"]  # from `setup`, then one a picture
