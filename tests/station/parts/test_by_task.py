"""Parts that a task of objects finds, and follows from box to box."""

import random

import numpy as np
import pytest
from belts import RATE, parts_in
from PIL import Image

from edge_secl import InputError, Predictor
from edge_secl.data.images.trays import SIZE, render_tray
from edge_secl.kinds.objects.answers import box_of
from edge_secl.station.parts import finder
from edge_secl.station.parts.following import Follower
from edge_secl.station.parts.track import Sight

BLANK = Image.new("RGB", (400, 200))


def followed(frames, numbers=None):
    """`frames` has each one's boxes. One with a fifth number is unsure."""
    follower, parts = Follower(0.5), []
    for number, boxes in zip(numbers or range(len(frames)), frames, strict=True):
        inside = [box for box in boxes if box[2] > 5 and box[0] < 395]
        corners = np.array([box[:4] for box in inside], float).reshape(-1, 4).clip(0, (400, 200, 400, 200))
        parts += follower.see(Sight(BLANK, number, number / RATE), corners, np.array([len(x) == 4 for x in inside]))
    return parts + follower.end()


def touching(way, count=12):
    return [(way - 40 * n - 40, y, way - 40 * n, y + 40) for n in range(count // 2) for y in (50, 90)]


def test_parts_that_touch_are_each_cut_out_in_the_middle_though_some_are_overlooked():
    rng = random.Random(0)
    parts = followed([[box for box in touching(way) if rng.random() > 0.1] for way in range(0, 660, 10)])
    assert len(parts) == 12 and not any(part.error for part in parts)
    assert all(abs(part.box.x + part.box.width / 2 - 200) <= 20 for part in parts)


def test_a_part_that_lies_still_is_judged_once_while_the_task_wavers_and_the_next_one_again():
    sure, unsure = [(50, 50, 90, 90)], [(51, 50, 90, 91, 0)]
    parts = followed([unsure] * 10 + [sure] * 10 + [unsure] * 30 + [[]] * 4 + [sure] * 10 + [[]] * 10 + [sure] * 10)
    assert [part.frame for part in parts] == [18, 82]


def test_a_box_in_one_frame_is_a_part_only_where_frames_are_few():
    frames = [[], [(150, 50, 190, 90)], [], [], []]
    assert (len(followed(frames)), len(followed(frames, range(0, 50, 10)))) == (0, 1)


@pytest.mark.parametrize("moving", [True, False])
def test_each_object_of_a_tray_is_one_part(finding, moving):
    tray, boxes = render_tray(["screw", "nut", "nut", "screw", "nut"], random.Random(3))
    floor, predictor, pictures = tray.getpixel((0, 0)), Predictor(finding), []
    for way in (ways := range(-SIZE.width, SIZE.width + 1, 16) if moving else [0] * 20):
        pictures.append(Image.new("RGB", SIZE, floor))
        pictures[-1].paste(tray, (way, 0))
    parts = parts_in(pictures, finder("trays", lambda: predictor))
    found = [(x.box.x + x.box.width / 2 - ways[x.frame], x.box.y + x.box.height / 2) for x in parts if not x.error]
    wanted = [(box.x + box.width / 2, box.y + box.height / 2) for _, box in boxes]
    assert len(parts) == 5
    for part in parts:
        assert part.box in [box_of(x) for x in predictor.predict(pictures[part.frame]).objects]
    assert np.linalg.norm(np.array(wanted)[:, None] - found, axis=2).min(1).max() < 8


@pytest.mark.parametrize(("name", "fault"), [("lamps", "takes a task that finds objects"), ("Motion", "has no task")])
def test_only_a_task_of_objects_finds_parts(learned, name, fault):
    with pytest.raises(InputError, match=fault):
        finder(name, lambda: Predictor(learned))
