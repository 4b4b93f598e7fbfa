"""A real `edge-secl bridge` on one end of a cable."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support import ROOT

from firmware_bridge.cable import cable
from firmware_bridge.client import Client
from firmware_bridge.port import Port

PATIENCE = 120  # a bridge that has just been started must first load its model, perhaps on a busy machine


def needs(*tools):
    missing = [tool for tool in tools if not shutil.which(tool)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


@contextmanager
def bridge(folder, *words):
    """The real command on one end of a cable, and a client that has greeted it from the other, `folder/port`."""
    command = [sys.executable, "-m", "edge_secl", "bridge", "--port", folder / "device", *words]
    with cable(folder / "device", folder / "port"), (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=ROOT, stderr=log)
        try:
            with client_on(folder / "port") as client:
                client.hello()
            yield
        finally:
            process.terminate()
            code = process.wait(60)
    assert (code, "Traceback" in (folder / "log").read_text()) == (0, False)


@contextmanager
def client_on(path):
    with Port(str(path), 115200) as port:
        yield Client(port, patience=PATIENCE)
