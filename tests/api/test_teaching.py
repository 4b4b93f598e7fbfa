"""`Teacher`, `teach`, `--extend` and `learn` from an iterable."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from support import ROOT, answers, cli, photos, snapshot
from typer.testing import CliRunner

import edge_secl
from edge_secl import BudgetError, ImageError, InputError, Predictor, Teacher, UnknownTaskError
from edge_secl.cli import app
from edge_secl.report import render
from edge_secl.store import Store
from edge_secl.store.retention import KEPT_VERSIONS


def shots(folder, label, split="test"):
    return sorted((folder / split / label).iterdir())


def entry(store, name):
    return next(task for task in edge_secl.status(store)["tasks"] if task["name"] == name)


def test_a_correction_holds_and_the_block_and_the_record_stay(store, tasks):
    predictor, before = Predictor(store), entry(store, "fasteners")
    photo = next(x for x in shots(tasks["gears"], "six-teeth") if predictor.predict(x, "fasteners").unknown)
    others = answers(store, tasks["lamps"], "lamps")
    least = min((p := predictor.predict(photo, "fasteners").probabilities), key=p.get)
    said = cli("teach", photo, "--task", "fasteners", "--label", least, "--store", store)
    assert f"now {least}" in said.stdout and "take it back with `edge-secl undo" in said.stderr

    after = entry(store, "fasteners")
    assert Predictor(store / "model.onnx").predict(photo, "fasteners").label == least
    assert (after["head"], after["validation"], after["taught"]) == ("block", before["validation"], 1)
    assert answers(store, tasks["lamps"], "lamps") == others
    edge_secl.rollback(store=store)
    assert entry(store, "fasteners") == before | {"bytes": before["bytes"] + 8}  # it notes the lesson as undone


def test_what_a_lesson_reports_is_what_predict_then_says(store, tasks):
    images = [*shots(tasks["lamps"], "red"), *shots(tasks["lamps"], "green")]
    result = Teacher(store).teach(images, "lamps", "green")
    predictor = Predictor(store)
    assert [image.answer for image in result.images] == [predictor.predict(path, "lamps").label for path in images]
    assert result.right == sum(image.right for image in result.images) >= 8


def test_a_lesson_that_was_known_hardly_moves_the_answers(store, tasks):
    before = answers(store, tasks["fasteners"], "fasteners")
    Teacher(store).teach(shots(tasks["fasteners"], "nut", "train")[0], "fasteners", "nut")
    for old, now in zip(before, answers(store, tasks["fasteners"], "fasteners"), strict=True):
        assert now == pytest.approx(old, abs=0.1)


def test_a_name_that_is_not_known_needs_new(store, tasks):
    photo, teacher, before = photos(tasks["lamps"])[0], Teacher(store), snapshot(store)
    with pytest.raises(InputError, match=r"no class 'Red'. The nearest are 'red'.*--new"):
        teacher.teach(photo, "lamps", "Red")
    with pytest.raises(UnknownTaskError, match=r"no task 'lamp'. The nearest are 'lamps'.*--new"):
        teacher.teach(photo, "lamp", "red")
    assert snapshot(store) == before
    result = teacher.teach(photo, "lamps", "Red", new=True)
    assert result.new_class and "beside 'red'" in result.warnings[0]
    assert not teacher.teach(photo, "lamps", "amber", new=True).new_class


def test_images_come_in_every_form_and_a_bad_one_is_skipped(store, tasks, tmp_path):
    first, second, third, *_ = shots(tasks["lamps"], "red")
    teacher, stacked = Teacher(store), np.stack([np.asarray(Image.open(first))] * 2)
    mixed = iter([first.read_bytes(), Image.open(second), np.asarray(Image.open(third)), first.parent, b"no image"])
    result = teacher.teach(mixed, "lamps", "red")
    assert (len(result.images), result.skipped) == (11, ["image 12"])
    assert teacher.teach(stacked, "lamps", "red").taught == 13
    before = snapshot(store)
    for nothing, fault in (
        (b"no image", ImageError),
        (tmp_path / "gone.jpg", ImageError),
        ([], InputError),
        (3, ImageError),
    ):
        with pytest.raises(fault):
            teacher.teach(nothing, "lamps", "red")
    with pytest.raises(BudgetError):
        Teacher(store, memory_budget="10MiB").teach(first, "lamps", "red")
    assert snapshot(store) == before


def test_an_empty_store_is_taught_one_image_at_a_time(pretrained, learn, tasks, tmp_path):
    store, lamps = tmp_path / "store", tasks["lamps"]
    teacher = Teacher(store, trunk=pretrained, size=48)
    with pytest.raises(UnknownTaskError):
        teacher.teach(photos(lamps)[0], "lamps", "amber")
    assert not store.exists()
    for i in range(3):
        for label in ("amber", "green", "red"):
            photo = shots(lamps, label, "train")[i]
            assert teacher.teach(photo, "lamps", label, new=True).right == 1
            answer = Predictor(store).predict(photo)
            assert (answer.label, answer.unknown) == (label, False)
    same = [(photo, label) for label in ("amber", "green", "red") for photo in shots(lamps, label, "train")[:3]]
    learn(same, tmp_path / "learned", name="lamps", trunk=pretrained)
    assert edge_secl.evaluate(lamps, store)["accuracy"] >= edge_secl.evaluate(lamps, tmp_path / "learned")["accuracy"]
    assert edge_secl.evaluate(tasks["plates"], store, route=True)["unknown_rate"] > 0.7
    assert entry(store, "lamps")["validation"]["accuracy"] is None and "no images" in render(edge_secl.status(store))
    assert "not measured" in CliRunner().invoke(app, ["status", "--store", str(store)]).stdout
    assert not Store(store).contents().task("lamps").parameters.rows.bases, "one would hold the first image's features"


def test_a_new_task_keeps_its_region(store, tasks):
    photo = photos(tasks["gears"])[0]
    Teacher(store).teach(photo, "gears", "any", new=True, region="8,4,40,30")
    assert tuple(Store(store).contents().task("gears").region.drawn) == (8, 4, 40, 30)
    assert not Predictor(store).predict(photo, "gears").unknown


def test_identical_pictures_are_not_unknown(learn, tasks, tmp_path):
    pictures = {label: shots(tasks["lamps"], label)[0].read_bytes() for label in ("red", "green")}
    learn([(picture, label) for label, picture in pictures.items()] * 8, tmp_path, name="same")
    for _ in range(2):
        predictor = Predictor(tmp_path)
        found = [predictor.predict(picture) for picture in pictures.values()]
        assert [(answer.label, answer.unknown) for answer in found] == [("red", False), ("green", False)]
        assert predictor.predict(photos(tasks["plates"])[0]).unknown
        Teacher(tmp_path).teach([pictures["red"]] * 30, "same", "red")


def test_strays_do_not_switch_unknown_off(pretrained, learn, tasks, tmp_path):
    strangers, store = photos(tasks["plates"]), tmp_path / "store"
    learn(tasks["lamps"], store, trunk=pretrained, head="gaussian")
    Teacher(store).teach([*shots(tasks["lamps"], "red"), *photos(tasks["gears"])[:2]], "lamps", "red")
    predictor = Predictor(store)
    assert np.mean([predictor.predict(path, "lamps").unknown for path in strangers]) > 0.9


def test_lessons_from_threads_all_count_and_the_same_ones_again_add_nothing(store, tasks):
    teacher, images, stored = Teacher(store), shots(tasks["lamps"], "red", "train")[: KEPT_VERSIONS + 1], []
    for _ in range(2):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda photo: teacher.teach(photo, "lamps", "red"), images))
        stored.append(snapshot(store))
    assert entry(store, "lamps")["taught"] == len(images) and stored[0] == stored[1]


def test_a_store_of_format_1_keeps_its_block(tmp_path):
    store = shutil.copytree(ROOT / "tests/fixtures/store-1", tmp_path / "store")
    released = json.loads((ROOT / "tests/fixtures/store-1-answers/answers.json").read_text())
    lamps = {
        ROOT / "tests/fixtures/store-1-answers" / k: v["label"] for k, v in released.items() if v["task"] == "lamps"
    }
    for photo, label in lamps.items():
        assert Teacher(store).teach(photo, "lamps", label).right == 1
    model = Store(store).load()
    assert set(model.task("lamps").sources) & {layer.name for layer in model.layers_of(model.task("lamps").block)}
    assert [Predictor(store).predict(photo, "lamps").label for photo in lamps] == list(lamps.values())


def test_extend_takes_one_image_and_warns_of_a_near_name(store, tasks, tmp_path):
    (tmp_path / "more" / "Red").mkdir(parents=True)
    shutil.copy(shots(tasks["lamps"], "red")[0], tmp_path / "more" / "Red")
    before = entry(store, "lamps")
    words = ["learn", "--task-dir", str(tmp_path / "more"), "--name", "lamps", "--extend", "--store", str(store)]
    said = CliRunner().invoke(app, words).output
    assert "beside 'red'" in said and "with 1 picture." in said and "1 of those 1" in said
    after = entry(store, "lamps")
    assert after["classes"] == [*before["classes"], "Red"] and after["taught"] == 1
    assert all(after[key] == before[key] for key in ("head", "kept", "seconds", "gaussian_accuracy"))
    assert after["validation"]["confusion"] == before["validation"]["confusion"]


def test_learn_from_arrays_gives_the_task_that_their_folder_gives(learn, tasks, tmp_path):
    files = sorted((tasks["lamps"] / "train").rglob("*.jpg"))
    learn(
        ((np.asarray(Image.open(path)), path.parent.name) for path in files), tmp_path, name="arrays", head="gaussian"
    )
    learn(tasks["lamps"], tmp_path, name="folder", head="gaussian")
    for first, second in zip(*(answers(tmp_path, tasks["lamps"], name) for name in ("arrays", "folder")), strict=True):
        assert first == pytest.approx(second, abs=0.02)


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        ([(b"", "a")], {}, "name="),
        ([], {"name": "x"}, "no images"),
        (np.zeros((4, 8, 8, 3), np.uint8), {"name": "x"}, "not a pair"),
        ([(np.zeros((8, 8, 3)), "a")], {"name": "x"}, "Image 0: An array must be uint8"),
        ([(b"", 0.5)], {"name": "x"}, "is a float"),
    ],
)
def test_pairs_that_cannot_be_learned_are_refused(pairs, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        edge_secl.learn(pairs, tmp_path / "store", **options)
