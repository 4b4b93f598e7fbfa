"""What is skipped, how images are split, and what the user is told; then the same through `learn`."""

import json
import random
import unicodedata

import numpy as np
import pytest
from folders import classes, encoded, photo, picture, write, zipped
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from support import cli

import edge_secl
from edge_secl import InputError, Predictor
from edge_secl.core.framing import framed
from edge_secl.data.images import synthetic
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.listing import list_task
from edge_secl.data.splits.scan import scan
from edge_secl.data.splits.splitting import held_out
from edge_secl.errors import BudgetError


def scanned(folder, **options):
    return scan(list_task(folder), framed(options.pop("size", 32)), **options)


def warned(result, words):
    return any(words in warning for warning in result.warnings)


def sides(folder, seed):
    """The files of train, and of val."""
    samples, found = list_task(folder).samples, scanned(folder, seed=seed)
    return [[str(samples[i].source).removeprefix(f"{folder}/") for i in rows] for rows in (found.train, found.val)]


def frame(seed, number):
    """Frames of a burst differ by noise, exposure, a shaking hand and JPEG."""
    rng = np.random.default_rng([seed, number])
    x, y = rng.integers(0, 2, 2)
    pixels = np.asarray(picture(seed, 96))[y : y + 95, x : x + 95] * rng.uniform(0.98, 1.02)
    return encoded(Image.fromarray((pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)), "JPEG")


def test_each_class_gives_its_share_and_keep_gets_the_pixels_of_all_but_test(tmp_path):
    write(tmp_path, classes("train/", **{"1": 40, "10": 20, "2": 100}) | classes("test/", 500, **{"2": 3}))
    kept, samples = {}, list_task(tmp_path).samples
    found = scanned(tmp_path, keep=kept.__setitem__, threads=2)
    assert found.classes == ("1", "2", "10")
    assert [tuple(row.values()) for row in found.counts.values()] == [(34, 6, 0), (85, 15, 3), (17, 3, 0)]
    assert sorted(kept) == sorted([*found.train, *found.val])
    assert all(np.array_equal(pixels, load_pixels(samples[i].source, 32)) for i, pixels in kept.items())
    assert not found.warnings and not found.duplicates
    assert np.array_equal(found.val, scanned(tmp_path).val)
    assert not np.array_equal(found.val, scanned(tmp_path, seed=1).val)


def test_damaged_files_are_listed_until_a_class_loses_most(tmp_path):
    found = scanned(write(tmp_path, classes(a=4, b=4) | {"a/0.png": b"", "a/1.png": photo(1)[:200]}))
    assert list(found.skipped) == [f"{tmp_path}/a/0.png", f"{tmp_path}/a/1.png"]
    assert found.counts["a"] == {"train": 1, "val": 1, "test": 0}
    with pytest.raises(InputError, match=r"'a' would lose 3 of its 4 .*a/0\.png: The file is empty"):
        scanned(write(tmp_path, {"a/2.png": b""}))


def test_an_image_over_the_memory_stops_the_scan_unless_it_is_a_test_image(tmp_path):
    large = encoded(picture(99, 900))
    found = scanned(write(tmp_path, classes("train/", a=3, b=3) | {"test/a/0.png": large}), memory=2 << 20)
    assert not found.skipped and found.counts["a"]["test"] == 1
    with pytest.raises(BudgetError, match=r"train/a/0\.png: .*900 × 900 pixels is too large"):
        scanned(write(tmp_path, {"train/a/0.png": large}), memory=2 << 20)


def test_too_few_classes_or_images_are_named(tmp_path):
    with pytest.raises(InputError, match="Class 'b' has only one image"):
        scanned(write(tmp_path / "1", classes(a=3, b=1)))
    with pytest.raises(InputError, match=r"only 'a'.*--extend"):
        scanned(write(tmp_path / "2", classes(a=3)))
    assert scanned(tmp_path / "2", fewest_classes=1).classes == ("a",)
    with pytest.raises(InputError, match=r"only 'a'.*t\.jsonl, line 2 is not an object"):
        scanned(write(tmp_path / "2", {"t.jsonl": '{"file": "0.png", "label": "x"}\n{"file": "1.png",}'}))
    with pytest.raises(InputError, match="only validation or test"):
        scanned(write(tmp_path / "3", classes("test/", a=3, b=3)))


RELATED = {
    "copies": lambda i, n: (f"{n}-{i}.png", i),
    "smaller copies": lambda i, n: (f"{n}-{i}.jpg", encoded(picture(i, 90 - 20 * n), "JPEG")),
    "bursts": lambda i, n: (f"IMG_{3 * i + n}.jpg", frame(i, n)),
    "scattered bursts": lambda i, n: (f"{n}-{i}.jpg", frame(i, n)),
    "roboflow": lambda i, n: (f"{i}_jpg.rf.{n}abc.jpg", 100 + 3 * i + n),
    "group column": lambda i, n: (f"{n}-{i}.png", 100 + 3 * i + n),
}


@pytest.mark.parametrize("kind", RELATED)
def test_related_images_are_never_on_both_sides(tmp_path, kind):
    group = {}
    for i, n in np.ndindex(40, 3):
        name, content = RELATED[kind](i, n)
        group[path := f"{'ab'[(i + n * (kind == 'group column')) % 2]}/{name}"] = i
        write(tmp_path, {path: content})
    if kind == "group column":
        write(tmp_path, {"labels.csv": "file,label,group\n" + "".join(f"{p},{p[0]},{i}\n" for p, i in group.items())})
    for seed in range(3):
        train, val = sides(tmp_path, seed)
        assert not {group[name] for name in train} & {group[name] for name in val}
        assert 15 <= len(val) <= 21
    assert len(scanned(tmp_path).duplicates) == (0 if kind in ("roboflow", "group column") else 40)


def test_a_class_that_is_one_burst_is_learned_whole_unless_nothing_else_can_validate(tmp_path):
    found = scanned(write(tmp_path, classes(b=10) | {f"a/{n}.png": frame(50, n) for n in range(10)}))
    assert (found.counts["a"]["val"], found.counts["b"]["val"]) == (0, 2)
    assert warned(found, "'a' are all duplicates, one burst")
    found = scanned(write(tmp_path, {f"b/{n}.png": frame(51, n) for n in range(10)}))
    assert all(row["val"] and row["train"] for row in found.counts.values())
    assert warned(found, "will be too high")


def test_a_fixed_camera_does_not_make_one_group(tmp_path):
    rng = random.Random(0)
    for label, i in np.ndindex(2, 100):
        view = picture(0, 64)  # a busy background, and a small part somewhere on it
        x, y = rng.randrange(50), rng.randrange(50)
        ImageDraw.Draw(view).ellipse((x, y, x + rng.randint(6, 12), y + rng.randint(6, 12)), ("white", "black")[label])
        write(tmp_path, {f"belt/{label}/{i}.png": encoded(view), f"still/{label}/{i}.jpg": frame(label, i)})
    for folder in (tmp_path / "belt", tmp_path / "still", synthetic.write_task(tmp_path / "plates", "plates", 40)):
        found = scanned(folder)
        assert max(map(len, found.duplicates), default=0) <= 4
        assert all(0.13 <= row["val"] / (row["val"] + row["train"]) <= 0.17 for row in found.counts.values())
        assert warned(found, "look nearly the same") == (folder.name == "still")


@pytest.mark.parametrize("anywhere", [False, True])
def test_small_parts_on_one_wide_background_are_alike_only_if_they_are_the_same(tmp_path, anywhere):
    rng = random.Random(0)
    for i in range(90):
        view, label = picture(0).resize((360, 120)), ("bolt", "nut", "washer")[i % 3]
        place = (rng.randrange(320), rng.randrange(80)) if anywhere else (200, 30)
        view.paste(synthetic.render("fasteners", label, rng).resize((40, 40)), place)
        write(tmp_path, {f"{label}/{i}.jpg": encoded(view, "JPEG", quality=90)})
    found = scanned(tmp_path, size=96)
    assert not found.duplicates and not found.warnings
    Image.open(tmp_path / "bolt/0.jpg").save(tmp_path / "bolt/again.jpg", quality=92)
    assert scanned(tmp_path, size=96).duplicates == [[f"{tmp_path}/bolt/0.jpg", f"{tmp_path}/bolt/again.jpg"]]


@pytest.mark.parametrize("given", [(), ("a", "b")])
@pytest.mark.parametrize("again", ["PNG", "BMP", "JPEG"])
def test_one_picture_under_two_labels_is_learned_under_neither(tmp_path, again, given):
    twins = {"a/x.png": encoded(picture(900, 96)), "b/y.jpg": encoded(picture(900, 96), again)}
    found = scanned(write(tmp_path, classes(a=150, b=150) | twins), size=64, given=given)
    assert list(found.skipped) == [f"{tmp_path}/{name}" for name in twins]
    assert f"is 'b' in {tmp_path}/b/y.jpg" in found.skipped[f"{tmp_path}/a/x.png"]
    assert len(found.train) + len(found.val) == 300 and warned(found, "2 images are left out")


def test_a_part_with_a_small_flaw_is_not_its_good_twin(tmp_path):
    ImageDraw.Draw(flawed := picture(900, 96)).rectangle((40, 40, 41, 42), "black")
    pair = {"a/x.png": encoded(picture(900, 96)), "b/x.png": encoded(flawed)}
    found = scanned(write(tmp_path, classes(a=9, b=9) | pair), size=96)
    assert len(found.duplicates) == 1 and not found.skipped


def test_a_class_that_is_mostly_a_copy_of_another_is_refused(tmp_path, learn):
    store = tmp_path / "store"
    learn(write(tmp_path / "t", classes(a=4, b=4)), store, head="gaussian")
    more = write(tmp_path / "more", classes(first=20, a=2) | classes(first=20, b=2))
    with pytest.raises(InputError, match=r"'a' would lose 2 of its 2 .* The same picture is 'b'"):
        learn(more, store, name="t", extend=True)


def test_duplicates_across_labels_and_the_users_splits_are_reported(tmp_path):
    files = {
        "test/b/twin.png": 0,
        "val/a/0.png": 1,
        "test/a/0.png": 2,
        "train/a/x.rf.1.jpg": 70,
        "test/a/x.rf.2.jpg": 71,
    }
    found = scanned(write(tmp_path, classes("train/", a=4, b=4) | files))
    assert len(found.duplicates) == 3
    for words in ("two labels", "on val may be too high", "on test may be too high", "x.rf.2.jpg is of one group with"):
        assert warned(found, words)


def test_test_images_have_no_say_in_the_split(tmp_path):
    before = sides(write(tmp_path, classes("train/", a=20, b=20)), 0)
    write(tmp_path, classes("test/", a=20, b=20, c=5) | {"test/a/bad.png": b""})
    assert sides(tmp_path, 0) == before


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=60), st.integers(0, 9))
def test_any_split_keeps_sets_whole_and_every_class_a_training_image(images, seed):
    labels = np.unique([label for label, _ in images], return_inverse=True)[1]
    _, first, which = np.unique([group for _, group in images], return_index=True, return_inverse=True)
    val = held_out(first[which], labels, seed)
    assert set(labels[~val]) == set(labels)
    assert not set(which[val]) & set(which[~val])


def test_classes_are_matched_by_name_between_splits(tmp_path, learn):
    task = write(
        tmp_path / "t", classes("train/", a=3, b=3, c=3) | {"val/b/0.png": 3, "val/c/0.png": 6, "val/d/0.png": 50}
    )
    result = learn(task, tmp_path / "store")
    assert result.classes == ["a", "b", "c"] and result.images == {"train": 9, "val": 2}
    assert warned(result, "not measured: 'a'") and warned(result, "not learned: 'd'")
    scores = edge_secl.evaluate(task, tmp_path / "store")["per_class"]
    assert [scores[name]["accuracy"] for name in "abcd"] == [None, 1, 1, 0]


@pytest.mark.parametrize(("sizes", "trained"), [((3, 2), 3), ((20, 19), 33)])
def test_very_few_images_and_a_last_batch_of_one_train(tmp_path, learn, sizes, trained):
    result = learn(write(tmp_path / "t", classes(a=sizes[0], b=sizes[1])), tmp_path / "store", batch=32, epochs=2)
    assert result.images["train"] == trained
    assert Predictor(tmp_path / "store").predict(photo(0)).label == "a"


def test_a_rare_class_weighs_as_much_as_a_common_one(tmp_path, learn):
    rng = random.Random(0)
    lamps = {f"green/{i}.jpg": "green" for i in range(250)} | {f"red/{i}.jpg": "red" for i in range(12)}
    task = write(
        tmp_path / "t", {name: encoded(synthetic.render("lamps", c, rng), "JPEG") for name, c in lamps.items()}
    )
    result, predictor = learn(task, tmp_path / "store"), Predictor(tmp_path / "store")
    assert warned(result, "accuracy is rough: 'red'") and result.balanced_accuracy > 0.9
    assert sum(predictor.predict(synthetic.render("lamps", "red", rng)).label == "red" for _ in range(10)) >= 9


def test_a_read_only_zip_with_odd_names_from_dry_run_to_predict(tmp_path, learn, trunk):
    names = ["1", "2", "10", "<b>", "=1+1", "[red]", "a,b", "Größe", "불량"]
    files = classes(**{unicodedata.normalize("NFD", name): 3 for name in names}) | {"1/bad.jpg": b""}
    archive, store = zipped(write(tmp_path / "in/task", files)), tmp_path / "store"
    archive.parent.chmod(0o555)
    before, command = sorted(tmp_path.rglob("*")), ("learn", "--task-dir", archive, "--store", store, "--trunk", trunk)
    plan, shown = json.loads(cli(*command, "--dry-run", "--json").stdout), cli(*command, "--dry-run").stdout
    assert sorted(tmp_path.rglob("*")) == before
    assert plan["classes"] == names and plan["skipped"] == [f"{archive}/1/bad.jpg"]
    assert all(name in shown for name in names)
    assert learn(archive, store).classes == names == Predictor(store / "model.onnx").tasks["task"]
    assert sorted(archive.parent.rglob("*")) == [path for path in before if archive.parent in path.parents]
    lines = [
        json.loads(line) for line in cli("predict", archive, "--store", store, "--json", code=2).stdout.splitlines()
    ]
    assert [line["path"] for line in lines if "label" not in line] == plan["skipped"] and len(lines) == 28
    archive.parent.chmod(0o755)
