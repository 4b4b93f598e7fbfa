"""The one decoder: every file form gives the picture that a person sees, or an error that names the cause."""

import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import png
import pytest
from folders import encoded
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support import DATA, ROOT, needs_data, seen_by

from edge_secl import Predictor
from edge_secl.core.framing import Framing, Size
from edge_secl.data.images.pixels import decode_cost, load_pixels
from edge_secl.errors import ImageError, ImageTooLargeError

UNDO = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
UNDO |= {7: "TRANSVERSE", 8: "ROTATE_270"}


def scene(width=90, height=60):
    coarse = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def documented(image, size=32):
    return np.asarray(image.convert("RGB").resize((size, size), Image.BILINEAR))


def gap(a, b):
    return np.abs(a.astype(int) - b).max()


def oriented(image, orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(image.transpose(Image.Transpose[UNDO[orientation]]) if orientation > 1 else image, kind, exif=exif)


@given(st.integers(1, 255), st.integers(1, 700), st.sampled_from(["JPEG", "PNG"]), st.sampled_from(["RGB", "L"]))
def test_an_ordinary_picture_is_exactly_the_documented_line(width, height, kind, mode):
    data = encoded(scene(width, height).convert(mode), kind)
    assert np.array_equal(load_pixels(data, 32), documented(Image.open(io.BytesIO(data))))


def test_a_path_bytes_an_image_and_an_array_give_the_same_pixels(tmp_path):
    scene().save(path := tmp_path / "really a PNG.JPG", "PNG")
    for form in (path, str(path), path.read_bytes(), scene(), np.asarray(scene())):
        assert np.array_equal(load_pixels(form, 32), documented(scene()))


@pytest.mark.parametrize("kind", ["BMP", "TIFF", "PPM", "WEBP", "MPO", "JPEG"])
def test_formats(kind):
    options = {"MPO": {"save_all": True, "append_images": [scene().rotate(180)]}, "WEBP": {"lossless": True}}
    data = encoded(scene(), kind, **options.get(kind, {}))
    assert gap(load_pixels(data, 32), documented(scene())) <= (25 if kind in ("MPO", "JPEG") else 0)


def test_heic_is_read_with_its_plugin_and_named_without(tmp_path):
    import pillow_heif

    pillow_heif.from_pillow(scene(128, 96)).save(path := tmp_path / "IMG_1.HEIC", quality=95)
    assert gap(load_pixels(path, 32), documented(scene(128, 96))) < 25
    script = (
        "import sys; sys.modules['pillow_heif'] = None; import edge_secl.data.images.pixels as p; p.load_pixels(%r, 8)"
    )
    done = subprocess.run([sys.executable, "-c", script % str(path)], capture_output=True, text=True, cwd=ROOT)
    assert "ImageError" in done.stderr and "pip install pillow-heif" in done.stderr


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(orientation):
    for kind, most in (("PNG", 0), ("TIFF", 0), ("JPEG", 25)):
        assert gap(load_pixels(oriented(scene(), orientation, kind), 32), documented(scene())) <= most
    large = scene(400, 300)
    assert gap(load_pixels(oriented(large, orientation, "PNG"), 32), documented(large)) <= 1


def test_all_orientations_predict_alike(learned, tasks):
    photo, predictor = Image.open(tasks["fasteners"] / "test/bolt/000.jpg").crop((0, 10, 160, 150)), Predictor(learned)
    answers = [predictor.predict(oriented(photo, orientation, "PNG"), "fasteners") for orientation in range(1, 9)]
    assert all(answer == answers[0] for answer in answers)
    assert np.array_equal(seen_by(predictor, encoded(photo)), documented(photo, predictor.first.framing.size.width))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_broken_exif_does_not_lose_the_photo_or_its_orientation():
    plain = load_pixels(encoded(scene(), "JPEG"), 32)
    for junk in (b"Exif\0\0not a TIFF header", b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0II*\0\x08\0\0\0\x09\0"):
        assert np.array_equal(load_pixels(encoded(scene(), "JPEG", exif=junk), 32), plain)
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 3, 0x011A, 2, 4, b"abc\0", 0)  # text where a ratio belongs
    data = encoded(scene().rotate(180), exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    with pytest.raises((TypeError, ValueError, struct.error)):
        ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert np.array_equal(load_pixels(data, 32), documented(scene()))


@pytest.mark.parametrize(("kind", "order"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("TIFF", "<i4")])
def test_sixteen_bits_are_scaled_by_the_range_given_and_never_by_the_image(kind, order):
    grey = np.asarray(scene(32, 32).convert("L")).astype(int) // 2
    full, twelve = (encoded(Image.fromarray(np.rint(grey * top / 255).astype(order)), kind) for top in (65535, 4095))
    assert np.array_equal(load_pixels(full, 32)[..., 1], grey)
    assert np.array_equal(load_pixels(twelve, Framing(Size(32, 32), 0, 4095))[..., 1], grey)
    assert load_pixels(twelve, 32).max() <= 8


def test_twelve_bit_colour_follows_the_range_too():
    png.Writer(1, 1, greyscale=False, bitdepth=16).write(file := io.BytesIO(), [[4095, 2048, 0]])
    assert gap(load_pixels(file.getvalue(), Framing(Size(1, 1), 0, 4095)), np.array([255, 128, 0])) <= 16


def test_palette_cmyk_and_alpha_become_rgb_before_the_resize():
    for mode, kind in (("P", "PNG"), ("P", "GIF"), ("1", "PNG"), ("CMYK", "TIFF")):
        assert np.array_equal(load_pixels(encoded(scene().convert(mode), kind), 32), documented(scene().convert(mode)))
    assert gap(load_pixels(encoded(scene().convert("CMYK"), "JPEG"), 32), documented(scene())) < 25
    for mode in ("RGBA", "LA"):
        for hidden in ("black", "red"):
            clear = Image.new(mode, (9, 9), hidden)
            clear.putalpha(0)
            assert (load_pixels(encoded(clear), 4) == 255).all()


@needs_data
def test_all_of_pngsuite_agrees_with_another_decoder():
    paths = sorted((DATA / "pngsuite").glob("*.png"))
    assert len(paths) > 150
    for path in paths:
        reader = png.Reader(bytes=path.read_bytes())
        reader.preamble()
        reader.sbit = None  # a hint on precision, which does not change the picture
        width, height, rows, info = reader.asRGBA()
        rgba = np.array([list(row) for row in rows]).reshape(height, width, 4) / (2 ** info["bitdepth"] - 1)
        over_white = np.rint(255 * (rgba[..., :3] * rgba[..., 3:] + 1 - rgba[..., 3:])).astype(np.uint8)
        assert gap(load_pixels(path, 32), documented(Image.fromarray(over_white))) <= 2, path.name


def test_the_whole_of_a_long_picture_is_kept_unflipped_and_in_colour():
    strip = Image.new("RGB", (120, 640))
    strip.paste((255, 0, 0), (0, 600, 60, 640))
    pixels = load_pixels(encoded(strip), 32)
    assert pixels[-1, 0].tolist() == [255, 0, 0]
    assert not pixels[:28].any() and not pixels[:, 18:].any()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF"])
def test_a_truncated_file_is_an_error(kind):
    data = encoded(scene(200, 200), kind)
    with pytest.raises(ImageError, match="Copy it again"):
        load_pixels(data[: len(data) * 2 // 3], 32)


def test_other_faults_are_named(tmp_path):
    faults = [(b"", "empty"), (b"%!PS-Adobe-3.0 EPSF", "Not an image"), (tmp_path / "gone.jpg", "No such file")]
    faults += [(Image.new("F", (2, 2)), "Floating"), (Image.new("L", (0, 2)), "no pixels"), (None, "NoneType")]
    for image, words in [*faults, (np.zeros((4, 4, 3)), "uint8")]:
        with pytest.raises(ImageError, match=words):
            load_pixels(image, 32)


@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "GIF"]), st.integers(0, 200), st.binary(min_size=1, max_size=4))
def test_damaged_bytes_give_pixels_or_an_image_error(kind, place, damage):
    data = encoded(scene(), kind)
    try:
        shape = load_pixels(data[:place] + damage + data[place + len(damage) :], 8, memory=20 << 20).shape
    except ImageError:
        return
    assert shape == (8, 8, 3)


def claiming(width, height):
    data = encoded(scene())
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_too_large_is_told_from_the_header_and_is_not_corrupt():
    with pytest.raises(ImageTooLargeError, match=r"25000 × 12000 pixels is too large for the memory.* 900 MiB"):
        load_pixels(claiming(25000, 12000), 128, memory=900 << 20)
    with pytest.raises(ImageTooLargeError, match="limit is 1,000,000,000"):
        load_pixels(claiming(50000, 50000), 128)


def test_a_jpeg_panorama_is_decoded_at_reduced_scale():
    data = bytearray(encoded(Image.new("L", (8, 8), 128), "JPEG"))
    frame, scan = data.index(b"\xff\xc0"), data.index(b"\xff\xda")
    data[frame + 5 : frame + 9] = struct.pack(">HH", 12000, 25000)
    data[scan + 10 : -2] = b"\x28\xa2\x8a" * (25000 * 12000 // 64 // 4)  # four empty blocks, of six bits each
    assert (load_pixels(bytes(data), 128, memory=20 << 20) == 128).all()


PEAK = """
import re, sys
from pathlib import Path
from edge_secl.core.framing import Framing, Size, framed
from edge_secl.data.images.pixels import decode_cost, load_pixels
def kib(name): return int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])
decode_cost(sys.argv[1], 128)
before = kib("VmRSS")
load_pixels(sys.argv[1], 128)
print((kib("VmHWM") - before) * 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "PNG", {"compress_level": 1}),
        ("LA", "PNG", {"compress_level": 1}),
        ("I;16", "TIFF", {}),
        ("I", "TIFF", {}),
        ("RGB", "WEBP", {"method": 0}),
    ],
)
def test_the_cost_from_the_header_bounds_the_real_peak_closely(tmp_path, mode, kind, options):
    Image.new(mode, (2400, 1800)).save(path := tmp_path / "photo", kind, **options)
    peak = int(subprocess.run([sys.executable, "-c", PEAK, path], capture_output=True, check=True, cwd=ROOT).stdout)
    assert peak <= decode_cost(path, 128) <= 1.5 * peak + (4 << 20)
