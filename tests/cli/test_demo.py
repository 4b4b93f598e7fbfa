"""`demo` and `samples`, run as a user runs them."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time

import httpx
import pytest
from support import ROOT, cli

from edge_secl.device.builds import torch_build
from edge_secl.samples import BELT, CONTENTS
from tools.servers import wait_until

VERDICTS = ["pass" if condition == "good" else "fail" for condition in BELT]


def test_the_demo_gets_every_step_right_and_asks_nothing_without_a_terminal(pretrained):
    shown = json.loads(cli("demo", "--images", 12, "--json", stdin=subprocess.DEVNULL).stdout)
    assert shown["first_unchanged"] and shown["accuracy"][0] == [1.0]
    assert shown["correction"]["before"] != shown["correction"]["after"] == "wing-nut"
    assert shown["defect_scores"]["good"] < 1 < shown["defect_scores"]["cracked"]
    assert shown["belt"] == {"total": 12, "passed": 9, "failed": 3, "verdicts": VERDICTS}
    if torch_build():
        assert shown["counts"] == {"full": {"nut": 4, "washer": 2}, "short": {"nut": 3, "washer": 2}}


def test_with_no_network_the_demo_still_ends_on_the_live_belt_and_leaves_nothing_behind(tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "TMPDIR": str(scratch)}
    terminal, its_end = pty.openpty()
    os.set_blocking(terminal, False)
    command, printed = [sys.executable, "-m", "edge_secl", "demo", "--images", "6"], bytearray()

    def shows(pattern):
        deadline = time.monotonic() + 240
        while not (found := re.search(pattern, printed.decode(errors="replace"))):
            assert demo.poll() is None and time.monotonic() < deadline, printed.decode(errors="replace")
            try:
                printed.extend(os.read(terminal, 1 << 16))
            except BlockingIOError:
                time.sleep(0.05)
        return found

    with subprocess.Popen(
        command, stdin=its_end, stdout=its_end, stderr=its_end, cwd=ROOT, env=os.environ | offline
    ) as demo:
        try:
            shows(r"(?s)could not be downloaded.*Of 12 parts.*Watch the belt live")
            os.write(terminal, b"\n")
            url = shows(r"at (http://[\d.]+:\d+):")[1]
            wait_until(lambda: httpx.get(f"{url}/counts").json()["failed"] > 0, 60)
            assert httpx.get(f"{url}/counts").json()["passed"] > 0
        finally:
            demo.send_signal(signal.SIGTERM)
    os.close(terminal), os.close(its_end)
    assert demo.returncode == 0 and not list(scratch.glob("edge-secl*"))
    with pytest.raises(httpx.ConnectError):
        httpx.get(url)


def test_samples_writes_what_it_lists_and_never_replaces_a_file(tmp_path):
    said = cli("samples", tmp_path).stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(name.rstrip("/") for name in CONTENTS)
    assert all(name in said for name in CONTENTS)
    (tmp_path / "belt.mp4").write_text("mine")
    assert "new or empty folder" in cli("samples", tmp_path, code=2).stderr
    assert (tmp_path / "belt.mp4").read_text() == "mine"
    assert "Cannot write" in cli("samples", tmp_path / "belt.mp4" / "inside", code=2).stderr
