"""A store whose tasks see in different ways."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from served import served
from support import answers, cli, photos, seen_by, snapshot

import edge_secl
from edge_secl import InputError, Predictor
from edge_secl.inference.reloader import Reloader
from edge_secl.report import render

FILES = {
    "lamps": "model.onnx",
    "fasteners": "model.onnx",
    "gears": "model-resnet18-80x48.onnx",
    "plates": "model-cnn-small-32x24.onnx",
}


@pytest.fixture(scope="module")
def three_views(learned, tasks, tmp_path_factory):
    """Read only. No earlier answer moves as it is made, and no earlier view's file is written again."""
    store = shutil.copytree(learned, tmp_path_factory.mktemp("views") / "store")
    common = {"device": "cpu", "batch": 8, "flip": True}
    for name, options in (("gears", {"size": "80x48"}), ("plates", {"trunk": "cnn-small", "size": (32, 24)})):
        before = {old: answers(store, tasks[old], old) for old in Predictor(store).tasks}
        files = {path: path.read_bytes() for path in store.glob("*.onnx")}
        assert edge_secl.learn(tasks[name], store, epochs=3, **common, **options).file == FILES[name]
        assert {old: answers(store, tasks[old], old) for old in before} == before
        assert {path: path.read_bytes() for path in files} == files
    return store


@pytest.fixture
def views(three_views, tmp_path):
    return shutil.copytree(three_views, tmp_path / "views")


def test_each_file_answers_alone_in_bare_onnxruntime(three_views, tasks):
    predictor = Predictor(three_views)
    for task in edge_secl.status(three_views)["tasks"]:
        session = onnxruntime.InferenceSession(three_views / task["file"])
        about = json.loads(session.get_modelmeta().custom_metadata_map["edge_secl"])
        assert task["file"] == FILES[task["name"]]
        for path in photos(tasks[task["name"]])[::4]:
            image = np.asarray(Image.open(path).resize((about["width"], about["height"]), Image.BILINEAR))
            (logits,) = session.run([task["output"]], {"image": image[None]})
            assert logits.argmax() == predictor.predict(path, task["name"]).class_id


def test_with_no_task_the_least_novel_of_each_views_best_answers(three_views, tasks):
    predictor, alone = Predictor(three_views), [Predictor(three_views / file) for file in set(FILES.values())]
    for path in (path for folder in tasks.values() for path in photos(folder)[::5]):
        best = min((view.predict(path) for view in alone), key=lambda answer: answer.novelty)
        assert (predictor.predict(path).task, predictor.predict(path).probabilities) == (best.task, best.probabilities)


def test_a_view_that_nobody_asks_for_is_never_loaded(views, tasks):
    photo = photos(tasks["gears"])[0]
    reloader = Reloader(views, threads=1)
    reloader.current.predict(photo, "gears")
    trunk = reloader.current.views[1].trunk
    edge_secl.rename("gears", "cogs", views)
    reloader._reload()
    assert [view.loaded for view in reloader.current.views] == [False, True, False]
    assert reloader.current.views[1].trunk is trunk and reloader.current.predict(photo, "cogs").version == 5


def test_options_that_are_left_out_are_the_first_tasks(views, tasks):
    def view(**options):
        found = edge_secl.learn(tasks["lamps"], views, dry_run=True, **{"name": "more"} | options).view
        return found["trunk"], found["width"], found["height"], found["pixel_max"]

    assert view() == view(trunk="resnet18") == ("resnet18", 48, 48, 65535)
    assert view(pixel_max=4095) == ("resnet18", 48, 48, 4095)
    assert view(trunk="cnn") == ("cnn", 32, 32, 65535)
    assert view(name="gears", extend=True) == ("resnet18", 80, 48, 65535)


def test_views_of_one_trunk_share_its_weights(store, tasks):
    before = edge_secl.status(store)
    edge_secl.learn(tasks["gears"], store, size=64, head="gaussian")
    after = edge_secl.status(store)
    assert after["parameters"] == before["parameters"]
    assert after["store_bytes"] - before["store_bytes"] < after["tasks"][-1]["bytes"] + 20_000


def test_a_views_file_goes_with_its_last_task_and_comes_back_with_a_rollback(views, tasks):
    before = answers(views, tasks["gears"], "gears")
    result = edge_secl.learn(tasks["gears"], views, replace=True, head="gaussian")
    assert any("moves from resnet18 at 80x48 px" in warning for warning in result.warnings)
    assert not (views / FILES["gears"]).exists() and list(Predictor(views).tasks) == list(FILES)
    edge_secl.rollback(store=views)
    assert answers(views / FILES["gears"], tasks["gears"], "gears") == before
    edge_secl.forget("plates", views)
    assert not (views / FILES["plates"]).exists() and b"cracked" not in b"".join(snapshot(views).values())


def test_the_others_answer_when_the_first_view_is_emptied(views, tasks):
    for name in ("lamps", "fasteners"):
        edge_secl.forget(name, views)
    assert Predictor(views).warm().predict(photos(tasks["gears"])[0]).task == "gears"
    assert edge_secl.learn(tasks["lamps"], views, head="gaussian").file == FILES["gears"]


def test_a_lost_file_is_written_again_and_a_users_file_is_left_alone(views, tasks):
    before = snapshot(views)
    (views / FILES["gears"]).unlink()
    assert "resnet18 at 80x48 px" in cli("status", "--verbose", "--store", views).stdout and snapshot(views) == before
    (views / "model-resnet18-64.onnx").write_text("mine")
    assert edge_secl.learn(tasks["gears"], views, name="x", size=64, head="gaussian").file == "model-resnet18-64-2.onnx"
    assert (views / "model-resnet18-64.onnx").read_text() == "mine"


def test_export_and_the_report_cover_every_view(three_views, tasks, tmp_path):
    cli("export", "--task", "gears", "-o", tmp_path / "gears.onnx", "--store", three_views)
    assert answers(tmp_path / "gears.onnx", tasks["gears"], None) == answers(three_views, tasks["gears"], "gears")
    cli("export", "--triton", "-o", tmp_path / "repository", "--store", three_views)
    assert "dims: [48, 80, 3]" in (tmp_path / "repository/edge_secl-resnet18-80x48/config.pbtxt").read_text()
    cli("export", "--task", "gears", "-o", three_views / FILES["plates"], "--store", three_views, code=2)
    assert render(edge_secl.status(three_views)).count("cnn-small at 32x24 px") == 2


def test_the_service_answers_in_every_view(three_views, tasks):
    photo, predictor = photos(tasks["gears"])[0], Predictor(three_views, threads=1)
    with served(three_views) as (client, _):
        for task in (None, *FILES):
            found = client.post("/predict", params={"task": task or ""}, content=photo.read_bytes()).json()
            assert found["probabilities"] == predictor.predict(photo, task).probabilities
        model = client.get("/tasks").json()["views"][1]["model"]
        pixels = seen_by(predictor, photo, "gears")
        image = {"name": "image", "datatype": "UINT8", "shape": [1, 48, 80, 3], "data": pixels.ravel().tolist()}
        (logits, *_) = client.post(f"/v2/models/{model}/infer", json={"inputs": [image]}).json()["outputs"]
        assert np.argmax(logits["data"]) == predictor.predict(photo, "gears").class_id


def test_a_method_that_moves_the_trunk_keeps_one_view(tasks, learn, tmp_path):
    options = {"trunk": "cnn-small", "method": "sparsegrow", "size": "24x16", "epochs": 1}
    learn(tasks["lamps"], tmp_path, **options)
    with pytest.raises(InputError, match="sparsegrow store keeps one network and size, cnn-small at 24x16 px"):
        learn(tasks["gears"], tmp_path, **options | {"size": 32})
