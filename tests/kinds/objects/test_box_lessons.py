"""Lessons for a task of objects: new classes, corrections, and their undoing and merging."""

import json
import random
import shutil
from pathlib import Path

import pytest
from served import served
from support import cli, snapshot

import edge_secl
from edge_secl import InputError, Predictor, Teacher
from edge_secl.data.images.trays import render_tray, write_trays
from edge_secl.device import builds
from edge_secl.errors import HarmError
from edge_secl.kinds.objects import corrections


@pytest.fixture
def store(finding, tmp_path):
    return shutil.copytree(finding, tmp_path / "store")


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    """Other trays, with chips among the screws and nuts."""
    return write_trays(tmp_path_factory.mktemp("chips") / "chips", 3, seed=1, labels=("chip", "screw", "nut"))


@pytest.fixture(scope="module")
def extended(finding, chips, tmp_path_factory):
    store = shutil.copytree(finding, tmp_path_factory.mktemp("extended") / "store")
    edge_secl.learn(chips, store, name="trays", extend=True, epochs=6, device="cpu")
    return store


def tray(seed, labels=("screw", "screw", "nut", "nut", "nut")):
    return render_tray(labels, random.Random(seed))


def objects(store, seeds=range(4), labels=("screw", "nut", "nut", "chip")):
    predictor = Predictor(store)
    return [predictor.predict(tray(seed, labels)[0]).objects for seed in seeds]


def counts(store, image):
    return Predictor(store).predict(image).counts


def test_a_new_class_leaves_the_old_scores_bit_for_bit_and_can_be_undone(finding, extended, tmp_path):
    before, after = objects(finding), objects(extended)
    assert [[x for x in found if x["label"] != "chip"] for found in after] == before
    assert all([x["class_id"] for x in found if x["label"] == "chip"] == [2] for found in after)

    store = shutil.copytree(extended, tmp_path / "store")
    (lesson,) = edge_secl.lessons(store)
    assert lesson["images"] == 3 and "chip" in lesson["label"] and "screw" not in lesson["label"]
    assert edge_secl.undo([lesson["id"]], store)["classes_gone"] == {"trays": ["chip"]}
    assert objects(store) == before


def test_extending_with_no_new_class_is_refused(extended, chips):
    before = snapshot(extended)
    with pytest.raises(InputError, match="teach --box"):
        edge_secl.learn(chips, extended, name="trays", extend=True)
    assert snapshot(extended) == before


def test_a_miss_a_false_find_and_a_wrong_class_are_corrected_without_torch(store, monkeypatch):
    monkeypatch.setattr(builds, "torch_build", lambda: None)
    (image, boxes), others = tray(7), objects(store)
    assert counts(store, image) == {"screw": 2, "nut": 3}
    free = next(x for x in range(0, 256, 64) if all(not (box.y < 64 and x <= box.x < x + 64) for _, box in boxes))
    given = [("nut", boxes[0][1]), *boxes[1:4], ("screw", (free + 12, 14, 36, 30))]
    result = Teacher(store).teach(image, "trays", boxes=given)
    assert (result.right, result.label, result.new_class) == (1, "3 nut, 2 screw", False)
    found = {(x["label"], x["x"], x["y"], x["width"], x["height"]) for x in Predictor(store).predict(image).objects}
    assert len(found) == 5 and {("screw", free + 12, 14, 36, 30), ("nut", *boxes[0][1])} <= found

    assert edge_secl.lessons(store)[0]["was"] == ["2 screw, 3 nut"]
    edge_secl.undo([result.id], store)
    assert objects(store) == others and counts(store, image) == {"screw": 2, "nut": 3}


def test_teaching_a_picture_again_replaces_its_lesson(store):
    (image, boxes), teacher = tray(7), Teacher(store)
    slip = teacher.teach(image, "trays", boxes=boxes[:4])
    assert counts(store, image)["nut"] == 2
    assert teacher.teach(image, "trays", boxes=boxes).replaced == [slip.id]
    assert counts(store, image)["nut"] == 3


def test_a_lesson_with_only_the_missed_box_is_refused(store):
    (image, boxes), before = tray(7), snapshot(store)
    with pytest.raises(HarmError, match="all the objects in its picture"):
        Teacher(store).teach(image, "trays", boxes=boxes[:1])
    assert snapshot(store) == before
    Teacher(store).teach(image, "trays", boxes=[], force=True)
    assert counts(store, image) == {"screw": 0, "nut": 0}


@pytest.mark.parametrize(
    ("lesson", "said"),
    [
        ({"boxes": ["screw=1,2,3"]}, "LABEL=X,Y,WIDTH,HEIGHT"),
        ({"boxes": ["screw=0.1,0.2,0.3,0.3"]}, "in pixels"),
        ({"boxes": ["screw=1,2,nan,9"]}, "A box cannot be"),
        ({"boxes": ["screw=200,100,240,140"]}, "not two corners"),
        ({"boxes": ["skrew=1,2,30,30"]}, "The nearest are 'screw'"),
        ({"label": "screw"}, "a --box for each object"),
        ({}, "either --label or"),
    ],
)
def test_a_bad_lesson_is_refused(finding, lesson, said):
    with pytest.raises(InputError, match=said):
        Teacher(finding).teach(tray(7)[0], "trays", **lesson)


@pytest.mark.parametrize("folded", [False, True])
def test_a_merge_brings_the_other_copys_class_and_corrections(store, extended, tmp_path, folded):
    other, (here, ours), (there, theirs) = shutil.copytree(extended, tmp_path / "other"), tray(7), tray(8)
    Teacher(store).teach(here, "trays", boxes=ours[:4])
    Teacher(other).teach(there, "trays", boxes=theirs[1:])
    if folded:
        edge_secl.approve("shift", other)
    assert edge_secl.merge(other, "trays", store)["lessons"] == 2
    assert counts(store, here)["nut"] == 2 and counts(store, there)["screw"] == 1
    assert counts(store, tray(9, ["chip"])[0])["chip"] == 1
    edge_secl.merge(store, "trays", other)
    assert objects(store) == objects(other)
    assert not edge_secl.merge(other, "trays", store)["changed"]


def test_the_oldest_corrections_lapse_with_a_warning(store, monkeypatch):
    (first, boxes), teacher = tray(7), Teacher(store)
    teacher.teach(first, "trays", boxes=[("nut", boxes[0][1]), *boxes[1:]])
    monkeypatch.setattr(corrections, "MOST_KEYS", 1)
    second, boxes = tray(8)
    assert counts(store, first)["screw"] == 1
    result = teacher.teach(second, "trays", boxes=[*boxes[:4], ("screw", boxes[4][1])])
    assert "lapsed" in result.warnings[0] and counts(store, first)["screw"] >= 2


def test_the_command_and_the_service_take_boxes(store, tmp_path):
    (image, boxes), path = tray(7), tmp_path / "tray.png"
    image.save(path)
    words = [f"{label}={box}" for label, box in boxes]
    options = [word for box in words[1:] for word in ("--box", box)]
    taught = json.loads(cli("teach", path, "--task", "trays", "--store", store, "--json", *options).stdout)
    assert taught["images"][0]["answer"] == "1 screw, 3 nut"
    with served(store, teach={}) as (client, _):
        content = Path(path).read_bytes()
        assert client.post("/teach", params={"task": "trays", "empty": True}, content=content).status_code == 409
        reply = client.post("/teach", params={"task": "trays", "box": words}, content=content)
        assert reply.json()["replaced"] == [taught["id"]]
        assert client.post("/predict", content=content).json()["counts"] == {"screw": 2, "nut": 3}


def test_a_lesson_that_does_worse_on_the_check_folder_is_refused(store, trays):
    picture = min((trays / "test" / "images").iterdir())
    boxes = [(x["label"], (x["x"], x["y"], x["width"], x["height"])) for x in Predictor(store).predict(picture).objects]
    with pytest.raises(HarmError, match="would fall"):
        Teacher(store).teach(picture, "trays", boxes=boxes[2:], check=trays)
    assert Teacher(store).teach(picture, "trays", boxes=boxes, check=trays).right == 1


def called(found, names):
    return [[x | {"label": names.get(x["label"], x["label"]), "class_id": 0} for x in each] for each in found]


def test_a_class_is_renamed_and_forgotten_and_both_outlast_an_undo(store):
    before, (image, boxes) = objects(store), tray(7)
    edge_secl.tune(store=store, expect="nut=2")
    lesson = Teacher(store).teach(image, "trays", boxes=boxes[1:])
    edge_secl.rename("nut", "ring", store)
    (task,) = edge_secl.status(store)["tasks"]
    assert task["expected"] == {"ring": [2, 2]} and "ring" in task["validation"]["per_class"]
    with pytest.raises(InputError, match="expects a count of 'ring'"):
        edge_secl.forget("trays", store, label="ring")
    assert task["classes"] == ["screw", "ring"]

    edge_secl.forget("trays", store, label="screw")
    edge_secl.undo(lesson.id, store)
    nuts = [[x for x in each if x["label"] == "nut"] for each in before]
    assert called(objects(store), {}) == called(nuts, {"nut": "ring"}) and any(nuts)
    edge_secl.rollback(1, store)
    assert Predictor(store).tasks == {"trays": ["nut"]}


def test_joined_classes_count_each_object_once_and_can_be_corrected(extended, tmp_path):
    store = shutil.copytree(extended, tmp_path / "store")
    image, boxes = tray(3, ("screw", "nut", "nut", "chip", "chip"))
    edge_secl.tune(store=store, expect=["nut=2", "chip=1..2"])
    edge_secl.rename("chip", "nut", store, join=True)
    assert Predictor(store).predict(image).expected == {"nut": [3, 4]}
    edge_secl.rename("screw", "nut", store, join=True)
    Teacher(store).teach(image, "trays", boxes=[("nut", box) for _, box in boxes])  # so both blocks find all five
    answer = Predictor(store).predict(image)
    assert (answer.counts, answer.expected) == ({"nut": 5}, {"nut": [3, None]})
