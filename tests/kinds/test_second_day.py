"""Tasks of classes on the second day, and with few pictures."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edge_secl
from edge_secl.data.images import synthetic
from edge_secl.features.nudges import Nudge, nudged
from edge_secl.kinds.classes.kind import KIND
from edge_secl.store import Store

DRIFT = Nudge((0.93, 0.90, 0.87), (0.03, 0.03), 2)
LABELS = ("bolt", "nut")


def shot(label, rng, gain=1.0):
    """From a fixed camera: the same part in the same place, with new noise, in light that flickers by 1%."""
    part = np.asarray(synthetic.render("fasteners", label, random.Random(0)).resize((64, 64)))
    return (part * gain * rng.uniform(0.99, 1.01) + rng.normal(0, 6, part.shape)).clip(0, 255).astype(np.uint8)


def shots(count, seed):
    rng = np.random.default_rng(seed)
    return [(shot(label, rng), label) for _ in range(count) for label in LABELS]


def assert_allows_for_drift(store):
    predictor = edge_secl.Predictor(store)
    for image, label in shots(5, seed=9):
        answer = predictor.predict(nudged(image, DRIFT), "parts")
        assert (answer.label, answer.unknown) == (label, False)
    assert predictor.predict(synthetic.render("lamps", "red", random.Random(0)), "parts").unknown


def test_a_nudge_moves_turns_and_tints():
    image = np.full((50, 100, 3), 100, np.uint8)
    image[20:30, 45:55] = 200
    moved = nudged(image, Nudge((1.1, 1, 0.5), (0.1, -0.1), 0))
    assert np.array_equal(moved[..., 1], np.roll(image[..., 1], (-5, 10), (0, 1)))
    assert moved[0, 0].tolist() == [110, 100, 50]
    assert nudged(image, Nudge((1, 1, 1), (0, 0), 3)).min() == 100
    assert nudged(image, Nudge((1, 1, 1), (0.5, 0), 0), "reflect")[25, 0, 0] == 200


@pytest.mark.parametrize("count", [10, 250])
def test_a_learned_task_allows_for_drift_and_lessons_keep_that(tmp_path, learn, pretrained, count):
    learned = learn(shots(count, seed=0), tmp_path, name="parts", head="gaussian", trunk=pretrained)
    assert learned.cross_validated == (count == 10)
    assert learned.unknown_interval[0] <= learned.unknown_rate <= 0.02 < learned.unknown_interval[1]
    assert_allows_for_drift(tmp_path)
    teacher = edge_secl.Teacher(tmp_path)
    for label in LABELS:
        teacher.teach([image for image, own in shots(60, seed=1) if own == label], "parts", label)
    assert_allows_for_drift(tmp_path)


def test_a_task_that_teach_starts_allows_for_drift(tmp_path, trunk):
    teacher = edge_secl.Teacher(tmp_path, trunk=trunk, size=48)
    for label in LABELS:
        teacher.teach([image for image, own in shots(12, seed=0) if own == label], "parts", label, new=True)
    assert_allows_for_drift(tmp_path)


def test_light_still_tells_classes_apart(tmp_path, learn):
    rng = np.random.default_rng(0)
    pictures = [(shot("nut", rng, gain), name) for _ in range(30) for name, gain in (("dim", 0.9), ("bright", 1.0))]
    learned = learn(pictures[:40], tmp_path, name="lamp", head="gaussian")
    predictor = edge_secl.Predictor(tmp_path)
    assert [predictor.predict(image).label for image, _ in pictures[40:]] == [name for _, name in pictures[40:]]
    assert any("Keep the light and the camera steady" in warning for warning in learned.warnings)


def test_few_pictures_are_all_measured_and_the_figure_has_its_interval(tmp_path, learn):
    learned = learn(synthetic.write_task(tmp_path / "gears", "gears", 5), tmp_path / "store")
    assert (learned.measured_on, learned.cross_validated, learned.images["val"]) == (15, True, 3)
    low, high = learned.accuracy_interval
    assert low < learned.validation_accuracy <= high and high - low > 0.2
    assert f"({low:.1%} to {high:.1%}) on 15 images" in KIND.tell_learned(vars(learned))[1]
    task = Store(tmp_path / "store").contents().task("gears")
    assert f"({low:.1%} to {high:.1%}) of 15" in KIND.status(task)["validated"]
    assert task.record.usual["novelty"]["pictures"] == 15


def test_cross_validation_does_not_test_a_picture_on_its_group(tmp_path, learn):
    """The labels mean nothing, so only a picture's own group could give its label away."""
    rng, folder = random.Random(0), tmp_path / "task"
    for part in range(24):
        (folder / "ab"[part % 2]).mkdir(parents=True, exist_ok=True)
        image = synthetic.render("fasteners", "nut", rng)
        for copy in range(3):
            turned = Image.fromarray(nudged(np.asarray(image), Nudge((1, 1, 1), (0.02 * copy, 0), 0)))
            turned.save(folder / "ab"[part % 2] / f"{part}.rf.{copy}.png")
    learned = learn(folder, tmp_path / "store", head="gaussian")
    assert learned.measured_on == 72 and learned.validation_accuracy < 0.75


def test_a_task_of_an_earlier_release_is_taught_without_nudges(tmp_path):
    store = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "store-2", tmp_path / "store")
    edge_secl.Teacher(store).teach(synthetic.render("lamps", "red", random.Random(0)), "lamps", "red")
    task = Store(store).contents().task("lamps")
    assert task.ledger.open[-1].added.moves is None and not task.parameters.rows.evidence.lenient
