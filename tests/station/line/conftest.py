import shutil

import pytest
from filming import lamp, mjpeg_camera

import edge_secl

JOBS = '[[job]]\nname = "lamps"\ntasks = ["lamps"]\n\n[[job]]\nname = "<b>=nuts & bolts"\ntasks = ["fasteners"]\n'


@pytest.fixture(scope="session")
def judging(discerning, tasks, tmp_path_factory):
    """`discerning`, where only a green lamp passes. Read only."""
    path = shutil.copytree(discerning, tmp_path_factory.mktemp("judging") / "store")
    edge_secl.tune(tasks["lamps"], path, good="green", false_reject=0.05)
    return path


@pytest.fixture
def jobs(tmp_path):
    (path := tmp_path / "jobs.toml").write_text(JOBS)
    return path


@pytest.fixture
def camera():
    with mjpeg_camera(lamp("green")) as running:
        yield running
