"""Part of a frame, or several frames, are not one picture; a whole JPEG is, whatever a camera has added."""

import numpy as np
import pytest
from folders import encoded, picture
from PIL import Image

from edge_secl.data.images.pixels import load_pixels
from edge_secl.errors import ImageError

END = b"\xff\xd9"
KINDS = [("RGB", {}), ("L", {}), ("CMYK", {}), ("RGB", {"subsampling": 0}), ("RGB", {"restart_marker_rows": 1})]


def jpeg(mode="RGB", side=160, **options):
    return encoded(picture(0, side).convert(mode), "JPEG", **options)


def with_thumbnail(side):
    """In the EXIF block, as a camera puts it."""
    return jpeg(exif=b"Exif\0\0II*\0\x08\0\0\0\0\0\0\0\0\0" + jpeg(side=side))


@pytest.mark.parametrize("whole", [*(jpeg(mode, **options) for mode, options in KINDS), with_thumbnail(16)], ids=len)
def test_a_frame_that_ends_early_is_an_error(whole):
    for share, rest, size in [
        (0.6, END, 32),
        (0.9, b"\xff" * 99 + END, 32),
        (0.6, END + bytes(50), 16),
        (0.7, jpeg(side=40), 32),
    ]:
        with pytest.raises(ImageError, match=r"ends before its picture does|Copy it again"):
            load_pixels(whole[: int(share * len(whole))] + rest, size)


@pytest.mark.parametrize(("mode", "options"), [*KINDS, ("RGB", {"progressive": True})])
def test_a_whole_picture_that_ends_in_grey_is_read(mode, options):
    padded = picture(0, 160).convert(mode)
    padded.paste((128,) * len(mode), (0, 96, 160, 160))
    for rest in (b"", bytes(100), b"\0\0\0\x18ftypmp42" + END):
        assert (load_pixels(encoded(padded, "JPEG", **options) + rest, 32)[-1] > 0).all()


def test_a_video_points_to_watch():
    part = b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpeg() + b"\r\n"
    starts = [b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom", b"RIFF\0\0\0\0AVI LIST", b"YUV4MPEG2 W8 H8"]
    for data in (3 * jpeg(), 2 * jpeg("L"), 3 * jpeg(progressive=True), 3 * with_thumbnail(16), 3 * part, *starts):
        with pytest.raises(ImageError, match="edge-secl watch"):
            load_pixels(data, 32)


def test_a_preview_does_not_make_a_video():
    stereo = encoded(picture(0, 160), "MPO", save_all=True, append_images=[Image.new("RGB", (160, 160))])
    for data in (jpeg() + jpeg(side=40), with_thumbnail(160), stereo):
        assert np.array_equal(load_pixels(data, 32), load_pixels(jpeg(), 32))
