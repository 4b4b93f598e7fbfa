"""Whatever stops a write, the store is the old version or the new one, whole."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from itertools import count

import onnxruntime
import psutil
import pytest
from support import ROOT, answers, cli, photos, snapshot

import edge_secl
from edge_secl import Predictor, StoreError
from edge_secl.core import files
from edge_secl.store import Store
from edge_secl.store.manifest import FORMAT


def fail_at(monkeypatch, nth, error):
    """Make the nth flush or rename fail."""
    calls = count()

    def failing(real):
        def call(*args):
            if next(calls) == nth:
                raise error
            return real(*args)

        return call

    monkeypatch.setattr(os, "fsync", failing(os.fsync))
    monkeypatch.setattr(files, "publish", failing(files.publish))


def test_a_failure_at_every_write_loses_nothing(learned, tasks, learn, tmp_path, monkeypatch):
    source = shutil.copytree(learned, tmp_path / "source")
    learn(tasks["gears"], source)
    before, outcomes = snapshot(learned), []
    for nth in count():
        store = shutil.copytree(learned, tmp_path / str(nth))
        with monkeypatch.context() as patch:
            fail_at(patch, nth, OSError(errno.ENOSPC, "No space left on device"))
            try:
                edge_secl.merge(source, "gears", store)
                break
            except StoreError as error:
                message = str(error)
        onnxruntime.InferenceSession(store / "model.onnx")
        if "is full" in message:
            assert snapshot(store) == before
        else:
            assert "Version 3 is in" in message and not edge_secl.status(store)["damaged"]
            assert Predictor(store / "model.onnx").version == 3
        outcomes.append("is full" in message)
    assert len(outcomes) > 30 and set(outcomes) == {True, False}


def test_everything_is_flushed_before_the_commit(store, tasks, learn, monkeypatch):
    events, fsync, publish, before = [], os.fsync, files.publish, set(store.rglob("*"))
    monkeypatch.setattr(os, "fsync", lambda handle: (events.append(os.fstat(handle).st_ino), fsync(handle)))
    monkeypatch.setattr(files, "publish", lambda path: (events.append(path.name), publish(path)))
    learn(tasks["gears"], store, head="gaussian")
    new = {*(set(store.rglob("*.safetensors")) - before), store / "tensors", store / "store.json", store / "model.onnx"}
    commit = events.index("store.json")
    assert len(new) > 3 and {path.stat().st_ino for path in new} <= set(events[:commit])
    assert store.stat().st_ino in events[commit:]


def test_kills_at_random_moments_lose_nothing(tmp_path):
    command = [sys.executable, "-m", "tools.benchmarks.kills", "--kills", "10", "--out", tmp_path / "kills.json"]
    subprocess.run(command, cwd=ROOT, check=True, timeout=600)
    assert sum(json.loads((tmp_path / "kills.json").read_text())["outcomes"].values()) == 10


def test_a_disk_that_fills_while_caching_says_so(store, tasks, learn, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot(store)
    monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(StoreError, match="is full"):
        learn(tasks["gears"], store)
    assert snapshot(store) == before


def test_a_failure_outside_the_store_is_not_blamed_on_it(store, tasks, learn):
    def log_to_a_full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = snapshot(store)
    with pytest.raises(OSError, match="No space"):
        learn(tasks["gears"], store, progress=log_to_a_full_disk)
    assert snapshot(store) == before


def test_a_read_only_store_refuses_to_learn_and_still_predicts(store, tasks, learn, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    (store / "model.onnx").unlink()
    monkeypatch.setattr("filelock.FileLock.acquire", refuse)  # permissions do not hold root back
    with pytest.raises(StoreError, match="read-only"):
        learn(tasks["gears"], store)
    assert edge_secl.status(store)["views"][0]["onnx_bytes"] is None
    assert Predictor(store).predict(photos(tasks["lamps"])[0]).label == "amber"


def test_a_second_writer_is_turned_away_and_readers_are_not(store, tasks):
    with Store(store).writing():
        assert "Another edge-secl" in cli("rollback", "--store", store, code=1).stderr
        cli("predict", photos(tasks["lamps"])[0], "--store", store)


def test_a_writer_that_planned_on_an_old_version_is_turned_away(store):
    seen = Store(store).versions()
    edge_secl.rename("lamps", "lights", store)
    with pytest.raises(StoreError, match="Another edge-secl"), Store(store).writing(after=seen):
        pass


def test_ctrl_c_in_training_says_so_and_leaves_no_process(store, tasks):
    before = snapshot(store)
    command = [sys.executable, "-m", "edge_secl", "learn", "--task-dir", tasks["gears"], "--store", store]
    options = {"stderr": subprocess.PIPE, "text": True, "cwd": ROOT, "start_new_session": True}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen([*command, "--epochs", "1000"], **options) as process:
        assert any(line.startswith("Training") for line in process.stderr)
        (child,) = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == 130 and "nothing is lost" in said and "Traceback" not in said
    assert snapshot(store) == before
    assert not child.is_running()


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_bytes(b"old")])
def test_the_next_command_repairs_model_onnx(harm, store, tasks):
    path, photo = store / "model.onnx", photos(tasks["lamps"])[0]
    before = Predictor(path).predict(photo, "lamps").probabilities
    harm(path)
    cli("predict", photo, "--store", store)
    assert Predictor(path).predict(photo, "lamps").probabilities == before


def test_a_damaged_tensor_is_named_and_its_task_can_be_dropped(store, tasks):
    path = Store(store).load().task("lamps").parameters.heads[0].bias.path
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    assert path.name in cli("predict", photos(tasks["lamps"])[0], "--task", "lamps", "--store", store, code=1).stderr
    assert f"{path.name} (lamps)" in cli("status", "--store", store, code=1).stderr
    edge_secl.forget("lamps", store)
    assert not edge_secl.status(store)["damaged"]


def test_a_damaged_missing_or_newer_manifest_is_refused_and_nothing_is_swept(store, tasks, learn):
    manifest, tensors = store / "store.json", set((store / "tensors").iterdir())
    text = manifest.read_text()
    for content, message in (
        (text.replace("amber", "ember"), "store.json is damaged"),
        (text[:100], "store.json is damaged"),
        (json.dumps(json.loads(text) | {"format": FORMAT + 1}), "Upgrade edge-secl"),
        (None, "no store.json"),
    ):
        manifest.write_text(content) if content else manifest.unlink()
        with pytest.raises(StoreError, match=message):
            learn(tasks["gears"], store)
    assert set((store / "tensors").iterdir()) == tensors


def test_a_store_survives_a_zip(learned, tasks, tmp_path):
    with zipfile.ZipFile(shutil.make_archive(tmp_path / "store", "zip", learned)) as archive:
        archive.extractall(tmp_path / "elsewhere")
    assert answers(tmp_path / "elsewhere", tasks["lamps"], None) == answers(learned, tasks["lamps"], None)
    assert str(learned) not in (learned / "store.json").read_text()
