"""`--precision`: which arithmetic a task gets, and that it keeps it."""

import json
import shutil

import pytest
from support import answers, cli, photos

import edge_secl
from edge_secl.device import builds
from edge_secl.errors import InputError


def precisions(store):
    return {task: view["precision"] for view in edge_secl.status(store)["views"] for task in view["tasks"]}


@pytest.fixture(scope="module")
def whole(tmp_path_factory, tasks, learn):
    """A store with `lamps` in int8. Read only."""
    path = tmp_path_factory.mktemp("whole") / "store"
    learn(tasks["lamps"], path, precision="int8", head="gaussian")
    return path


@pytest.mark.parametrize("cuda, expected", [(False, "int8"), (True, "fp32")])
def test_the_default_is_int8_only_without_cuda(pretrained, tasks, tmp_path, monkeypatch, cuda, expected):
    monkeypatch.setattr(builds, "onnxruntime_has_gpu", lambda: cuda)
    monkeypatch.setattr(builds, "gpu_device", lambda: None)
    assert edge_secl.learn(tasks["lamps"], tmp_path / "store", dry_run=True).view["precision"] == expected


def test_weights_on_which_int8_was_never_measured_stay_in_fp32(learned):
    assert set(precisions(learned).values()) == {"fp32"}


def test_flaws_are_looked_for_in_fp32_on_a_trunk_that_is_not_their_own(pretrained, tasks, learn, tmp_path):
    planned = learn(tasks["plates"], tmp_path / "store", trunk=pretrained, good="good", dry_run=True)
    assert planned.view["precision"] == "fp32"


def test_a_new_task_shares_the_pass_of_an_fp32_store(pretrained, tasks, learn, tmp_path):
    learn(tasks["lamps"], tmp_path, trunk=pretrained, head="gaussian", precision="fp32")
    learn(tasks["gears"], tmp_path, trunk=pretrained, head="gaussian")
    assert precisions(tmp_path) == {"lamps": "fp32", "gears": "fp32"} and len(list(tmp_path.glob("*.onnx"))) == 1


def test_a_store_takes_both_and_old_answers_stay(store, tasks, learn):
    before = answers(store, tasks["lamps"], "lamps")
    learn(tasks["gears"], store, precision="int8", head="gaussian")
    assert precisions(store) == {"lamps": "fp32", "fasteners": "fp32", "gears": "int8"}
    assert answers(store, tasks["lamps"], "lamps") == before


def test_a_task_keeps_its_arithmetic_until_it_is_replaced(whole, tasks, learn, tmp_path):
    store = shutil.copytree(whole, tmp_path / "store")
    edge_secl.Teacher(store, precision="fp32").teach(photos(tasks["lamps"])[0], "lamps", "amber")
    with pytest.raises(InputError, match=r"keeps the network and size.*int8.*--precision"):
        learn(tasks["gears"], store, name="lamps", extend=True, precision="fp32")
    learn(tasks["gears"], store, name="lamps", extend=True)
    assert precisions(store) == {"lamps": "int8"}
    edge_secl.learn(tasks["lamps"], store, replace=True, precision="fp32", head="gaussian")
    assert precisions(store) == {"lamps": "fp32"}


def test_stores_that_began_with_different_tasks_share_one_view(whole, tasks, learn, tmp_path):
    learn(tasks["gears"], tmp_path, precision="int8", head="gaussian")
    edge_secl.merge(whole, "lamps", tmp_path)
    assert len(list(tmp_path.glob("*.onnx"))) == 1
    assert answers(tmp_path, tasks["lamps"], "lamps") == answers(whole, tasks["lamps"], "lamps")


def test_an_export_answers_as_the_store_does(whole, tasks, tmp_path):
    cli("export", "--store", whole, "-o", tmp_path / "lamps.onnx")
    assert answers(tmp_path / "lamps.onnx", tasks["lamps"], "lamps") == answers(whole, tasks["lamps"], "lamps")


def test_teach_starts_a_task_in_the_arithmetic_that_is_asked_for(trunk, tasks, tmp_path):
    words = "--task", "t", "--label", "a", "--new", "--trunk", trunk, "--size=48", "--precision=int8"
    cli("teach", photos(tasks["lamps"])[0], *words, "--store", tmp_path)
    assert json.loads(cli("status", "--store", tmp_path, "--json").stdout)["views"][0]["precision"] == "int8"


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"precision": "int4"}, "Choose from auto, int8, fp32"),
        ({"precision": "int8", "trunk": "cnn-small"}, "pretrained ResNet or DINOv2"),
        ({"precision": "int8", "method": "sparsegrow"}, "under --method secl"),
    ],
)
def test_an_arithmetic_that_cannot_be_had_is_refused(options, cause, tasks, learn, tmp_path):
    with pytest.raises(InputError, match=cause):
        learn(tasks["lamps"], tmp_path / "store", **options)
