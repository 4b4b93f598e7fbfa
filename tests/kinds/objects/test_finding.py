"""Learning to find objects: the view, the windows, the mark and the graph."""

import shutil

import numpy as np
import onnxruntime
import pytest
from conftest import HAS_TORCH
from PIL import Image
from support import cli

import edge_secl
from edge_secl import BudgetError, EdgeSeclError, InputError, Predictor
from edge_secl.core.framing import Framing, Size
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.boxes.listing import list_boxes
from edge_secl.device import builds
from edge_secl.kinds.objects import course, marks, sizes, teaching
from edge_secl.kinds.objects.windows import EXACT
from edge_secl.store import Store

needs_torch = pytest.mark.skipif(not HAS_TORCH, reason="learning objects needs torch")


def held_back(folder):
    return [sample for sample in list_boxes(folder).samples if sample.split == "test"]


def test_new_pictures_are_counted_and_boxed(finding, trays):
    predictor, samples = Predictor(finding), held_back(trays)
    mistakes = [teaching.mistakes(x, predictor.predict(x.source), Size(256, 192)) for x in samples]
    assert sum(mistakes) <= 1 and sum(len(sample.truth) for sample in samples) > 25


def test_the_block_is_pruned_and_small_and_was_measured_on_a_picture_held_out(finding):
    (task,) = edge_secl.status(finding)["tasks"]
    assert (task["kind"], task["classes"]) == ("objects", ["screw", "nut"])
    assert sum(task["kept"]) == 0.75 * sum(task["trained"])
    assert task["bytes"] < 1_000_000 and task["validation"]["images"] == 1
    assert task["peak_mib"] <= task["budget_mib"]


def test_bare_onnxruntime_gives_the_boxes_of_predict_for_each_picture_of_a_batch(finding, trays, tmp_path):
    cli("export", "--store", finding, "--output", tmp_path / "trays.onnx")
    paths = [sample.source for sample in held_back(trays)]
    pixels = np.stack([load_pixels(path, Framing(Size(128, 96))) for path in paths])
    session = onnxruntime.InferenceSession(tmp_path / "trays.onnx")
    outputs = session.run(["logits_trays", "boxes_trays", "class_ids_trays"], {"image": pixels})
    for path, scores, boxes, ids in zip(paths, *outputs, strict=True):
        objects, found = Predictor(finding).predict(path).objects, scores >= 0.5
        assert [x["class_id"] for x in objects] == ids[found].tolist()
        assert np.allclose([x["confidence"] for x in objects], scores[found], atol=1e-4)
        wanted = [[x[key] for key in ("x", "y", "width", "height")] for x in objects]
        assert np.allclose(wanted, boxes[found] * [256, 192, 256, 192], atol=1)


def test_a_task_of_classes_in_the_same_view_gets_a_file_of_its_own(finding, tasks, learn, pretrained, tmp_path):
    store = shutil.copytree(finding, tmp_path / "store")
    learn(tasks["lamps"], store, trunk=pretrained, size="128x96", head="gaussian")
    models = Store(store).contents().models
    assert models[0].view == models[1].view
    assert [b"NonMaxSuppression" in (store / model.file).read_bytes() for model in models] == [True, False]


def test_the_view_follows_the_objects():
    camera = Size(1920, 1080)
    large, middling, small = (sizes.view_for(camera, [share]) for share in (0.3, 0.08, 0.02))
    assert large.width < middling.width < small.width == 1024
    assert all(side % 32 == 0 for view in (large, middling, small) for side in view)
    assert middling.width / middling.height == pytest.approx(16 / 9, rel=0.06)
    assert sizes.view_for(camera, [0.3, 0.3, 0.03]).width > middling.width - 64  # the smallest class must still show
    assert sizes.view_for(Size(256, 192), [0.16]) == (256, 192)


class Blots:
    """Black pictures, each with one white box."""

    def __init__(self, count):
        self.boxes = {i: np.array([[20.0 + 9 * i, 30, 60 + 9 * i, 50, 0, EXACT]]) for i in range(count)}
        self.read_rows = set()

    def read(self, rows):
        self.read_rows.update(rows.tolist())
        image = np.zeros((1, 96, 160, 3), np.uint8)
        left, top, right, bottom = self.boxes[rows[0]][0, :4].astype(int)
        image[0, top:bottom, left:right] = 255
        return {"image": image}


def test_boxes_follow_their_objects_into_the_windows_and_held_pictures_come_last():
    blots = Blots(10)
    made = course.course(["blot"], blots.boxes, {}, blots, np.full(10, 160 / 96), Size(160, 96), 96, 0)
    checked = 0
    for row in range(made.first):
        image = made.windows.read(np.array([row]))["image"][0, ..., 0]
        for left, top, right, bottom, _, trust in made.windows.windows[row].boxes.round().astype(int):
            if trust == EXACT:
                assert (image[top + 2 : bottom - 2, left + 2 : right - 2] > 150).mean() > 0.8
                checked += 1
    assert checked > 300 and len(made.held) == 2
    assert blots.read_rows == blots.boxes.keys() - made.held.keys()
    made.windows.read(np.arange(made.first, len(made.windows)))
    assert blots.read_rows == blots.boxes.keys()


def test_the_only_picture_of_a_class_is_never_held_out():
    boxes = Blots(5).boxes
    boxes[3][0, 4] = 1
    assert {row for seed in range(30) for row in course.held_out(boxes, np.random.default_rng(seed))} == {0, 1, 2, 4}
    assert course.held_out({0: boxes[0]}, np.random.default_rng(0)) == []


@pytest.mark.parametrize("gap", [0.2, 0.65])
def test_the_mark_falls_between_the_right_finds_and_the_wrong(gap):
    scores = np.concatenate([np.linspace(gap + 0.25, gap + 0.05, 40), np.linspace(gap - 0.05, gap - 0.15, 40)])
    mark, slope = marks.chosen([marks.Tried(scores, np.arange(80) < 40, 40)] * 3)
    assert abs(mark - gap) < 0.05
    assert (marks.calibrated(scores, mark, slope) >= 0.5).sum() == 40


@needs_torch
@pytest.mark.parametrize(
    ("options", "error", "said"),
    [
        ({"vary": "rotate"}, InputError, "Leave out --flip and --vary"),
        ({"head": "gaussian"}, InputError, "Leave --head out"),
        ({"trunk": "cnn"}, InputError, "needs a pretrained ResNet"),
        ({"tiles": 2}, InputError, "--tiles is for"),
        ({"method": "sparsegrow", "kind": "objects"}, InputError, "needs a frozen trunk"),
        ({"region": "0,0,4,4"}, InputError, "no box in the region"),
        ({"memory_budget": "100MiB"}, BudgetError, "Pass --memory-budget"),
    ],
)
def test_what_cannot_be_learned_is_refused_before_anything_is_written(trays, learn, tmp_path, options, error, said):
    with pytest.raises(error, match=said):
        learn(trays, tmp_path / "store", **options)
    assert not (tmp_path / "store").exists()


def test_without_torch_learning_is_refused(trays, learn, tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "torch_build", lambda: None)
    with pytest.raises(EdgeSeclError, match="needs torch"):
        learn(trays, tmp_path / "store")


@needs_torch
def test_a_region_of_one_crowded_picture_is_learned(learn, tmp_path):
    """With nothing to hold out, and more objects than the usual number of boxes."""
    (folder := tmp_path / "dots").mkdir()
    pixels = np.zeros((240, 480, 3), np.uint8)
    places = [(x, y) for x in range(0, 480, 12) for y in range(0, 240, 12)]
    for x, y in places:
        pixels[y + 2 : y + 10, x + 2 : x + 10] = 255
    Image.fromarray(pixels).save(folder / "1.png")
    (folder / "1.txt").write_text("".join(f"0 {(x + 6) / 480} {(y + 6) / 240} {1 / 48} {1 / 24}\n" for x, y in places))
    (folder / "classes.txt").write_text("dot")
    result = learn(folder, tmp_path / "store", size=256, region="240,0,240,240", epochs=6)
    assert result.measured_on == 0 and "only 0 objects" in " ".join(result.warnings)
    objects = Predictor(tmp_path / "store").predict(folder / "1.png").objects
    assert 350 < len(objects) <= 480 and min(x["x"] for x in objects) >= 240
