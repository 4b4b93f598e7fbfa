"""`other_task`: a named task says when a picture is another's."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from served import served
from support import ROOT, photos, predict_all

import edge_secl
from edge_secl import Predictor
from edge_secl.errors import BudgetError
from edge_secl.kinds.router import mean_readers
from edge_secl.model.graph import Graph
from edge_secl.store import Store


@pytest.fixture(scope="module")
def rivals(tmp_path_factory, tasks, learn, pretrained):
    """`lamps` knows every picture. `lit` and `ambers` share its pictures. Read only."""
    root = tmp_path_factory.mktemp("rivals")
    for number, path in enumerate(sorted((tasks["lamps"] / "train").glob("*/*"))):
        folders = [root / "lit" / ("odd", "even")[number % 2]]
        folders += [root / "ambers" / ("odd", "even")[number % 2]] * (path.parent.name == "amber")
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / f"{number}.jpg")
    for folder in (tasks["lamps"], tasks["fasteners"], root / "lit", root / "ambers"):
        learn(folder, root / "store", trunk=pretrained, head="gaussian")
    edge_secl.set_threshold("lamps", 1e6, root / "store")
    return root / "store"


def test_another_tasks_picture_is_named_and_nothing_else_moves(rivals, tasks, tmp_path):
    pictures = photos(tasks["fasteners"])
    answers = predict_all(Predictor(rivals), pictures, "lamps")
    theirs = predict_all(Predictor(rivals), pictures, "fasteners")
    assert not any(answer.unknown for answer in answers) and sum(x.unknown for x in theirs) < len(theirs) / 2
    assert [answer.other_task for answer in answers] == [None if x.unknown else "fasteners" for x in theirs]
    in_file = predict_all(Predictor(rivals / "model.onnx"), pictures, "lamps")
    assert [answer.other_task for answer in in_file] == [answer.other_task for answer in answers]

    edge_secl.merge(rivals, "lamps", tmp_path / "alone")
    alone = predict_all(Predictor(tmp_path / "alone"), pictures, "lamps")
    assert [replace(answer, other_task=None, version=alone[0].version) for answer in answers] == alone

    picture, answer = next(pair for pair in zip(pictures, answers, strict=True) if pair[1].other_task)
    assert answer.headline() == f"looks like the task fasteners; nearest is {answer.label}"
    assert Predictor(rivals).predict(picture).other_task is None
    with served(rivals) as (client, _):
        assert client.post("/predict?task=lamps", content=picture.read_bytes()).json()["other_task"] == "fasteners"
    counted = edge_secl.evaluate(tasks["fasteners"], rivals, name="lamps")["other_tasks"]
    assert counted == {"fasteners": sum(not x.unknown for x in theirs)}


def test_it_is_still_named_by_sessions_that_were_built_before_a_task_left(rivals, tasks, tmp_path):
    store, pictures = shutil.copytree(rivals, tmp_path / "store"), photos(tasks["fasteners"])
    earlier = Predictor(store).warm(None)
    edge_secl.forget("ambers", store)
    named = [answer.other_task for answer in predict_all(Predictor(store).warm(earlier), pictures, "lamps")]
    assert "fasteners" in named
    assert named == [answer.other_task for answer in predict_all(Predictor(store), pictures, "lamps")]


@pytest.mark.parametrize("task", ["lamps", "lit", "ambers"])
def test_tasks_that_share_their_pictures_never_name_each_other_nor_load_each_other(task, rivals, tasks):
    predictor = Predictor(rivals)
    assert not any(answer.other_task for answer in predict_all(predictor, photos(tasks["lamps"]), task))
    assert len(predictor.first.sessions._slots) == 2  # the trunk's and its own


def test_a_named_task_answers_though_its_rival_does_not_fit_in_memory(rivals, tasks, monkeypatch):
    predictor = Predictor(rivals)
    predictor.predict(photos(tasks["lamps"])[0], "lamps")

    def refuse(outputs):
        raise BudgetError("no room")

    monkeypatch.setattr(predictor.first.sessions, "_build", refuse)
    assert all(x.label and not x.other_task for x in predict_all(predictor, photos(tasks["fasteners"]), "lamps"))


@pytest.mark.parametrize("name", ["store-1", "store-2"])
def test_a_released_file_gives_the_class_means_of_its_store(name, tmp_path):
    store = shutil.copytree(ROOT / "tests" / "fixtures" / name, tmp_path / name)
    for model in Store(store).contents().models:
        for task, read in zip(model.tasks, mean_readers(Graph.read(store / model.file)), strict=True):
            means = np.asarray(task.gaussian.means)
            assert np.abs(read() - means).max() < 1e-2 * np.abs(means).max()
