"""A table of labels is found by what it holds, and never takes the place of sound class folders."""

import json

import pytest
from folders import write, zipped
from support import cli

from edge_secl import InputError
from edge_secl.data.labels.listing import list_task

NAMES = ("good", "cracked")
ALL, FIRST, REST = range(12), range(8), range(8, 12)


def images(pattern, numbers=ALL):
    return {pattern.format(i=i, label=NAMES[i % 2], third=i // 4): i for i in numbers}


def table(header, pattern, numbers=ALL):
    rows = [pattern.format(i=i, label=NAMES[i % 2], odd=i % 2, even=1 - i % 2, third=i // 4) for i in numbers]
    return "\n".join([header, *rows, ""]).lstrip()


def objects(pattern, numbers=ALL):
    return table("", '{{"file_name": "' + pattern + '", "label": "{label}", "size": [1, 2]}}', numbers)


def read(path, **options):
    """The label and split of each image, by the number in its name."""
    listing = list_task(path, **options)
    numbers = [int(str(s.source).rpartition(".")[0].rpartition("p")[2].strip(" _()")) for s in listing.samples]
    return {number: (s.label, s.split) for number, s in zip(numbers, listing.samples, strict=True)}


def expected(train=ALL, **others):
    return {i: (NAMES[i % 2], split) for split, numbers in {"train": train, **others}.items() for i in numbers}


FLAT, CLASSES = images("images/p{i}.jpg"), images("{label}/p{i}.jpg")
ROWS = table("file,label", "p{i}.jpg,{label}")
KAGGLE = images("train_images/p{i}.jpg", FIRST) | images("test_images/p{i}.jpg", REST)
TRAIN = {"train.csv": table("image_id,label", "p{i}.jpg,{label}", FIRST)}
FOUND = {
    "kaggle": (expected(FIRST), KAGGLE | TRAIN | {"sampleSubmission.csv": table("id,label", "p{i},{label}", REST)}),
    "answers to fill in": (expected(FIRST), KAGGLE | TRAIN | {"sample.csv": table("id,label", "p{i},good", REST)}),
    "test ids": (expected(FIRST), KAGGLE | TRAIN | {"test.csv": table("image_id", "p{i}.jpg", REST)}),
    "test labels": (expected(FIRST, test=REST), KAGGLE | TRAIN | {"b.csv": table("id,label", "p{i},{label}", REST)}),
    "one name in both splits": (expected(FIRST), KAGGLE | TRAIN | images("test_images/p{i}.jpg")),
    "a table a split": (
        expected(FIRST, val=REST),
        FLAT | TRAIN | {"lists/dev_labels.csv": table("id,label", "p{i},{label}", REST)},
    ),
    "a lone table names no split": (expected(), FLAT | {"test_results.csv": ROWS}),
    "sibling folder": (expected(), FLAT | {"labels/labels.csv": ROWS}),
    "tabs": (expected(), FLAT | {"a/b/data.tsv": ROWS.replace(",", "\t")}),
    "excel": (expected(), FLAT | {"Parts.CSV": "\ufeffParts;May\r\n;\r\n" + ROWS.replace(",", ";")}),
    "own name for the file": (expected(), FLAT | {"t.csv": table(",id_code,label", "{i},p{i},{label}")}),
    "row ids": (expected(), FLAT | {"t.csv": table("id,url,choice", "{i},http://tool/p{i}.jpg,{label}")}),
    "one-hot": (expected(), FLAT | {"t.csv": table("image_id,good,cracked", "p{i},{even},{odd}")}),
    "names of the class ids": (expected(), FLAT | {"t.csv": ROWS, "labels.csv": "id,label\n0,good\n1,cracked\n"}),
    "json lines": (expected(), images("train/p{i}.jpg") | {"train/metadata.jsonl": objects("p{i}.jpg")}),
    "json lines in each split": (
        expected(FIRST, test=REST),
        images("data/train/p{i}.jpg", FIRST)
        | images("data/test/p{i}.jpg", REST)
        | {f"data/{s}/metadata.jsonl": objects("p{i}.jpg", n) for s, n in (("train", FIRST), ("test", REST))},
    ),
    "json list": (
        expected(),
        FLAT | {"export.json": json.dumps([{"image": f"p{i}.jpg", "choice": [NAMES[i % 2]]} for i in ALL], indent=1)},
    ),
    "a table in each folder": (
        expected(),
        images("day{third}/p{i}.jpg")
        | {f"day{n}/labels.csv": table("file,label", "p{i},{label}", range(4 * n, 4 * n + 4)) for n in range(3)},
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_a_table_is_found_whatever_its_name_and_place(tmp_path, name):
    right, files = FOUND[name]
    folder = write(tmp_path / "task", files)
    assert read(folder) == read(zipped(folder)) == right
    listing = list_task(folder)
    assert not listing.warnings
    assert len(listing.samples) + len(listing.skipped) == sum(isinstance(seed, int) for seed in files.values())


def test_the_only_other_column_is_the_label_and_the_user_is_told(tmp_path):
    write(tmp_path, FLAT | {"train.csv": table("id_code,diagnosis", "p{i},{label}")})
    assert read(tmp_path) == expected()
    assert "'diagnosis' is taken" in list_task(tmp_path).warnings[0]


def test_a_table_that_cuts_across_the_folders_wins_and_the_user_is_told(tmp_path):
    write(tmp_path, images("part_{third}/p{i}.jpg") | {"metadata.csv": ROWS})
    assert read(tmp_path) == expected()
    assert "from metadata.csv, not from the folders ('part_0'" in list_task(tmp_path).warnings[0]


BESIDE_CLASSES = {
    "the same labels": ("", table("path,label,split", "{label}/p{i}.jpg,{label},test")),
    "class ids": ("", table("file,label", "p{i}.jpg,{odd}")),
    "captions": ("", table("file_name,text", "p{i}.jpg,part {i}")),
    "sizes": ("", table("file,width,height", "p{i}.jpg,40,40")),
    "unnamed, but the same": ("", table("file,species,camera", "p{i}.jpg,{label},{third}")),
    "other things": ("", table("epoch,loss", "{i},0.{i}")),
    "predictions": ("gives these images others", ROWS.replace("p3.jpg,cracked", "p3.jpg,good")),
    "a few notes": ("gives these images others", "file,label\np1.jpg,blurred\np2.jpg,dark\np3.jpg,dark\n"),
    "cameras": ("gives these images others", table("file,camera", "p{i}.jpg,c{third}")),
    "no label column": ("has no label column", table("file,dx,site", "p{i}.jpg,x{third},y{odd}")),
    "utf-16": ("not UTF-8", table("file,label", "p{i}.jpg,x{third}").encode("utf-16")),
}


@pytest.mark.parametrize("name", BESIDE_CLASSES)
def test_class_folders_keep_their_classes_beside_other_tables(tmp_path, name):
    words, content = BESIDE_CLASSES[name]
    assert read(write(tmp_path, CLASSES | {"info.csv": content})) == expected()
    assert [words in warning for warning in list_task(tmp_path).warnings] == ([True] if words else [])


REFUSED = {
    r"a\.csv and .*b\.jsonl both give .* --labels FILE": FLAT | {"a.csv": ROWS, "b.jsonl": objects("p{i}.jpg")},
    "8 images have no class": KAGGLE | {"sample_submission.csv": ROWS},
    "train.csv has no label column: .*'dx', 'age'": KAGGLE | {"train.csv": table("id,dx,age", "p{i},{label},{odd}")},
    "train.csv begins with 'p0.jpg,good', and has no header": KAGGLE | {"train.csv": table("", "p{i}.jpg,{label}")},
    "train.csv is not UTF-8": KAGGLE | {"train.csv": ROWS.replace("good", "größer").encode("cp1252")},
    "train.xlsx is not read": KAGGLE | {"train.xlsx": b"PK"},
    "t.jsonl, line 13 is not an object": KAGGLE | {"t.jsonl": objects("p{i}.jpg") + '{"file_name": "p'},
    "labels.csv, line 14 has a value with no column": FLAT | {"labels.csv": ROWS + "a,b,c", "old.csv": ROWS},
    "could be .*a/p0.jpg or .*b/p0.jpg": images("a/p{i}.jpg")
    | images("b/p{i}.jpg")
    | {"labels.csv": table("image,choice", "/upload/p{i}.jpg,{label}")},
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_doubt_about_the_table_is_named(tmp_path, message):
    with pytest.raises(InputError, match=message):
        list_task(write(tmp_path, REFUSED[message]))


def test_labels_picks_a_table_inside_or_outside_the_task(tmp_path):
    wrong = table("file,label", "p{i}.jpg,x{third}")
    folder = write(tmp_path / "task", FLAT | {"labels.csv": wrong, "v2/fixed.csv": ROWS})
    assert "v2/fixed.csv gives these images others" in list_task(folder).warnings[0]
    outside = write(tmp_path, {"mine.txt": ROWS}) / "mine.txt"
    for task in (folder, zipped(folder)):
        for labels in ("v2/fixed.csv", task / "v2/fixed.csv", outside):
            assert read(task, labels=labels) == expected()
    with pytest.raises(InputError, match=r"no file gone\.csv"):
        list_task(folder, "gone.csv")


def test_learn_and_eval_take_labels(tmp_path, trunk):
    folder = write(tmp_path / "task", FLAT | {"a.csv": table("file,label", "p{i}.jpg,x{third}"), "b.csv": ROWS})
    given = ("--task-dir", folder, "--labels", "b.csv", "--store", tmp_path / "store")
    said = cli("learn", *given, "--trunk", trunk, "--size", 32, "--head", "gaussian").stdout
    assert "cracked, good" in said and "eval --task-dir OTHER_PHOTOS" in said
    assert list(json.loads(cli("eval", *given, "--json").stdout)["per_class"]) == ["cracked", "good"]


@pytest.mark.parametrize(
    ("stored", "written"),
    [
        ("images/p{i}.jpg", "/data/upload/3/p{i}.jpg"),
        ("images/p{i}.jpg", "upload/3/0a1b2c3d-p{i}.jpg"),
        ("images/0a1b2c3d-p{i}.jpg", "p{i}.jpg"),
        ("images/my p ({i}).jpg", "/data/upload/3/9f8e7d6c-my_p_{i}.jpg"),
        ("a b/ü p{i}.jpg", "/data/local-files/?d=a%20b%5C%C3%BC%20p{i}.jpg"),
        ("p{i}.jpg", "/data/local-files/?d=p{i}.jpg"),
        ("images/p{i}.jpg", "https://bucket/raw/p{i}.jpg?Expires=9&Signature=a/b"),
        ("images/p{i}.jpg", "D:\\export\\P{i}.JPG"),
    ],
)
def test_a_file_name_that_fits_one_image_finds_it(tmp_path, stored, written):
    rows = table("annotation_id,choice,id,image", "{i},{label},{i}," + written)
    for name in ("labels.csv", "project-3.csv"):
        assert read(write(tmp_path / name[0], images(stored) | {name: rows})) == expected()


def test_a_file_name_alone_takes_no_image_that_is_another_one(tmp_path):
    rows = ROWS + "/old/p0.jpg,cracked\n/old/test/p12.jpg,good\n20240102-p13.jpg,good\n"
    write(tmp_path, images("train/p{i}.jpg", range(13)) | {"train/20240101-p13.jpg": 13, "labels.csv": rows})
    assert read(tmp_path) == expected()


def test_several_choices_are_no_class(tmp_path):
    rows = ROWS.replace("p0.jpg,good", 'p0.jpg,"{""choices"": [""good"", ""cracked""]}"')
    assert read(write(tmp_path, FLAT | {"labels.csv": rows})) == expected(range(1, 12))
