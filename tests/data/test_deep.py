"""Pictures of more than 8 bits are scaled once, by what their values mean, and a range that hides them is refused."""

import io
import re
import struct
from itertools import product

import numpy as np
import png
import pytest
from folders import classes, encoded, picture, write
from PIL import Image, ImageDraw
from support import ROOT

from edge_secl import Predictor, Teacher
from edge_secl.core.framing import Framing, Size
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.listing import list_task
from edge_secl.data.labels.pairs import list_pairs
from edge_secl.data.splits.scan import scan
from edge_secl.errors import ImageError, InputError

GREY = np.asarray(picture(0, 32).convert("L")).astype(int)


def ranged(pixel_min=0, pixel_max=65535):
    return Framing(Size(32, 32), pixel_min, pixel_max)


def as_png(values):
    """Pillow writes no 16-bit colour."""
    writer = png.Writer(*values.shape[1::-1], greyscale=values.ndim == 2, bitdepth=16)
    writer.write(file := io.BytesIO(), values.reshape(len(values), -1).tolist())
    return file.getvalue()


def as_pgm(values, highest, magic=b"P5"):
    data = " ".join(map(str, values.ravel())).encode() if magic == b"P2" else values.astype(">u2").tobytes()
    return b"%s 32 32 %d\n%s" % (magic, highest, data)


def as_tiff(values, kind, white_is_zero=False):
    data, order = values.astype(kind).tobytes(), kind[0]
    tags = {256: 32, 257: 32, 258: 8 * int(kind[2]), 259: 1, 262: not white_is_zero, 273: 8, 278: 32, 279: len(data)}
    tags[339] = 2 if kind[1] == "i" else 1
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(("highest", "magic"), [(4095, b"P5"), (4095, b"P2"), (1023, b"P5"), (65535, b"P5")])
def test_a_pgm_gives_the_pixels_that_its_values_give_in_a_png(highest, magic):
    values = GREY * min(highest, 4095) // 255
    data = as_pgm(values, highest, magic)
    opened = Image.open(io.BytesIO(data))
    for framing, image in product((ranged(0, 4095), ranged(200, 900)), (data, opened)):
        assert np.array_equal(load_pixels(image, framing), load_pixels(as_png(values), framing))
    assert np.array_equal(load_pixels(data, 32), load_pixels(as_png(values), ranged(0, highest)))


@pytest.mark.parametrize(("highest", "coarseness"), [(4095, 1), (65535, 16)])
def test_a_deep_ppm_follows_the_range(highest, coarseness):
    colour = np.asarray(picture(0, 32)).astype(int)
    pixels = load_pixels(as_pgm(colour * 4095 // 255, highest, b"P6"), ranged(0, 4095))
    assert np.abs(pixels - colour).max() <= coarseness


def test_a_tiff_is_read_as_its_tags_say():
    for data, framing in [
        (as_tiff(65535 - 257 * GREY, "<u2", white_is_zero=True), ranged()),
        (as_tiff(4080 - 16 * GREY, "<u2", white_is_zero=True), ranged(0, 4080)),
        (as_tiff(255 - GREY, "<u1", white_is_zero=True), ranged()),
        (as_tiff(257 * GREY - 32768, "<i2"), ranged()),
        (as_tiff(257 * GREY - 32768, ">i2"), ranged()),
        (as_tiff(16 * GREY, "<i2"), ranged(0, 4080)),
        (as_tiff(4 * GREY - 500, "<i2"), ranged(-500, 520)),
    ]:
        assert np.array_equal(load_pixels(data, framing)[..., 0], GREY)
    for data in (as_tiff(GREY << 24, "<u4"), as_tiff(GREY - 200, "<i4")):
        with pytest.raises(ImageError, match="32 bits"):
            load_pixels(data, 32)


def test_a_cameras_array_is_as_the_same_picture_in_a_png():
    deep, colour = (16 * GREY).astype(np.uint16), np.asarray(picture(0, 32)).astype(np.uint16) * 16
    grey = GREY.astype(np.uint8)
    same = [(grey, encoded(Image.fromarray(grey))), (colour, as_png(colour)), (deep.T, as_png(deep.T))]
    same += [(array, as_png(deep)) for array in (deep, deep[..., None], deep.astype(">u2"))]
    for (array, data), framing in product(same, (ranged(), ranged(500, 4095))):
        assert np.array_equal(load_pixels(array, framing), load_pixels(data, framing))
    with list_pairs((array, "a") for array, _ in same) as listing:
        for sample, (_, data) in zip(listing.samples, same, strict=True):
            assert np.array_equal(load_pixels(sample.source, ranged(500, 4095)), load_pixels(data, ranged(500, 4095)))
    predictor = Predictor(ROOT / "tests/fixtures/store-1")
    assert all(predictor.predict(array) == predictor.predict(data) for array, data in same)
    for array in (GREY, grey[0], grey[:0], np.zeros((3, 8, 8), np.uint8), deep.astype(np.float16)):
        with pytest.raises(ImageError, match="uint8 or uint16"):
            predictor.predict(array)


def advice(folder, framing):
    try:
        scan(list_task(folder), framing)
    except InputError as error:
        return [str(error)]
    return []


@pytest.mark.parametrize(
    ("low", "high", "given", "words"),
    [
        (0, 4080, {}, "nearly black: their values run from 0 to 4080, .* with --pixel-max 4095.$"),
        (0, 1020, {"pixel_max": 16383}, "with --pixel-max 1023.$"),
        (0, 4080, {"pixel_max": 255}, "nearly white"),
        (0, 65280, {"pixel_max": 4095}, "with --pixel-max 65535.$"),
        (29350, 29860, {}, "nearly flat: .* 29350 to 29860, .* --pixel-min 29300 --pixel-max 29900.$"),
        (29350, 29860, {"pixel_max": 29900}, "with --pixel-min 29300.$"),
        (3000, 3255, {"pixel_max": 4095}, "--pixel-min 3000 --pixel-max 3300.$"),
        (-400, 620, {}, "--pixel-min -400 --pixel-max 700.$"),
    ],
)
def test_the_refusal_quotes_the_range_seen_and_ends_when_it_is_followed(tmp_path, low, high, given, words):
    for label, i in product("ab", range(3)):
        values = low + np.random.default_rng([ord(label), i]).integers(0, 256, (32, 32)) * (high - low) // 255
        values[0, :2] = low, high
        if 0 < low < 30000:
            values[5, 5:7] = 0, 65535  # dead pixels
        write(tmp_path, {f"{label}/{i}.tif": as_tiff(values, "<i2" if low < 0 else "<u2")})
    (warning,) = advice(tmp_path, ranged(**given))
    assert re.search(words, warning), warning
    advised = {f"pixel_{end}": int(value) for end, value in re.findall(r"--pixel-(\w+) (-?\d+)", warning)}
    assert not advice(tmp_path, ranged(**given | advised))


def test_a_lesson_of_nearly_black_pictures_is_refused(tmp_path, learn):
    store, dark = tmp_path / "store", 16 * GREY.astype(np.uint16)
    learn(write(tmp_path / "t", classes(a=3, b=3)), store, head="gaussian")
    with pytest.raises(InputError, match=r"nearly black.* --pixel-max 4095"):
        Teacher(store).teach(dark, "t", "a")
    with pytest.raises(InputError, match=r"nearly black.* --pixel-max 4095"):
        learn(write(tmp_path / "more", {"a/0.png": as_png(dark)}), store, name="t", extend=True)
    assert Predictor(store).version == 1


def test_a_12_bit_pgm_needs_no_advice(tmp_path):
    write(
        tmp_path,
        {
            f"{label}/{i}.pgm": as_pgm(16 * np.roll(GREY, 2 * ord(label) + i), 4095)
            for label, i in product("ab", range(2))
        },
    )
    assert not advice(tmp_path, ranged()) and not advice(tmp_path, ranged(0, 4095))


def test_a_thermal_task_is_learned_in_its_band(tmp_path, learn):
    def frame(i):
        spot, rng = Image.new("L", (48, 48)), np.random.default_rng(i)
        x, y = rng.integers(0, 30, 2).tolist()
        ImageDraw.Draw(spot).ellipse((x, y, x + 16, y + 16), fill=100 * (i % 2))
        return (29400 + rng.integers(0, 40, (48, 48)) + np.asarray(spot)).astype(np.uint16)

    write(tmp_path / "thermal", {f"{('cold', 'warm')[i % 2]}/{i}.png": as_png(frame(i)) for i in range(40)})
    learn(tmp_path / "thermal", tmp_path / "store", pixel_min=29300, pixel_max=29900, head="gaussian")
    predictor = Predictor(tmp_path / "store/model.onnx")
    assert [predictor.predict(frame(i)).label for i in range(40, 60)] == ["cold", "warm"] * 10
    assert Teacher(tmp_path / "store").teach(frame(60), "thermal", "cold").right == 1  # it fills little of the band
    more = write(tmp_path / "more", {"cold/0.png": as_png(frame(62))})
    assert (
        learn(more, tmp_path / "store", name="thermal", extend=True).lesson.items() >= {"images": 1, "right": 1}.items()
    )
