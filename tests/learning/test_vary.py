"""`--vary`: the copies, and what a task makes of them."""

import shutil
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageFilter
from support import photos

import edge_secl
from edge_secl import Predictor, Teacher
from edge_secl.core.variation import Variation
from edge_secl.errors import InputError
from edge_secl.features.copies import Copies, _turned
from edge_secl.store import Store, migrations
from edge_secl.store.records import built


class OneImage:
    def __init__(self, image):
        self.image = np.asarray(image)

    def read(self, rows):
        return {"image": np.stack([self.image] * len(rows))}


def changed(photo):
    picture = Image.open(photo).convert("RGB")
    picture = picture.rotate(40).filter(ImageFilter.GaussianBlur(0.008 * picture.width))
    return (np.asarray(picture) * (1.0, 0.9, 0.75)).astype(np.uint8)


@pytest.mark.parametrize(("usual", "own"), [((2, 2, 2), None), ((0.5, 1, 2), np.array([2.0]))])
def test_a_picture_is_turned_as_it_was_before_it_was_squeezed(usual, own):
    down, across = np.mgrid[-47.5:48, -95.5:96]
    disc, bar = np.hypot(down, across) < 40, (abs(down) < 4) & (abs(across) < 36)
    picture = Image.fromarray((255 * np.dstack([disc, bar, bar])).astype(np.uint8)).resize((64, 64))
    copies = Copies(OneImage(picture), 1, 6, variation=Variation(("rotate",), usual), seamless=True, proportions=own)
    original, *turned = copies.read(np.arange(6))["image"].astype(float)
    assert all(np.abs(copy - original)[..., 0].mean() < 2 for copy in turned)
    assert sum(np.abs(copy - original)[..., 1].mean() > 3 for copy in turned) >= 3


@pytest.mark.parametrize("whole", [True, False])
def test_a_narrow_picture_keeps_its_ends_unless_its_task_was_learned_otherwise(whole):
    picture = np.zeros((64, 64, 3), np.uint8)
    picture[:, :4, 0] = picture[:, -4:, 1] = 255
    copies = Copies(OneImage(picture), 1, 6, variation=Variation(("rotate",), (4, 4, 4), whole))
    ends = copies.read(np.arange(1, 6))["image"][..., :2].max((1, 2)).min(1) > 100
    assert ends.all() == whole


def test_a_picture_is_turned_whole_as_a_paint_program_would():
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (3, 9, 3), np.uint8)).resize((288, 96))
    expected = picture.rotate(50, Image.Resampling.BICUBIC, expand=True).resize((64, 64), Image.Resampling.BILINEAR)
    found = _turned(np.asarray(picture.resize((64, 64))), np.radians(50), 3, (0, 0, 0), True)
    assert np.abs(found - np.asarray(expected, float)).mean() < 5


def test_a_task_of_an_earlier_release_keeps_its_way_of_turning():
    old = {"kind": "classes", "heads": [], "gaussian": None, "record": {}}
    stored = migrations._task(old | {"variation": {"ways": ["rotate"], "proportions": [1, 1, 1]}})
    assert built(Variation, stored["variation"]) == Variation(("rotate",), whole=False)


def test_pictures_of_several_shapes_are_each_turned_in_their_own(tasks, learn, tmp_path, monkeypatch):
    folder, turned = shutil.copytree(tasks["lamps"], tmp_path / "lamps"), set()
    for photo in sorted(folder.rglob("*.jpg"))[::2]:
        Image.open(photo).resize((90, 30)).save(photo)
    monkeypatch.setattr("edge_secl.features.copies._turned", lambda image, _, own, *__: turned.add(own) or image)
    learn(folder, tmp_path / "store", vary="rotate", head="gaussian")
    width, height = Image.open(photos(tasks["lamps"])[0]).size
    assert turned == {3, width / height} and width != 3 * height


def test_the_task_its_confidence_and_its_threshold_allow_for_the_variation(tasks, learn, pretrained, tmp_path):
    learn = partial(learn, trunk=pretrained, size=96, head="gaussian")
    store, folder = tmp_path / "store", tasks["fasteners"]
    plain = learn(folder, store, name="plain")
    varied = learn(folder, store, name="varied", vary="Blur, rotate,light")
    assert varied.view["vary"] == ["rotate", "light", "blur"] and varied.images == plain.images
    assert [task["vary"] for task in edge_secl.status(store)["tasks"]] == [[], varied.view["vary"]]

    predictor, loss, unknown = Predictor(store), {}, {}
    for task in ("plain", "varied"):
        answers = {photo: predictor.predict(changed(photo), task) for photo in photos(folder)}
        loss[task] = -np.log([answer.probabilities[photo.parent.name] for photo, answer in answers.items()]).mean()
        unknown[task] = np.mean([answer.unknown for answer in answers.values()])
    assert unknown["varied"] <= 0.25 and unknown["plain"] >= 0.75
    assert loss["varied"] < min(loss["plain"], np.log(3))


@pytest.mark.parametrize("route", ["teach", "extend"])
def test_later_lessons_keep_to_it(route, tasks, learn, tmp_path):
    store = tmp_path / "store"
    learn(tasks["lamps"], store, vary=["rotate", "light", "blur"], head="gaussian")
    if route == "extend":
        learn(tasks["plates"], store, name="lamps", extend=True)
    else:
        teacher = Teacher(store)
        for folder in sorted((tasks["plates"] / "train").iterdir()):
            teacher.teach(folder, "lamps", folder.name, new=True)
    task, predictor = Store(store).contents().task("lamps"), Predictor(store)
    assert np.asarray(task.gaussian.counts) == pytest.approx(24) and task.gaussian.metric.shrinkage < 0.5
    assert np.mean([predictor.predict(changed(photo)).unknown for photo in photos(tasks["plates"])]) <= 0.25


def test_a_whole_network_and_a_defect_task_take_it_too(tasks, learn, tmp_path):
    options = {"trunk": "cnn-small", "size": 16, "epochs": 1, "method": "sparsegrow"}
    heads = []
    for vary in (None, "light"):
        learn(tasks["lamps"], tmp_path / str(vary), vary=vary, **options)
        heads.append(np.asarray(Store(tmp_path / str(vary)).load().tasks[0].parameters.heads[0].bias))
    assert not np.array_equal(*heads)

    scores = []
    for vary in (None, "light"):
        learn(tasks["fasteners"] / "train" / "nut", tmp_path / "store", name=str(vary), kind="defect", vary=vary)
        nuts = (np.asarray(Image.open(photo)) for photo in (tasks["fasteners"] / "test" / "nut").iterdir())
        predictor, tinted = Predictor(tmp_path / "store"), [(x * (1, 0.85, 0.7)).astype(np.uint8) for x in nuts]
        scores.append(np.mean([predictor.predict(image, str(vary)).score for image in tinted]))
    assert scores[1] < scores[0]


def test_what_cannot_be_done_is_refused_and_what_is_dropped_is_said(tasks, learn, tmp_path):
    store = tmp_path / "store"
    with pytest.raises(InputError, match="one or more of rotate,light,blur"):
        learn(tasks["lamps"], store, vary="rotate,zoom")
    learn(tasks["lamps"], store, vary="blur", head="gaussian")
    with pytest.raises(InputError, match="was learned with --vary blur"):
        learn(tasks["lamps"], store, vary="light", extend=True)
    assert any("give --vary blur" in x for x in learn(tasks["lamps"], store, replace=True, dry_run=True).warnings)
