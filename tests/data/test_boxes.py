"""Every form of box labels gives the same objects, or a message that names the file and line."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from edge_secl import InputError
from edge_secl.core.framing import Box, Framing, Size
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.boxes.listing import list_any, list_boxes
from edge_secl.data.labels.boxes.marks import Marked, within

WIDTH, HEIGHT = 200, 100
NAMES = ["no", "Schraube ö"]
BOXES = [("no", 20, 10, 40, 30), ("Schraube ö", 100, 50, 90, 50)]


def picture(path, size=(WIDTH, HEIGHT), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path, **options)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1), "utf-8")
    return path


def yolo_lines(boxes):
    rows = ((NAMES.index(name), x + w / 2, y + h / 2, w, h) for name, x, y, w, h in boxes)
    return "".join(f"{i} {x / WIDTH} {y / HEIGHT} {w / WIDTH} {h / HEIGHT}\n" for i, x, y, w, h in rows)


def coco_file(pictures, size=(WIDTH, HEIGHT)):
    """As Roboflow writes it, with a category that only groups the others."""
    marks = [(i, box) for i, boxes in enumerate(pictures.values()) for box in boxes]
    return {
        "categories": [{"id": i, "name": name} for i, name in enumerate(["parts", *NAMES])],
        "images": [{"id": i, "file_name": x, "width": size[0], "height": size[1]} for i, x in enumerate(pictures)],
        "annotations": [{"image_id": i, "category_id": NAMES.index(b[0]) + 1, "bbox": b[1:]} for i, b in marks],
    }


def voc_file(boxes, size=(WIDTH, HEIGHT)):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format
    objects = (
        f"<object><name>{n}</name><bndbox>{corners(x, y, x + w, y + h)}</bndbox></object>\n" for n, x, y, w, h in boxes
    )
    head = "<filename>renamed.jpg</filename><size><width>{}</width><height>{}</height></size>".format(*size)
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotation>\n{head}\n{"".join(objects)}</annotation>\n'


def labelme_file(boxes, size=(WIDTH, HEIGHT)):
    shapes = [{"label": n, "points": [[x + w, y + h], [x, y]], "shape_type": "rectangle"} for n, x, y, w, h in boxes]
    return {"shapes": shapes, "imagePath": "..\\old\\a.jpg", "imageWidth": size[0], "imageHeight": size[1]}


def ultralytics(root, split, name, boxes):
    picture(root / "images" / split / f"{name}.jpg")
    write(root / "labels" / split / f"{name}.txt", yolo_lines(boxes))
    write(root / "data.yaml", f"names:\n  0: no\n  1: {NAMES[1]}\n")


def roboflow_yolo(root, split, name, boxes):
    picture(root / split.replace("val", "valid") / "images" / f"{name}.JPG")
    write(root / split.replace("val", "valid") / "labels" / f"{name}.txt", yolo_lines(boxes).strip())
    write(root / "data.yaml", f"train: ../train/images\nnc: 2\nnames: {NAMES}\n")
    write(root / "README.roboflow.txt", "Exported.")


def cvat_yolo(root, split, name, boxes):
    picture(root / "obj_train_data" / f"{split}{name}.png")
    write(root / "obj_train_data" / f"{split}{name}.txt", yolo_lines(boxes))
    write(root / "obj.names", "\n".join(NAMES))
    with (root / f"{split}.txt").open("a") as listed:
        listed.write(f"data/obj_train_data/{split}{name}.png\n")


def coco(root, split, name, boxes):
    picture(root / f"{split}2017" / f"{name}.jpg")
    pictures = {"1.jpg": BOXES, "2.jpg": []} if split == "train" else {"1.jpg": boxes}
    write(root / "annotations" / f"instances_{split}2017.json", coco_file(pictures))


def roboflow_coco(root, split, name, boxes):
    picture(root / split / f"{name}.jpg")
    pictures = {"1.jpg": BOXES, "2.jpg": []} if split == "train" else {"1.jpg": boxes}
    write(root / split / "_annotations.coco.json", coco_file(pictures))


def voc(root, split, name, boxes):
    picture(root / "JPEGImages" / f"{split}{name}.jpg")
    picture(root / "SegmentationClass" / f"{split}{name}.png")
    write(root / "Annotations" / f"{split}{name}.xml", voc_file(boxes))
    (lists := root / "ImageSets" / "Main").mkdir(parents=True, exist_ok=True)
    with (lists / f"{split}.txt").open("a") as listed:
        listed.write(f"{split}{name}\n")


def labelme(root, split, name, boxes):
    picture(root / split / f"{name}.jpg")
    write(root / split / f"{name}.json", labelme_file(boxes))


LAYOUTS = [ultralytics, roboflow_yolo, cvat_yolo, coco, roboflow_coco, voc, labelme]


def laid_out(root, layout):
    for split, name, boxes in (("train", "1", BOXES), ("train", "2", []), ("val", "1", BOXES[1:])):
        layout(root, split, name, boxes)
    return root


def in_pixels(sample, size=(WIDTH, HEIGHT)):
    return [(mark.label, *np.rint(np.multiply(mark[1:], [*size, *size])).tolist()) for mark in sample.truth]


@pytest.mark.parametrize("saved", ["plain", "zipped", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_tools_export_gives_the_same_boxes(layout, saved, tmp_path):
    root = laid_out(tmp_path / "outer" / "parts", layout)
    for path in root.rglob("*.*") if saved.startswith("utf") else ():
        if path.suffix.lower() not in (".jpg", ".png"):
            path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(saved))
    listing = list_any(shutil.make_archive(tmp_path / "parts", "zip", root.parent) if saved == "zipped" else root)
    found = [(sample.split, in_pixels(sample)) for sample in listing.samples]
    assert found == [("train", BOXES), ("train", []), ("val", BOXES[1:])]
    assert (listing.objects, listing.skipped, listing.warnings) == (tuple(NAMES), {}, [])


def test_a_picture_with_no_label_file_is_skipped_and_so_are_labels_with_no_picture(tmp_path):
    root = laid_out(tmp_path, ultralytics)
    picture(lone := root / "images" / "train" / "3.jpg")
    orphan = write(root / "labels" / "val" / "2.txt", yolo_lines(BOXES))
    listing = list_any(root)
    assert len(listing.samples) == 3 and set(listing.skipped) == {str(lone), str(orphan)}


def test_polygons_become_boxes(tmp_path):
    corners = [20, 25, 40, 10, 60, 25, 40, 40]
    for form in ("yolo", "coco", "labelme"):
        picture(tmp_path / form / "a.jpg")
    write(tmp_path / "yolo" / "a.txt", "0 " + " ".join(map(str, np.divide(corners, [WIDTH, HEIGHT] * 4))))
    write(tmp_path / "yolo" / "classes.txt", "no\n")
    content = coco_file({"a.jpg": BOXES[:1]})
    content["annotations"][0] |= {"bbox": [], "segmentation": [corners]}
    write(tmp_path / "coco" / "result.json", content)
    pieces = ([[20, 10], [30, 10], [25, 20]], [[50, 30], [60, 40], [55, 40]])
    shapes = [{"label": "no", "points": points, "shape_type": "polygon", "group_id": 1} for points in pieces]
    shapes.append({"label": "no", "points": [[5, 5]], "shape_type": "point"})
    write(tmp_path / "labelme" / "a.json", labelme_file([]) | {"shapes": shapes})
    for form in ("yolo", "coco", "labelme"):
        listing = list_any(tmp_path / form)
        assert in_pixels(listing.samples[0]) == BOXES[:1]
    assert "1 shapes are left out" in listing.warnings[0]


@pytest.mark.parametrize("turned_by_tool", [True, False])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_box_stays_on_its_object_in_a_picture_that_exif_turns(orientation, turned_by_tool, tmp_path):
    stored, exif = Image.new("RGB", (WIDTH, HEIGHT)), Image.Exif()
    stored.paste("white", (20, 10, 60, 40))
    exif[0x0112] = orientation
    stored.save(tmp_path / "a.png", exif=exif)
    left, top, right, bottom = Image.fromarray(load_pixels(tmp_path / "a.png", Framing(Size(HEIGHT, WIDTH)))).getbbox()
    upright = [("no", left, top, right - left, bottom - top)]
    write(tmp_path / "a.xml", voc_file(upright, (HEIGHT, WIDTH)) if turned_by_tool else voc_file(BOXES[:1]))
    assert in_pixels(list_any(tmp_path).samples[0], (HEIGHT, WIDTH)) == upright


OUTSIDE, SHARES = [BOXES[0], ("no", 180, 10, 60, 30)], [BOXES[0], ("no", 0.1, 0.1, 0.25, 0.25)]
GOOD_LINE = "0 0.5 0.5 0.1 0.1\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", GOOD_LINE + "\n0 120 40 30 30", "a.txt, line 3: these look like pixels"),
        ("a.txt", GOOD_LINE + "2 0.5 0.5 0.1 0.1", "a.txt, line 2: there is no class 2"),
        ("a.txt", yolo_lines(OUTSIDE), "a.txt, line 2: the box lies outside"),
        ("a.txt", GOOD_LINE + "0 0.5 0.5 0.1", "a.txt, line 2: this cannot be read"),
        ("a.txt", GOOD_LINE + "0 0.5 0.5 nan 0.1", "a.txt, line 2: the box has a value that is no number"),
        ("a.txt", "no 0.5 0.5 0.1 0.1", "a.txt, line 1: this cannot be read. Expected a class id"),
        ("a.xml", voc_file(OUTSIDE), "a.xml, line 5: the box lies outside"),
        ("a.xml", voc_file(SHARES), "a.xml, line 5: the box is in shares"),
        ("a.xml", voc_file(BOXES)[:-30], "a.xml, line 5: this is not XML"),
        ("a.xml", voc_file(BOXES, (HEIGHT, WIDTH)), "turned or cut after it was labelled"),
        ("a.json", labelme_file(OUTSIDE), "a.json, line 19: the box lies outside"),
        ("all.json", coco_file({"a.jpg": OUTSIDE}), "all.json, line 37, annotation 2: the box lies outside"),
        ("all.json", coco_file({"a.jpg": BOXES}) | {"categories": []}, "annotation 1: there is no class 1"),
    ],
)
def test_a_wrong_label_is_named_by_its_file_and_line(name, content, message, tmp_path):
    picture(tmp_path / "a.jpg")
    write(tmp_path / "classes.txt", "\n".join(NAMES))
    write(tmp_path / name, content)
    with pytest.raises(InputError, match=message):
        list_any(tmp_path)


def test_class_folders_stay_classes_though_their_pictures_have_boxes(tmp_path):
    for name in ("cat/1", "cat/2", "dog/3", "dog/4"):
        picture(tmp_path / f"{name}.jpg")
        write(tmp_path / f"{name}.xml", voc_file(BOXES))
    listing = list_any(tmp_path)
    assert {sample.label for sample in listing.samples} == {"cat", "dog"} and not listing.objects
    assert "--kind objects" in listing.warnings[-1]
    assert list_boxes(tmp_path).objects == tuple(NAMES)


def test_labels_picks_one_coco_file_and_still_takes_a_table_of_classes(tmp_path):
    for name in ("a.jpg", "b.jpg"):
        picture(tmp_path / name)
    write(tmp_path / "old.json", coco_file({"a.jpg": BOXES}))
    write(tmp_path / "new.json", coco_file({"a.jpg": BOXES[:1]}))
    with pytest.raises(InputError, match="--labels"):
        list_any(tmp_path)
    assert in_pixels(list_any(tmp_path, "new.json").samples[0]) == BOXES[:1]
    write(tmp_path / "table.json", [{"file": f"{x}.jpg", "label": x, "annotations": 1} for x in "ab"])
    assert [sample.label for sample in list_any(tmp_path, "table.json").samples] == ["a", "b"]


def test_a_region_holds_the_objects_that_lie_mostly_in_it():
    marks = [Marked("in", 0.45, 0.0, 0.25, 0.5), Marked("out", 0.3, 0.0, 0.25, 0.5)]
    ((label, *box),) = within(marks, Box(100, 0, 100, 100), Size(WIDTH, HEIGHT))
    assert (label, box) == ("in", pytest.approx([0, 0, 0.4, 0.5]))
