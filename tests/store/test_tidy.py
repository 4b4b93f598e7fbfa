"""The store harms no file but its own, can be tidied on a full disk, and lets a reader finish."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy
from support import ROOT, answers, cli, photos, snapshot

import edge_secl
from edge_secl import InputError, Predictor, StoreError
from edge_secl.api.exporting import export
from edge_secl.store import Store

SECOND_VIEW = "model-resnet18-32.onnx"


@pytest.fixture(scope="module")
def two_views(learned, tasks, learn, tmp_path_factory):
    path = shutil.copytree(learned, tmp_path_factory.mktemp("views") / "store")
    learn(tasks["gears"], path, size=32, head="gaussian")
    return path


@pytest.fixture
def store(two_views, tmp_path):
    return shutil.copytree(two_views, tmp_path / "store")


def planted(folder, *names):
    content = safetensors.numpy.save({"weight": np.ones(3)})
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return {Path(name): content for name in names}


def intact(folder, files):
    return all((folder / name).read_bytes() == content for name, content in files.items())


def test_a_users_files_in_the_folder_outlive_every_change(tasks, learn, tmp_path):
    names = ["checkpoint.safetensors", "lock", SECOND_VIEW, f"tensors/{'a' * 64}.safetensors"]
    mine = planted(tmp_path, *names, *(f"{name}.partial" for name in (*names, "store.json", "model.onnx")))
    learn(tasks["lamps"], tmp_path, head="gaussian")
    learn(tasks["gears"], tmp_path, size=32, head="gaussian")
    (view,) = {model.file for model in Store(tmp_path).contents().models} - {"model.onnx"}
    edge_secl.rollback(store=tmp_path)
    mine |= planted(tmp_path, view)  # the name is free now, and the next rollback brings its view back
    edge_secl.rollback(2, tmp_path)
    assert Predictor(tmp_path / Store(tmp_path).load("gears").file).tasks.keys() == {"gears"}
    edge_secl.forget("gears", tmp_path)
    assert intact(tmp_path, mine)


def test_a_whole_network_trains_beside_a_users_checkpoint(tasks, learn, tmp_path, in_process):
    mine = planted(tmp_path, "checkpoint.safetensors")
    learn(tasks["lamps"], tmp_path, trunk="cnn-small", size=16, epochs=1)
    assert intact(tmp_path, mine) and len(list(tmp_path.glob("*.safetensors"))) == 1


def test_a_file_in_the_place_of_an_onnx_file_is_set_aside(store):
    (content,) = set(planted(store, "model.onnx", SECOND_VIEW).values())
    edge_secl.forget("gears", store)
    assert [path.read_bytes() for path in store.glob("*.found-1")] == [content] * 2
    assert list(Predictor(store / "model.onnx").tasks) == ["lamps", "fasteners"]


def test_an_output_replaces_only_an_earlier_output(store, tasks, learn, tmp_path):
    writers = {
        "lamps.onnx": lambda path: export(Store(store), "lamps", path, False),
        "triton/edge_secl/config.pbtxt": lambda path: export(Store(store), None, path.parents[1], True),
        "sheet.html": lambda path: edge_secl.evaluate(tasks["gears"], store, output=path),
        "seen.jpg": lambda path: learn(tasks["plates"], store, dry_run=True, preview=path),
        "seen.png": lambda path: learn(tasks["plates"], store, dry_run=True, preview=path),
    }
    for name, write in writers.items():
        mine = planted(tmp_path, name, f"{name}.partial")
        with pytest.raises(InputError, match="did not write it"):
            write(tmp_path / name)
        assert intact(tmp_path, mine)
        (tmp_path / name).write_bytes(b"")  # as mktemp leaves it
        write(tmp_path / name)
        write(tmp_path / name)
        assert (tmp_path / name).stat().st_size and (tmp_path / f"{name}.partial").exists()


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 16 MiB, mounted where only a child process and its /proc entry show it."""
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=16m none "$0" && echo mounted && read line'
    if not shutil.which("unshare"):
        pytest.skip("needs unshare")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-rm", "sh", "-c", script, tmp_path / "disk"], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


def fill(disk):
    with suppress(OSError), (disk / "log").open("ab", buffering=0) as log:
        while True:
            log.write(bytes(1 << 20))
    assert not shutil.disk_usage(disk).free


def is_whole(store):
    """Without the repair that `status` would make."""
    contents = Store(store).contents()
    exported = {path.name: Predictor(path).version for path in store.glob("*.onnx")}
    return exported == {model.file: model.version for model in contents.models} and not list(store.rglob("*.partial"))


def test_forget_and_rollback_work_on_a_full_disk(two_views, small_disk, tasks):
    store = shutil.copytree(two_views, small_disk / "store")
    edge_secl.rename("lamps", "lights", store)
    reader, before = Predictor(store), answers(store, tasks["lamps"], "lights")
    fill(small_disk)
    untouched = snapshot(store)
    with pytest.raises(StoreError, match="is full"):
        edge_secl.set_threshold("lights", 2, store)
    assert snapshot(store) == untouched
    for tidy in (
        lambda: edge_secl.rollback(store=store),
        lambda: edge_secl.rollback(store=store),
        lambda: edge_secl.forget("gears", store),
        lambda: edge_secl.forget("fasteners", store, label="nut"),
        lambda: edge_secl.forget("fasteners", store),
    ):
        tidy()
        assert is_whole(store)
        reader = None  # noqa: F841 (it would hold the room of what is forgotten)
        fill(small_disk)
    assert answers(store, tasks["lamps"], "lamps") == before and list(Predictor(store).tasks) == ["lamps"]


def test_a_store_of_format_1_is_tidied_on_a_full_disk(small_disk):
    store = shutil.copytree(ROOT / "tests/fixtures/store-1", small_disk / "store")
    fill(small_disk)
    edge_secl.forget("lamps", store)
    assert is_whole(store) and list(Predictor(store).tasks) == ["fasteners"]


def test_a_rollback_that_needs_more_room_than_it_frees_changes_nothing(two_views, small_disk):
    store = shutil.copytree(two_views, small_disk / "store")
    edge_secl.rollback(store=store)
    fill(small_disk)
    before = snapshot(store)
    with pytest.raises(StoreError, match="is full"):
        edge_secl.rollback(3, store)
    assert snapshot(store) == before


def test_no_file_is_given_up_where_that_would_free_nothing(store, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot(store)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="is full"):
        edge_secl.forget("lamps", store)
    assert snapshot(store) == before


def test_a_reader_finishes_on_its_version_with_no_file_open(store, tasks):
    questions = [(photos(tasks[name])[0], task) for name in ("lamps", "fasteners", "gears") for task in (name, None)]
    expected = [Predictor(store, threads=1).predict(*question) for question in questions]
    handles, tensors = psutil.Process().num_fds(), set(store.glob("tensors/*"))
    reader = Predictor(store, threads=1)
    assert psutil.Process().num_fds() <= handles
    for name in ("lamps", "gears", "fasteners"):
        edge_secl.forget(name, store)
    assert len(tensors - set(store.glob("tensors/*"))) > 30
    assert [reader.predict(*question) for question in questions] == expected


def test_a_reader_that_meets_a_commit_opens_the_new_version(store, tasks, monkeypatch):
    versions = Store.versions

    def overtaken(self):
        monkeypatch.setattr(Store, "versions", versions)
        seen = versions(self)
        edge_secl.forget("lamps", store)
        return seen

    monkeypatch.setattr(Store, "versions", overtaken)
    assert Predictor(store).predict(photos(tasks["gears"])[0]).version == 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_that_cannot_be_written_gives_no_traceback(store, tasks):
    def run(*words, **streams):
        command = [sys.executable, "-m", "edge_secl", *words, "--store", store]
        done = subprocess.run(command, cwd=ROOT, text=True, timeout=300, **{"stderr": subprocess.PIPE} | streams)
        return done.returncode, done.stderr

    reading, unread = os.pipe()
    os.close(reading)
    with Path("/dev/full").open("w") as full, os.fdopen(unread, "w") as closed:
        for words in (["forget", "gears"], ["status", "--json"], ["status", "--help"]):
            code, said = run(*words, stdout=full)
            assert code == 1 and said.startswith("Error: Cannot write the output") and said.count("\n") == 1
        assert run("predict", tasks["lamps"], stdout=closed) == (1, "")
        assert run("eval", "--task-dir", tasks["lamps"], stderr=full, preexec_fn=lambda: os.close(1))[0] == 0
    assert "gears" not in cli("status", "--store", store).stdout.partition("Version")[0]


def test_a_line_that_ctrl_c_follows_at_once_is_written_once():
    script = """
from edge_secl.core import streams
write = streams._Stream.write

def interrupted(stream, data):
    streams._Stream.write = write
    write(stream, data)
    raise KeyboardInterrupt

streams.guard_streams(True)
streams._Stream.write = interrupted
try:
    print("fail")
except KeyboardInterrupt:
    pass
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "fail\n"
