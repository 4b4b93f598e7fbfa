"""The level above the classes is not taken for them in silence, nor is a class taken for a split."""

import pytest
from folders import classes, write

from edge_secl import InputError
from edge_secl.data.labels.listing import list_task


def under(*outer):
    return {name: seed for folder in outer for name, seed in classes(f"{folder}/", good=2, cracked=2).items()}


@pytest.mark.parametrize(
    "splits",
    [
        {"training_set": "train", "test_set": "test"},
        {"TrainingData": "train", "ValidationData": "val", "TestData": "test"},
        {"seg_train/seg_train": "train", "seg_test/seg_test": "test"},
        {"all/trainset": "train", "all/valset": "val"},
        {"train": "train", "dev": "val", "test1": "test"},
        {"1 - Train": "train", "2 - final test": "test"},
        {"training": "train", "validation": "val", "evaluation": "test"},
    ],
    ids=" ".join,
)
def test_splits_may_have_longer_names(tmp_path, splits):
    listing = list_task(write(tmp_path, under(*splits)))
    found = {(str(s.source).removeprefix(f"{tmp_path}/").rsplit("/", 2)[0], s.split) for s in listing.samples}
    assert found == set(splits.items())
    assert {s.label for s in listing.samples} == {"good", "cracked"} and not listing.warnings


@pytest.mark.parametrize(
    "names",
    [("test_tube", "train_station", "bus"), ("test_pass", "test_fail"), ("train_set", "tea_set"), ("dev", "ops")],
)
def test_a_class_may_have_such_a_word_in_its_name(tmp_path, names):
    listing = list_task(write(tmp_path, classes(**dict.fromkeys(names, 2))))
    assert {(s.label, s.split) for s in listing.samples} == {(name, "train") for name in names}
    assert not listing.warnings


def test_splits_without_classes_are_not_learned_as_classes(tmp_path):
    with pytest.raises(InputError, match="no class"):
        list_task(write(tmp_path, classes(train_images=4, test_images=4)))


def test_images_that_wait_to_be_predicted_may_lie_beside_the_splits(tmp_path):
    listing = list_task(write(tmp_path, under("training_set", "test_set") | classes(single_prediction=2)))
    assert len(listing.samples) == 8 and "single_prediction have no class" in listing.warnings[0]


@pytest.mark.parametrize(
    "files",
    [
        under("line1", "line2"),
        under("train/line1", "train/line2", "test/line1"),
        under("line1/may", "line2/june") | classes("line3/july/", good=2, bent=2),
    ],
)
def test_classes_that_hold_the_same_subfolders_get_a_warning(tmp_path, files):
    (warning,) = list_task(write(tmp_path, files)).warnings
    assert "the same subfolders ('cracked', 'good')" in warning and "'line1', 'line2'" in warning


@pytest.mark.parametrize("name", ["no_label", "Unlabeled", "_unlabelled"])
def test_images_that_await_a_label_are_no_class(tmp_path, name):
    listing = list_task(write(tmp_path, classes(good=2, cracked=2, **{name: 3})))
    assert {s.label for s in listing.samples} == {"good", "cracked"}
    assert sorted(listing.skipped) == [f"{tmp_path}/{name}/{i}.png" for i in range(3)]
    assert len(listing.warnings) == 1 and "rename it" in listing.warnings[0]


@pytest.mark.parametrize("others", [("good",), ("good", "crooked_label")])
def test_a_bottle_with_no_label_is_a_class(tmp_path, others):
    listing = list_task(write(tmp_path, classes(no_label=2, **dict.fromkeys(others, 2))))
    assert {s.label for s in listing.samples} == {"no_label", *others}
    assert "'no_label' is taken as a class" in listing.warnings[0]
