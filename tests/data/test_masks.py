"""Annotation is skipped and listed; photographs and drawings never are, whatever they are called."""

import numpy as np
import pytest
from folders import encoded, picture, write, zipped
from PIL import Image, ImageDraw

from edge_secl.data.labels.listing import list_task

NAMES = ("good", "cracked")


def drawing(i, ink=255):
    """Blank for a good part."""
    image = Image.new("L", (96, 96))
    if i % 2:
        ImageDraw.Draw(image).ellipse((i, 10, 40 + i, 50), ink)
    return image


def photo(i):
    return encoded(picture(i, 96), "JPEG")


def mask(i):
    return encoded(drawing(i))


def files(pattern, content, numbers=range(16)):
    return {pattern.format(i=i, label=NAMES[i % 2]): content(i) for i in numbers}


def names(root, sources):
    return {str(source).removeprefix(f"{root}/") for source in sources}


ANNOTATED = {
    "another extension": ("{label}/{i}.jpg", "{label}/{i}.png", mask),
    "a word after": ("{label}/part ({i}).png", "{label}/part ({i})_mask_1.png", mask),
    "a word before": ("{label}/{i}.png", "{label}/gt_{i}.bmp", lambda i: encoded(drawing(i).convert("1"), "BMP")),
    "any word": ("{label}/{i}.jpg", "{label}/{i}-fehler.png", lambda i: encoded(drawing(i, 1))),
    "a word each": ("{label}/image{i}.png", "{label}/mask{i}.png", lambda i: encoded(drawing(i).convert("P"))),
    "jpeg": ("{label}/{i}.jpg", "{label}/{i}_label.jpg", lambda i: encoded(drawing(i).convert("RGB"), "JPEG")),
    "16 bits": ("{label}/{i}.jpg", "{label}/{i}.png", lambda i: encoded(Image.fromarray(np.uint16(drawing(i, 3))))),
    "in each class": ("{label}/images/{i}.png", "{label}/annotations/{i}.png", mask),
    "below each class": ("{label}/{i}.png", "{label}/{label} GT/{i}.png", mask),
    "beside the classes": ("{label}/{i}.jpg", "Masks/{i}_segmentation.png", mask),
    "a second tree": ("JPEGImages/{label}/{i}.jpg", "SegmentationClass/{label}/{i}.png", mask),
    "beside the splits": ("train/{label}/{i}.png", "ground_truth/{label}/{i}_mask.png", mask),
    "a split's own": ("train_images/{label}/{i}.png", "train_masks/{label}/{i}.png", mask),
}


@pytest.mark.parametrize("kind", ANNOTATED)
def test_masks_are_skipped_and_listed(tmp_path, kind):
    photos, masks = files(ANNOTATED[kind][0], photo), files(*ANNOTATED[kind][1:])
    folder = write(tmp_path / "task", photos | masks)
    for root in (folder, zipped(folder)):
        listing = list_task(root)
        assert names(root, (s.source for s in listing.samples)) == set(photos)
        assert {s.label for s in listing.samples} == set(NAMES)
        assert names(root, listing.skipped) == names(root, listing.masks) == set(masks)
        assert len(listing.warnings) == (1 if kind == "beside the classes" else 0)


def test_a_set_for_defects_lists_without_its_ground_truth(tmp_path):
    photos = files("train/good/{i:03}.png", photo) | files("test/{label}/{i:03}.png", photo)
    masks = files("ground_truth/cracked/{i:03}_mask.png", mask, range(1, 16, 2))
    listing = list_task(write(tmp_path, photos | masks | {"license.txt": ""}))
    assert {(s.label, s.split) for s in listing.samples} == {("good", "train"), ("good", "test"), ("cracked", "test")}
    assert names(tmp_path, listing.masks) == set(masks) and not listing.warnings


KEPT = {
    "faces": ("", files("mask/{i}.png", photo) | files("no_mask/{i}.png", photo) | files("labels/{i}.png", photo)),
    "drawings": ("", files("mask/{i}.png", mask) | files("hat/{i}.png", mask) | files("hat/{i}_b.png", mask)),
    "copies": ("", files("{label}/{i}.jpg", photo) | files("{label}/{i}_flipped.jpg", photo)),
    "a dark frame": ("", files("{label}/{i}.jpg", photo) | {"good/0_2.png": mask(0)}),
    "sketches": ("look like masks", files("photo/{i}.jpg", photo) | files("sketch/{i}.png", mask)),
    "depth": (
        "come in pairs",
        files("{label}/{i}.jpg", photo) | files("{label}/{i}.png", lambda i: encoded(picture(i, 96).convert("L"))),
    ),
    "people": ("come in pairs", files("{label}/{i}.jpg", photo) | files("{label}/{i}_mask.jpg", photo)),
}


@pytest.mark.parametrize("kind", KEPT)
def test_what_is_not_proved_a_mask_is_kept(tmp_path, kind):
    words, content = KEPT[kind]
    listing = list_task(write(tmp_path, content))
    assert names(tmp_path, (s.source for s in listing.samples)) == set(content)
    assert [words in warning for warning in listing.warnings] == ([True] if words else [])


def test_a_photograph_among_the_masks_is_kept(tmp_path):
    content = files("a/{i}.jpg", photo, range(40)) | files("a/{i}.png", mask, range(40))
    listing = list_task(write(tmp_path, content | {"a/17.png": encoded(picture(99, 96))}))
    assert len(listing.samples) == 41 and f"{tmp_path}/a/17.png" not in listing.skipped


def test_a_table_finds_the_photograph_and_may_say_that_a_mask_is_none(tmp_path):
    rows = "id,label\n" + "".join(f"{i},{NAMES[i % 2]}\n" for i in range(16)) + "masks/3.png,cracked\n"
    photos = files("images/{i}.png", photo)
    listing = list_task(write(tmp_path, photos | files("masks/{i}.png", mask) | {"train.csv": rows}))
    assert names(tmp_path, (s.source for s in listing.samples)) == {*photos, "masks/3.png"}
    assert len(listing.skipped) == len(listing.masks) == 15
