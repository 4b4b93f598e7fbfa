"""Each kind of flaw is caught and named, on the pretrained ResNet-18, and a small drift is no flaw."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

import edge_secl
from edge_secl.features.nudges import Nudge, nudged

PLACES = ((40, 40), (136, 40), (40, 136))  # of a board's three screws; the fourth corner has none


def board(seed, screws=PLACES, colour=(60, 130, 80), scratch=False, play=1):
    """`play` is the pixels by which a screw may lie off its place. The board may by twice that."""
    random = np.random.default_rng(seed)
    picture, (right, down) = Image.new("RGB", (192, 192), colour), random.integers(-2 * play, 2 * play + 1, 2)
    pen = ImageDraw.Draw(picture)
    for x, y in np.add(screws, (right, down)) + random.integers(-play, play + 1, (len(screws), 2)):
        pen.ellipse((x - 14, y - 14, x + 14, y + 14), (200, 200, 205), (90, 90, 90), 2)
        pen.line((x - 8, y, x + 8, y), (40, 40, 40), 3)
    if scratch:
        pen.line((80, 90, 104, 104), (20, 70, 35), 2)
    return (np.asarray(picture) + random.normal(0, 5, (192, 192, 1))).clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def predictor(tmp_path_factory, pretrained):
    store, boards = tmp_path_factory.mktemp("boards"), [(board(seed), "good") for seed in range(24)]
    edge_secl.learn(boards, store, name="boards", kind="defect", trunk=pretrained, size=192)
    return edge_secl.Predictor(store)


@pytest.mark.parametrize(
    ("flaw", "reason", "place"),
    [
        ({"screws": PLACES[:2]}, "amount_flaw", PLACES[2]),
        ({"screws": (*PLACES[:2], (136, 136))}, "layout_flaw", (136, 136)),
        ({"scratch": True}, "surface_flaw", (92, 97)),
        ({"colour": (60, 110, 150)}, "colour_flaw", (96, 96)),
    ],
)
def test_the_reason_says_what_is_wrong_and_a_box_where(predictor, flaw, reason, place):
    answer = predictor.predict(board(100, **flaw))
    assert answer.verdict == "fail" and f"{max(answer.evidence, key=answer.evidence.get)}_flaw" == reason
    assert answer.reason == ("unknown" if answer.unknown else reason) and answer.score == max(answer.evidence.values())
    assert any(0 <= place[0] - x["x"] <= x["width"] and 0 <= place[1] - x["y"] <= x["height"] for x in answer.boxes)


def test_good_parts_pass_after_a_small_drift(tmp_path, pretrained):
    boards = [(board(seed, play=2), "good") for seed in range(24)]
    edge_secl.learn(boards, tmp_path, name="boards", kind="defect", trunk=pretrained, size=192)
    predictor, drift = edge_secl.Predictor(tmp_path), Nudge((0.93, 0.9, 0.87), (0.03, 0.03), 2)
    verdicts = [predictor.predict(nudged(board(seed, play=2), drift)).verdict for seed in range(100, 120)]
    assert verdicts.count("fail") <= 2


def test_too_many_loose_things_fail_though_each_is_good_and_may_lie_anywhere(tmp_path, pretrained):
    def tray(seed, count=3):
        places = np.random.default_rng(seed).permutation(
            [(x, y) for x in range(32, 170, 42) for y in range(32, 170, 42)]
        )
        return board(seed, places[:count], play=2)

    trays = [(tray(seed), "good") for seed in range(30)]
    edge_secl.learn(trays, tmp_path, name="trays", kind="defect", trunk=pretrained, size=192)
    usual, crowded = (edge_secl.Predictor(tmp_path).predict(tray(100, count)) for count in (3, 9))
    assert usual.verdict == "pass" and crowded.evidence["amount"] > 1 and crowded.boxes
