"""Most tests learn synthetic parts on a narrow, untrained ResNet, which needs no download and takes a moment."""

import os
import shutil

import numpy as np
import pytest
from hypothesis import settings
from safetensors.numpy import save_file
from threadpoolctl import threadpool_limits

import edge_secl
from edge_secl.data.images import synthetic
from edge_secl.data.images.trays import write_trays
from edge_secl.device import builds
from edge_secl.trunks import catalog
from edge_secl.trunks.resnet import random_resnet18

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
os.environ.pop("EDGE_SECL_STORE", None)
HAS_TORCH = bool(builds.torch_build())  # without it, `learn` gives Gaussian heads, and tests of training cannot run
if HAS_TORCH:
    import torch

    torch.set_num_threads(1)
threadpool_limits(1)
os.environ["OMP_NUM_THREADS"] = "1"  # the same for a child: tests run side by side


def pytest_addoption(parser):
    parser.addoption("--in-process", action="store_true", help="train without a child process, which is quicker")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (HAS_TORCH and torch.cuda.is_available()):
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def child_process(pytestconfig):
    """The tests have torch loaded, so `learn` would train in their process. Users get a child."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(builds, "torch_loaded", lambda: pytestconfig.getoption("--in-process"))
        yield


@pytest.fixture(autouse=True)
def state_directory(tmp_path_factory, monkeypatch):
    """Where `watch` keeps its position in a folder."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def in_process(monkeypatch):
    """For a test that patches what runs in training."""
    monkeypatch.setattr(builds, "torch_loaded", lambda: True)


@pytest.fixture(scope="session")
def trunk(tmp_path_factory):
    path = tmp_path_factory.mktemp("trunk") / "narrow.safetensors"
    save_file(random_resnet18(np.random.default_rng(0), width=8), path)
    return path


@pytest.fixture(scope="session")
def pretrained():
    """The file of the real ResNet-18."""
    try:
        return catalog.download("resnet18")
    except edge_secl.EdgeSeclError:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip("ResNet-18 is not in the cache, and cannot be downloaded")


@pytest.fixture(scope="session")
def tasks(tmp_path_factory):
    """Task name → folder with train/ (24 images a class) and test/ (8). Read only."""
    root = tmp_path_factory.mktemp("tasks")
    return {name: synthetic.write_task(root / name, name, 24, 8) for name in synthetic.TASKS}


@pytest.fixture(scope="session")
def learn(trunk):
    """`edge_secl.learn` with small settings."""

    def run(folder, store, **options):
        return edge_secl.learn(folder, store, **{"trunk": trunk, "size": 48, "device": "cpu", "batch": 8} | options)

    return run


@pytest.fixture(scope="session")
def learned(tmp_path_factory, tasks, learn):
    """A store with `lamps` (amber, green, red), then `fasteners` (bolt, nut, washer). Read only."""
    path = tmp_path_factory.mktemp("learned") / "store"
    for name in ("lamps", "fasteners"):
        assert learn(tasks[name], path).head == ("block" if HAS_TORCH else "gaussian")
    return path


@pytest.fixture(scope="session")
def discerning(tmp_path_factory, tasks, learn, pretrained):
    """The same on the real trunk, to test `unknown`: the untrained one sees little but light, which may drift."""
    path = tmp_path_factory.mktemp("discerning") / "store"
    for name in ("lamps", "fasteners"):
        learn(tasks[name], path, trunk=pretrained, head="gaussian")
    return path


@pytest.fixture(scope="session")
def trays(tmp_path_factory):
    """Drawn screws and nuts in YOLO's layout: five pictures in train/, and six in test/. Read only."""
    return write_trays(tmp_path_factory.mktemp("trays") / "trays", 5, 6)


@pytest.fixture(scope="session")
def finding(tmp_path_factory, trays, learn, pretrained):
    """A store with the task `trays`, which finds those. Read only."""
    if not HAS_TORCH:
        pytest.skip("learning objects needs torch")
    path = tmp_path_factory.mktemp("finding") / "store"
    learn(trays, path, trunk=pretrained, size="128x96", epochs=5)
    return path


@pytest.fixture
def store(learned, tmp_path):
    """A copy of `learned` to change."""
    return shutil.copytree(learned, tmp_path / "store")
