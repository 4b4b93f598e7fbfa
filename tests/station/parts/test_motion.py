"""Each part on a drawn belt is found once, whole, and near the middle."""

from dataclasses import replace

import numpy as np
import pytest
from belts import RATE, Belt, Thing, parts_in, row
from PIL import Image, ImageDraw

from edge_secl.errors import InputError
from edge_secl.station.parts.following import CUT_OFF
from edge_secl.station.parts.motion import MotionFinder
from edge_secl.station.sources.source import Frame


def cut_from(belt, ways, parts):
    """For each part, which of the belt's things its box holds, with little else."""
    found = []
    for part in parts:
        x, y, width, height = part.box
        held = [
            number
            for number, thing in enumerate(belt.things)
            if x - 1 <= thing.x + ways[part.frame] <= x + width - thing.size[0] + 1
            and y - 1 <= thing.y <= y + height - thing.size[1] + 1
            and width <= 1.2 * thing.size[0] + 5
            and height <= 1.2 * thing.size[1] + 5
        ]
        found += held if held and not part.error else [part]
    return found


def each_once(belt, ways, pictures=None):
    parts = parts_in(pictures or belt.run(ways))
    found = cut_from(belt, ways, parts)
    assert sorted(found, key=str) == sorted(range(len(belt.things)), key=str)
    return parts


def test_a_part_is_cut_where_it_is_nearest_the_middle_and_handed_over_at_once():
    pictures, finder = Belt(row(1)).run(range(0, 240, 8)), MotionFinder()
    seen = [finder.see(Frame(n, n / RATE, "", lambda x=picture: x)) for n, picture in enumerate(pictures)]
    (part,) = seen.pop(14)  # its centre is at 77 of 160
    assert (part.frame, part.time, any(seen), finder.end()) == (14, 14 / RATE, False, [])
    x, y, width, height = part.box
    assert part.image.tobytes() == pictures[14].crop((x, y, x + width, y + height)).tobytes()


@pytest.mark.parametrize("degrees", [0, 90, 180, 270, 35])
def test_any_direction(degrees):
    pictures = Belt(row(3, y=75), (180, 180)).run(range(0, 360, 8))
    parts = parts_in([x.rotate(degrees, Image.Resampling.BILINEAR).crop((27, 27, 153, 153)) for x in pictures])
    assert [part.error for part in parts] == [None] * 3
    assert all(
        abs(part.box.x + part.box.width / 2 - 63) + abs(part.box.y + part.box.height / 2 - 63) < 9 for part in parts
    )


BELTS = {
    "side by side": (Belt(row(3, y=14) + row(3, y=52, start=-53)), 8),
    "close behind each other": (Belt(row(6, 35, round=False)), 8),
    "crawling": (Belt(row(1, start=-32)), 1),
    "small and faster than their length": (Belt(row(4, 70, size=(8, 8)) + row(3, 90, 70, size=(8, 8))), 20),
    "in view for three frames": (Belt(row(3, 200)), 55),
    "nearly as large as the view": (Belt(row(2, 170, 6, -125, size=(120, 88), round=False)), 8),
    "dark on dark": (Belt(row(3, colour=(22, 22, 22)), colour=(45, 45, 45)), 8),
    "faint on white": (Belt(row(3, colour=(240, 240, 240)), colour=(205, 205, 205), grain=0.01), 8),
    "as bright as the belt": (Belt(row(3, colour=(120, 85, 80))), 8),
    "on a coarse texture": (Belt(row(3), grain=0.15), 8),
    "between wide rails of their colour": (Belt(row(3), rails=28, grain=0.08), 8),
    "with soft shadows": (Belt(row(3, y=10) + row(3, y=52), shadow=0.5), 8),
    "under a noisy camera": (Belt(row(3), noise=10), 8),
    "in a larger picture": (Belt(row(2, 200, 90, -120, size=(90, 70)), (480, 270)), 30),
}


@pytest.mark.parametrize("name", BELTS)
def test_parts_of_many_sorts(name):
    belt, speed = BELTS[name]
    each_once(belt, range(0, belt.size[0] - min(thing.x for thing in belt.things) + speed, speed))


LIGHTS = {
    "wavering": lambda n: 1 + 0.25 * np.sin(n / 4),
    "flickering": lambda n: 0.8 + 0.3 * (n % 2),
    "halved at once": lambda n: 1 if n < 17 else 0.5,
    "turning warm": lambda n: np.array([1.2, 1, 0.75]) if n > 17 else 1,
    "from one side": lambda n: 1 + 0.25 * np.sin(n / 3) * np.linspace(-1, 1, 160)[:, None],
    "a soft patch": lambda n: 1 - 0.4 * np.exp(-(((np.arange(160) - 5 * n + 40) / 30) ** 2))[:, None],
    "off at the start": lambda n: 0.0 if n < 2 else 1,
}


@pytest.mark.parametrize("name", LIGHTS)
def test_the_light_makes_no_part_and_hides_none(name):
    belt, ways = Belt(row(3, start=-70), rails=8), range(0, 360, 8)
    each_once(belt, ways, [belt.at(way, LIGHTS[name](n)) for n, way in enumerate(ways)])


def test_darkness_is_a_fault_and_a_part_that_lay_there_is_not_counted_again():
    belt, finder = Belt(row(1)), MotionFinder()
    lit = [belt.at(way) for way in [*range(0, 136, 8), 136, 136]]
    assert sum(len(finder.see(Frame(n, n / RATE, "", lambda x=x: x))) for n, x in enumerate(lit)) == 1
    with pytest.raises(InputError, match="too dark"):
        finder.see(Frame(19, 19 / RATE, "", lambda: belt.at(136, 0.03)))
    assert parts_in(belt.run(range(136, 240, 8)), finder, range(60, 73)) == []


def test_a_view_that_is_black_from_the_start_is_a_fault_until_a_part_shows_in_it():
    belt, finder = Belt(row(2), colour=(4, 4, 4)), MotionFinder()
    assert finder.see(Frame(0, 0.0, "", lambda: belt.at(0))) == []
    with pytest.raises(InputError, match="black from the start"):
        finder.see(Frame(1, 2.0, "", lambda: belt.at(0)))
    pictures = belt.run(range(32, 400, 8))  # which end with the belt empty again
    assert len(parts_in(pictures, finder, range(60, 60 + len(pictures)))) == 2


def journey(*stops, speed=8):
    """The belt goes to each way in turn. A list stands for itself."""
    ways = [0]
    for stop in stops:
        step = 0 if isinstance(stop, list) else speed if stop > ways[-1] else -speed
        ways += range(ways[-1] + step, stop + step, step) if step else stop
    return ways


JOURNEYS = {
    "stands at first": journey([0] * 30, 400),
    "stops briefly": journey(144, [144] * 10, 400),
    "stops for long": journey(152, [152] * 120, 400),
    "moves in steps": journey(64, [64] * 8, 128, [128] * 8, 192, [192] * 8, 400),
    "backs up a little": journey(160, 120, 400),
    "shuttles about the middle": journey(128, 96, 128, 96, 400),
    "backs parts out of view": journey(280, 120, 400),
    "backs up before any has left": journey(184, 104, 400),
    "brings parts back into view": journey(400, 200, 400),
}


@pytest.mark.parametrize("name", JOURNEYS)
def test_a_belt_that(name):
    each_once(Belt(row(3) + row(1, y=68, start=-80, size=(24, 24)), grain=0.08), JOURNEYS[name])


def test_a_belt_that_stops_short_of_the_middle_gets_its_verdict_while_it_stands():
    ways = journey(72, [72] * 60)
    (part,) = parts_in(Belt(row(1)).run([*ways, *range(72, 240, 8)]))
    assert ways[part.frame] == 72


def test_what_a_drawer_brings_in_is_a_new_part_each_time():
    assert len(parts_in(Belt(row(1)).run(journey(112, 0, 112, 0, 112, 0)))) == 3


def test_another_part_from_the_far_side_is_not_taken_for_one_that_comes_back():
    there, back = Belt(row(1)).run(range(0, 240, 8)), Belt(row(1, stain=True)).run(range(240, 0, -8))
    assert len(parts_in(there + back)) == 2


@pytest.mark.parametrize("looks", [{}, {"round": False, "colour": (20, 20, 25)}, {"stain": True}])
@pytest.mark.parametrize(("start", "pitch"), [(20, 60), (65, 60), (110, 40), (-15, 60)])
def test_parts_that_are_in_view_at_the_start(looks, start, pitch):
    each_once(Belt(row(4, pitch, start=start, **looks), rails=10), journey([0] * 3, 360, speed=6))


def test_a_part_that_is_leaving_at_the_start_or_entering_at_the_end_is_none():
    assert parts_in(Belt([Thing(140, 35), Thing(-100, 35)]).run(range(0, 96, 8))) == []


def test_parts_that_are_put_down_and_taken_away_are_judged_while_they_lie():
    empty, full = Belt([]).at(0), Belt([Thing(20, 20)]).at(0)
    parts = parts_in(([empty] * 5 + [full] * 20) * 2)
    assert [(part.frame, part.error) for part in parts] == [(13, None), (38, None)]


def test_a_part_over_the_edge_fails():
    assert [part.error for part in parts_in(Belt(row(2, y=85)).run(range(0, 300, 8)))] == [CUT_OFF] * 2


def test_a_flash_in_one_frame_is_no_part():
    pictures = Belt([]).run(range(0, 160, 8))
    ImageDraw.Draw(pictures[8]).rectangle((60, 30, 90, 60), "white")
    assert parts_in(pictures) == []


def test_a_part_with_a_stripe_of_the_belts_colour_is_one():
    belt, ways = Belt(row(2, round=False)), range(0, 300, 8)
    striped = Belt([*belt.things, *row(2, size=(2, 30), start=-36, colour=belt.colour, round=False)])
    each_once(belt, ways, striped.run(ways))


def test_parts_that_meet_and_part_again_stay_two():
    ways = range(0, 130, 4)
    pictures = [Belt([Thing(way - 30, 20, round=False), Thing(160 - way, 50, round=False)]).at(0) for way in ways]
    assert sorted((part.box.y < 35, part.box.height < 40) for part in parts_in(pictures)) == [
        (False, True),
        (True, True),
    ]


def test_frames_that_were_skipped_lose_no_part():
    belt, ways = Belt(row(4, 50)), range(0, 400, 8)
    numbers = [n for n in range(len(ways)) if n % 9 < 5]
    assert cut_from(belt, ways, parts_in([belt.at(ways[n]) for n in numbers], numbers=numbers)) == [0, 1, 2, 3]


def test_a_thing_that_is_left_in_view_becomes_background():
    belt, ways = Belt([*row(7, y=10), Thing(-530, 45)]), range(0, 700, 8)  # the last one's way leads over it
    left = [Thing(70, 60, (30, 20), (0, 0, 128), round=False)]
    pictures = [
        replace(belt, things=[replace(x, x=x.x - way) for x in left if way > 20] + belt.things).at(way) for way in ways
    ]
    thing, *others = cut_from(belt, ways, parts_in(pictures))
    assert (thing.box.y + thing.box.height // 2, others) == (70, list(range(8)))


def test_a_seam_right_across_the_belt_is_no_part():
    belt, ways = Belt(row(3), grain=0.4), range(0, 340, 8)
    belt.texture = np.tile(-1.0 * (np.arange(600) % 40 < 2), (100, 1))
    each_once(belt, ways)


def test_a_row_with_no_gaps_fails_for_as_long_as_it_runs():
    parts = parts_in(Belt(row(60, 27)).run(range(0, 1250, 10)))
    assert [part.error for part in parts] == [CUT_OFF] * 2  # one in three seconds


def test_parts_as_wide_as_the_belt_at_the_start():
    belt = Belt(row(3, y=12, size=(30, 76), round=False, colour=(30, 30, 160), start=60), rails=12)
    each_once(belt, range(0, 240, 8))


def test_a_camera_that_is_moved_or_set_to_another_size_finds_parts_again():
    first, ways = Belt(row(1), rails=10).run(range(0, 240, 8)), range(0, 800, 8)
    for belt in Belt(row(2, start=-540), rails=25), Belt(row(2, start=-540), (200, 100)):
        parts = [part for part in parts_in(first + belt.run(ways)) if not part.error]
        assert cut_from(belt, [0] * 30 + [*ways], parts[1:]) == [0, 1]
