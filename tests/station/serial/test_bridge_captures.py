"""The capture folder: confined, bounded, and never learned from twice."""

import shutil
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from edge_secl.errors import InputError
from edge_secl.station.serial.captures import Captures
from edge_secl.station.serial.device import open_device
from firmware_bridge.messages import Code, Refusal

LIMIT = 200_000


@pytest.fixture
def captures(tmp_path):
    with closing(Captures(tmp_path / "deep" / "captures", LIMIT)) as folder:
        yield folder


def picture(seed, side=4):
    return np.random.default_rng(seed).integers(0, 256, (side, side, 3), np.uint8)


@pytest.mark.parametrize(
    "name", ["", " ", ".", "..", " .. ", "../out", "a/b", "..\\out", "a\nb", ".hidden", "ABSOLUTE"]
)
def test_a_name_that_is_not_one_plain_folder_is_refused(captures, tmp_path, name):
    name, before = name.replace("ABSOLUTE", str(tmp_path / "out")), set(tmp_path.rglob("*"))
    for task, label in ((name, "good"), ("parts", name)):
        with pytest.raises(Refusal) as refused:
            captures.save(picture(0), task, label)
        assert refused.value.code == Code.BAD_NAME
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("label", ["test", "Validation", "__MACOSX"])
def test_a_label_that_learn_would_not_read_as_a_class_is_refused(captures, label):
    with pytest.raises(Refusal, match="Choose another label"):
        captures.save(picture(0), "parts", label)


def test_an_image_is_kept_once_and_exactly(captures):
    assert [captures.save(picture(seed), "parts", "größe 2") for seed in (0, 0, 1)] == [1, 1, 2]
    kept = {np.asarray(Image.open(path)).tobytes() for path in captures.root.glob("new/parts/größe 2/*")}
    assert kept == {picture(0).tobytes(), picture(1).tobytes()}
    with pytest.raises(Refusal) as refused:
        captures.save(b"\xff\xd8 cut short", "parts", "good")
    assert (refused.value.code, captures.waiting) == (Code.BAD_IMAGE, 2)


@pytest.mark.parametrize("side", [1, 100])
def test_the_folder_stays_under_its_limit_and_notices_room(captures, side):
    with pytest.raises(Refusal, match="full"):
        for i in range(100):
            captures.save(picture(i, side), f"task {i}", "good")
    used = sum(max(4096, path.stat().st_size) for path in captures.root.rglob("*"))
    assert LIMIT / 2 < used <= LIMIT
    shutil.rmtree(captures.root / "new")
    assert captures.save(picture(0, side), "parts", "good") == 1


def test_two_bridges_do_not_share_a_folder(captures):
    with pytest.raises(InputError, match="Another bridge"):
        Captures(captures.root, LIMIT)


def test_images_saved_during_learning_wait_for_the_next_time(captures):
    captures.save(picture(0), "parts", "good")
    folder, count = captures.take("parts", 0)
    assert [captures.save(picture(seed), "parts", "good") for seed in (0, 1)] == [0, 1]
    assert count == len(list(folder.rglob("*.png"))) == 1
    captures.settle(lambda task, version: ["good"])
    assert (captures.waiting, captures.take("parts", 1)[1]) == (1, 1)


@pytest.mark.parametrize(("began_at", "waiting"), [(1, 1), (2, 2)])
def test_after_a_crash_the_store_says_what_was_learned(captures, learned, began_at, waiting):
    """Version 2 learned `fasteners`, which has a class `nut` and none called `rivet`."""
    for label in ("nut", "rivet"):
        captures.save(picture(0), "fasteners", label)
    captures.take("fasteners", began_at)
    captures.close()
    with open_device(learned, None, captures.root, LIMIT) as device:
        assert device.learner.progress().waiting == waiting
    assert len(list(captures.root.rglob("*.png"))) == 2
    assert not (captures.root / "learning").exists()


def test_stopping_the_bridge_stops_learning_and_keeps_the_images(tmp_path, store):
    with open_device(store, None, tmp_path / "captures", LIMIT) as device:
        for i in range(8):
            device.learner.save(picture(i), "parts", f"class {i % 2}")
        assert device.learner.start("parts") == 8
    with open_device(store, None, tmp_path / "captures", LIMIT) as device:  # which a live child would keep locked
        assert (device.learner.progress().waiting, device.model()[0]) == (8, 2)
