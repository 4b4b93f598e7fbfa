"""A frame is decoded once, and made RGB only where a task looks. Neither may change a pixel."""

import av
import numpy as np
import pytest
from filming import encoded, film, lamp
from PIL import Image, ImageFile

import edge_secl
from edge_secl import Predictor
from edge_secl.core.framing import Box, Framing, Size
from edge_secl.data.images import video
from edge_secl.data.images.pixels import load_picture, load_pictures
from edge_secl.station.questions import Questions
from edge_secl.station.sources.source import Frame

BOXES = [Box(0, 0, 31, 17), Box(101, 53, 77, 60), Box(250, 141, 70, 39)]


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def decoded(form, size=(320, 180), aspect=1, turn=None):
    frame = av.VideoFrame.from_image(noise(*size)).reformat(format=form, dst_colorspace="itu709")
    return video.Decoded(frame, video.Display(aspect, turn), 0, 0)


@pytest.mark.parametrize("form", video._PLANES)
def test_a_part_of_a_frame_has_the_pixels_of_the_whole(form):
    frame = decoded(form)
    for boxes in ([box] for box in BOXES), [BOXES[1:]]:
        for framings in ([Framing(Size(96, 96), region=box) for box in each] for each in boxes):
            assert load_pictures(frame.unconverted(), framings) == load_pictures(frame.picture(), framings)


def test_a_frame_that_is_turned_stretched_or_of_an_odd_size_is_converted_whole():
    others = {"size": (321, 181)}, {"aspect": 1.5}, {"turn": Image.Transpose.ROTATE_90}
    assert [decoded("yuv420p", **how).unconverted() for how in others] == [None] * 3


def test_framings_that_need_a_jpeg_at_different_scales_get_what_each_would_alone():
    file = encoded(noise(640, 480))
    framings = [Framing(Size(16, 16)), Framing(Size(200, 200)), Framing(Size(16, 16), region=BOXES[1])]
    assert load_pictures(file, framings) == [load_picture(file, framing) for framing in framings]


def test_a_file_is_decoded_once_for_all_its_regions(learned, monkeypatch):
    predictor, file, decodings, prepare = (
        Predictor(learned),
        encoded(noise(320, 180), "BMP"),
        [],
        ImageFile.ImageFile.load_prepare,
    )
    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", lambda image: decodings.append(prepare(image)))
    questions = Questions(["lamps"], {str(i): box for i, box in enumerate(BOXES)})
    assert len(questions.answer(predictor, Frame(0, 0, "", lambda: file), 1 << 30)) == 3
    assert len(decodings) == 1


def test_watching_a_region_converts_little_more_and_answers_as_for_the_whole_picture(learned, tmp_path, monkeypatch):
    scene, box, converted, convert = noise(640, 360), Box(300, 100, 160, 160), [], video._rgb
    scene.paste(lamp("red"), box[:2])
    clip = film(tmp_path / "clip.mp4", [scene])
    expected = Predictor(learned).predict(next(video.read_video(clip, "")).picture(), "lamps", region=box)
    monkeypatch.setattr(video, "_rgb", lambda frame, *how: converted.append(frame.width) or convert(frame, *how))
    (answer,) = edge_secl.watch(clip, learned, tasks=["lamps"], regions={"lamp": box})
    assert answer.probabilities == pytest.approx(expected.probabilities, abs=1e-6)
    assert converted == [208]
