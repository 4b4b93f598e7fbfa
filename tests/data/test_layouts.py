"""Each layout gives the classes, splits and pixels of the clean folder, or a message that names the cause."""

import json
import os
import pickle
import struct
import unicodedata
import zipfile

import pytest
from folders import classes, encoded, photo, picture, write, zipped
from PIL import Image

from edge_secl import InputError
from edge_secl.data.images.pixels import decode_cost, load_pixels
from edge_secl.data.labels import columns as labels
from edge_secl.data.labels import samples, tree
from edge_secl.data.labels.listing import list_images, list_task

SPLIT = [(label, side) for side in ("train", "train", "val", "test") for label in ("007", "Größe")]
UNSPLIT = [(label, "train") for label, _ in SPLIT]
IMPULSE = {"train": "training", "val": "validation", "test": "testing"}


def understood(path):
    found = list_task(path)
    assert not found.skipped and not found.warnings
    return sorted((s.label, s.split, load_pixels(s.source, 8).tobytes()) for s in found.samples)


def clean(rows):
    return sorted((*row, load_pixels(photo(i), 8).tobytes()) for i, row in enumerate(rows))


def laid_out(pattern, rows=SPLIT, **names):
    return {pattern.format(i=i, label=label, side=names.get(side, side)): i for i, (label, side) in enumerate(rows)}


def table(header, pattern, side=None, end="\n"):
    rows = (
        pattern.format(i=i, label=label, side=s, a=int(label == "007"), b=int(label != "007"))
        for i, (label, s) in enumerate(SPLIT)
        if side in (None, s)
    )
    return end.join([header, *rows, ""])


def impulse(pattern, side=None):
    files = [
        {"path": pattern.format(i=i, side=IMPULSE[s]), "category": IMPULSE[s], "label": {"type": "label", "label": c}}
        for i, (c, s) in enumerate(SPLIT)
        if side in (None, s)
    ]
    return json.dumps({"version": 1, "files": files})


LITTER = [".DS_Store", "Thumbs.db", "._0.jpg", "__MACOSX/a/0.jpg", ".ipynb_checkpoints/0.jpg", "@eaDir/0.jpg/T.jpg"]
FLAT = laid_out("{i}.jpg")
LAYOUTS = {
    "classes": (UNSPLIT, laid_out("{label}/IMG_{i}.JPG")),
    "subfolders": (UNSPLIT, laid_out("{label}/day {i}/a.png")),
    "wrapped": (UNSPLIT, laid_out("export/photos/{label}/{i}.jpg") | {"README.md": ""}),
    "NFD": (
        UNSPLIT,
        {unicodedata.normalize("NFD" if i < 4 else "NFC", n): i for n, i in laid_out("{label}/{i}.jpg").items()},
    ),
    "store inside": (UNSPLIT, laid_out("{label}/{i}.jpg") | {"model/store.json": "{}", "model/model.onnx": ""}),
    "splits": (SPLIT, laid_out("{side}/{label}/{i}.jpg")),
    "other names": (SPLIT, laid_out("{side}/{label}/{i}.jpg", train="Training", val="VALIDATION", test="Testing")),
    "wrapped splits": (SPLIT, laid_out("data/{side}/{label}/{i}.jpg")),
    "called test": (SPLIT, laid_out("test/{side}/{label}/{i}.jpg")),
    "train/train": (SPLIT, laid_out("{side}/{side}/{label}/{i}.jpg")),
    "only train/train": (UNSPLIT, laid_out("train/train/{label}/{i}.jpg")),
    "train/images": (SPLIT, laid_out("{side}/images/{label}/{i}.jpg")),
    "litter": (
        SPLIT,
        laid_out("{side}/{label}/{i}.jpg") | {at + n: 99 for at in ("", "train/", "train/007/") for n in LITTER},
    ),
    "jetson": (
        UNSPLIT,
        laid_out("train/{label}/{i}.jpg") | {"labels.txt": "007\nGröße\n"} | dict.fromkeys(["val/007/", "test/007/"]),
    ),
    "roboflow": (SPLIT, laid_out("{side}/{label}/{i}_jpg.rf.5e1f.jpg", val="valid") | {"README.roboflow.txt": ""}),
    "one-hot": (
        SPLIT,
        laid_out("{side}/{i}.jpg")
        | {f"{s}/_classes.csv": table("filename, 007, Größe, Unlabeled", "{i}.jpg, {a}, {b}, 0", s) for s in IMPULSE},
    ),
    "csv": (UNSPLIT, FLAT | {"labels.csv": table("file,label", "{i}.jpg,{label}")}),
    "pasted": (UNSPLIT, laid_out("a {i}.jpg") | {"labels.csv": table("file\tlabel", 'a\xa0{i}\t="{label}"\u200b')}),
    "one-hot, recalculated": (
        UNSPLIT,
        FLAT | {"_classes.csv": table("007;Filename;Größe", "{a},00;{i}.jpg;{b}E+00")},
    ),
    "csv and folders": (SPLIT, laid_out("{side}/{i}.jpg") | {"labels.csv": table("id,class", "{i},{label}")}),
    "csv and same names": (
        UNSPLIT,
        laid_out("{i}/x/a.jpg") | {"Labels.CSV": table("path,label", "C:\\Users\\me\\{i}\\x\\A.JPG,{label}")},
    ),
    "excel": (
        SPLIT,
        laid_out("images/{i}.jpg")
        | {
            "labels.csv": table(
                "\ufeffParts, May;;\r\n;;\r\n Split ;File Name; LABEL;", "{side}; {i} ;{label};", end="\r\n\r\n"
            )
        },
    ),
    "impulse": (
        SPLIT,
        laid_out("{side}/{i}.jpg", **IMPULSE)
        | {"info.labels": impulse("{side}/{i}.jpg")}
        | {f"{name}/info.labels": impulse("{i}.jpg", side) for side, name in IMPULSE.items()},
    ),
    "impulse root": (SPLIT, laid_out("{side}/{i}.jpg", **IMPULSE) | {"info.labels": impulse("{side}/{i}.jpg")}),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_and_its_zip_read_as_the_clean_folder(tmp_path, name):
    rows, files = LAYOUTS[name]
    folder = write(tmp_path / "task", files)
    archive = zipped(folder)
    before = sorted(tmp_path.rglob("*"))
    assert understood(folder) == understood(archive) == clean(rows)
    assert list_task(archive).name == "task"
    assert sorted(tmp_path.rglob("*")) == before


REFUSED = {
    "has no images: it holds the files 'a.pdf'": {"a.pdf": ""},
    "holds 8 images and the files '_annotations.coco.json'": laid_out("train/{i}.jpg")
    | {"train/_annotations.coco.json": ""},
    "8 images have no class": FLAT | classes(a=2),
    r"both splits \('train'\) and other folders of images \('bus'": classes(bus=2, train=2),
    "both val and valid": classes("val/", a=1) | classes("valid/", a=1),
    "called like a split": laid_out("{label}/{side}/{i}.jpg"),
    "cannot be a name": classes(**{"a\x1b": 2, "b": 2}),
    "Keep the one": FLAT | {"labels.csv": "", "_classes.csv": ""},
    "begins with '0.jpg,a', and has no header": FLAT | {"labels.csv": "0.jpg,a\n"},
    "is empty": FLAT | {"labels.csv": ""},
    "CSV UTF-8": FLAT | {"labels.csv": "file,label\n0.jpg,Größe".encode("cp1252")},
    "'label' and 'Class' could each": FLAT | {"labels.csv": "file,label,Class\n"},
    "line 2 has a value with no column: 'b'": FLAT | {"labels.csv": "file,label\n0.jpg,a,b"},
    "line 3: .* cannot be a name": FLAT | {"labels.csv": 'file,label\n0.jpg,"a\n1.jpg,b'},
    "line 3: '0' is 'b' .* and 'a'": FLAT | {"labels.csv": "file,label\n0.jpg,a\n0,b"},
    "line 2: 'tarin' is not a split": FLAT | {"labels.csv": "file,label,split\n0.jpg,a,tarin"},
    "line 2: '0.png' could be": classes(a=1, b=1) | {"labels.csv": "file,label\n0.png,a"},
    "first is '7', line 2": {"007.jpg": 0, "labels.csv": "file,label\n7,a"},
    "2 images of class 'b' that are not": FLAT | {"labels.csv": "file,label\n0,a\nx,b\ny,b"},
    "line 2 has '2' under 'a'": FLAT | {"_classes.csv": "filename,a,b\n0.jpg,2,0"},
    "no image a single label": FLAT | {"_classes.csv": "filename,a,b\n0.jpg,1,1"},
    "Cannot read .*info.labels": FLAT | {"info.labels": "{"},
    'no list of "files"': FLAT | {"info.labels": "[]"},
    'entry 1 has no "path"': FLAT | {"info.labels": '{"files": [3]}'},
}


@pytest.mark.parametrize("message", REFUSED)
def test_anything_else_is_refused_with_its_cause(tmp_path, message):
    with pytest.raises(InputError, match=message):
        list_task(write(tmp_path, REFUSED[message]))


def test_inside_a_split_a_class_may_be_called_like_one(tmp_path):
    rows = [("bus", "train"), ("train", "train"), ("train", "val"), ("bus", "test"), ("train", "test")]
    found = list_task(write(tmp_path, laid_out("{side}/{label}/{i}.jpg", rows)))
    assert sorted((s.label, s.split) for s in found.samples) == sorted(rows)
    assert len(found.warnings) == 1 and "train/train is taken as a class" in found.warnings[0]


def test_a_no_break_space_makes_no_second_class(tmp_path):
    rows = "file,label\n0.jpg,bean rust\n1.jpg,bean\xa0rust\n"
    found = list_task(write(tmp_path, {"0.jpg": 0, "1.jpg": 1, "labels.csv": rows}))
    assert [s.label for s in found.samples] == ["bean rust"] * 2


def test_rows_and_images_that_do_not_pair_are_listed(tmp_path):
    rows = 'file,label,group\n0.jpg,"a,b",p\n0.jpg,"a,b",p\n1.jpg,\nother/2.png,=1+1\nb/3.png,=1+1\n'
    found = list_task(write(tmp_path, {"0.jpg": 0, "1.jpg": 1, "b/2.png": 2, "b/3.png": 3, "labels.csv": rows}))
    assert [(s.label, s.group) for s in found.samples] == [("a,b", "p"), ("=1+1", "")]
    assert {os.path.relpath(path, tmp_path): reason for path, reason in found.skipped.items()} == {
        "1.jpg": "It has no label in labels.csv, line 4.",
        "other/2.png": "No such image, though line 5 of labels.csv names it.",
        "b/2.png": "It has no row in labels.csv.",
    }


def test_what_is_left_out_of_class_folders_is_named(tmp_path):
    files = {"train/a/clip.mov": "", "train/a/0.xml": "", "train/cover.jpg": 9, "train/new/": None, "test/1.jpg": 8}
    found = list_task(write(tmp_path, classes("train/", a=2, A=2) | files))
    assert sorted(found.skipped) == [f"{tmp_path}/train/a/clip.mov", f"{tmp_path}/train/cover.jpg"]
    for words in ("test have no class", "no images, and are left out: 'new'", "'A' and 'a' count as two"):
        assert any(words in warning for warning in found.warnings)


def test_a_lone_class_with_subfolders_is_not_taken_for_a_wrapper(tmp_path):
    found = list_task(write(tmp_path / "1", classes("train/", a=2, b=2) | classes("val/b/", mon=1, tue=1)))
    assert {s.label for s in found.samples} == {"a", "b"}
    found = list_task(write(tmp_path / "2", classes("good/", mon=2, tue=2) | {"bad/": None}))
    assert {s.label for s in found.samples} == {"good"}


def test_links_are_followed_but_not_in_circles(tmp_path):
    task, elsewhere = write(tmp_path / "task", classes(a=2)), write(tmp_path / "elsewhere", classes(b=2))
    links = {"b": elsewhere / "b", "a/loop": task, "a/up": tmp_path, "a/self": "self", "a/gone.jpg": "nowhere"}
    for name, target in links.items():
        (task / name).symlink_to(target)
    os.mkfifo(task / "a/pipe.jpg")
    found = list_task(task)
    assert [s.label for s in found.samples] == ["a", "a", "b", "b"]
    assert len(found.skipped) == 5


def test_zips_from_a_mac_and_from_powershell_keep_their_names_and_can_be_pickled(tmp_path):
    name = unicodedata.normalize("NFD", "불량").encode()
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w") as archive:
        archive.writestr("t/" + "x" * len(name) + "/0.png", photo(0))
        archive.writestr("t\\good\\1.png", photo(1))
    path.write_bytes(path.read_bytes().replace(b"x" * len(name), name))  # UTF-8 without its flag
    found = pickle.loads(pickle.dumps(list_task(path).samples))
    assert [s.label for s in found] == ["good", "불량"]
    assert str(found[0].source) == f"{path}/t/good/1.png"
    assert (load_pixels(found[1].source, 8) == load_pixels(photo(0), 8)).all()


def test_a_zip_that_cannot_be_used_says_why(tmp_path):
    path = zipped(write(tmp_path / "t", classes(a=2, b=2)))
    data = path.read_bytes()
    entry = data.index(b"PK\x01\x02")
    damaged = {
        "not a readable zip": data[:-30],
        "password": data[: entry + 8] + b"\x01" + data[entry + 9 :],
        "more than 1,000,000 files": data[:-10] + struct.pack("<I", 2**31) + data[-6:],
    }
    for message, content in damaged.items():
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            list_task(path)


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (tree, "MAX_FILES"),
        (tree, "MAX_DEPTH"),
        (samples, "MAX_CLASSES"),
        (labels, "MAX_LABEL_BYTES"),
        (tree, "MAX_UNPACKED_BYTES"),
    ],
)
def test_limits(tmp_path, monkeypatch, module, limit):
    folder = write(tmp_path / "t", LAYOUTS["csv and same names"][1])
    monkeypatch.setattr(module, limit, 1)
    for path in [zipped(folder), *[folder] * (limit != "MAX_UNPACKED_BYTES")]:
        with pytest.raises(InputError, match="limit"):
            list_task(path)


@pytest.mark.parametrize("unlabelled", ["test_private", "test", "holdout", "val_2024"])
def test_a_labelled_test_split_is_found_beside_unlabelled_ones(tmp_path, unlabelled):
    files = classes("train/", good=3) | classes("test_public/", 10, good=1, bad=2) | classes("", 20, **{unlabelled: 4})
    found = list_task(write(tmp_path, files))
    assert [(s.label, s.split) for s in found.samples if s.split != "train"] == [("bad", "test")] * 2 + [
        ("good", "test")
    ]
    assert found.warnings == [f"The 4 images in {tmp_path}/{unlabelled} have no class, so they are not used."]


def test_the_decode_cost_finds_one_large_file_among_many(tmp_path):
    files = {"train/a/17.png": encoded(Image.new("1", (500, 500))), "test/a/0.png": encoded(picture(0, 700))}
    found, large = list_task(write(tmp_path, classes("train/", a=1100, b=1100) | files)), f"{tmp_path}/train/a/17.png"
    assert found.costliest(32) == (found.decode_cost(32), large) == (decode_cost(large, 32), large)


def test_predict_lists_folders_and_zips_with_the_same_reader(tmp_path):
    folder = write(tmp_path / "t", {"10.jpg": 0, "9.PNG": 1, "a/1.webp": 2, "notes.txt": ""} | dict.fromkeys(LITTER, 3))
    for path in (folder, zipped(folder)):
        assert [str(s) for s in list_images([path])] == [f"{path}/{name}" for name in ("9.PNG", "10.jpg", "a/1.webp")]
    assert list(list_images([folder / "notes.txt"])) == [f"{folder}/notes.txt"]
