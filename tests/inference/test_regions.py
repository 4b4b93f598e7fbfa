"""Tasks that look at one part of a fixed camera's picture."""

import io
import json
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image, ImageOps
from served import served
from support import answers, cli, photos, seen_by

import edge_secl
from edge_secl import ImageError, InputError, Predictor
from edge_secl.core.framing import Box, Framing, Region, Size
from edge_secl.data.images.pixels import load_picture, load_pixels, picture_size
from edge_secl.kinds.answers import Question
from edge_secl.model.session import Session

PLACE = "200,40,160,160"


@pytest.fixture(scope="module")
def wide(tasks, tmp_path_factory):
    """`lamps`, with each picture at PLACE in a cluttered frame of 400 × 240."""
    root, rng = tmp_path_factory.mktemp("wide") / "lamps", np.random.default_rng(0)
    for path in tasks["lamps"].rglob("*.jpg"):
        frame = Image.fromarray(rng.integers(0, 256, (3, 5, 3), np.uint8)).resize((400, 240))
        frame.paste(Image.open(path), (200, 40))
        target = root / path.relative_to(tasks["lamps"]).with_suffix(".png")
        target.parent.mkdir(parents=True, exist_ok=True)
        frame.save(target, compress_level=1)
    return root


@pytest.fixture(scope="module")
def frames(wide):
    return sorted((wide / "test").rglob("*.png"))


@pytest.fixture(scope="module")
def fixed(wide, learn, tmp_path_factory):
    """A store whose one task has a region. Read only."""
    store = tmp_path_factory.mktemp("fixed") / "store"
    learn(wide, store, region=PLACE)
    return store


def test_a_region_learns_and_answers_as_the_crops_do(fixed, wide, frames, learned, tasks):
    crops = answers(learned, tasks["lamps"], "lamps")
    assert [Predictor(learned).predict(path, "lamps", region=PLACE).probabilities for path in frames] == crops
    assert [Predictor(fixed).predict(path, "lamps").label for path in frames] == [max(p, key=p.get) for p in crops]
    assert (
        edge_secl.evaluate(wide, fixed)["accuracy"] == edge_secl.evaluate(wide, learned, region=PLACE)["accuracy"] == 1
    )
    assert edge_secl.status(fixed)["tasks"][0]["region"]["x"] == 0.5


def test_a_smaller_stream_works_and_other_proportions_are_named(fixed, frames):
    for predictor in (Predictor(fixed), Predictor(fixed / "model.onnx")):
        assert predictor.predict(Image.open(frames[0]).resize((200, 120)), "lamps").label == "amber"
        with pytest.raises(ImageError, match=r"400 × 300.*400 × 240"):
            predictor.predict(Image.open(frames[0]).resize((400, 300)), "lamps")


def test_a_task_with_a_region_is_never_picked(wide, frames, tasks, learn, pretrained, discerning, tmp_path):
    store = tmp_path / "store"
    learn(wide, store, region=PLACE, trunk=pretrained, head="gaussian")
    assert "Give --task: lamps" in cli("predict", frames[0], "--store", store, code=2).stderr
    for name in ("fasteners", "copy"):
        edge_secl.merge(discerning, "fasteners", store, name=name)
        predictor, lamp = Predictor(store), photos(tasks["lamps"])[0]
        assert predictor.predict(lamp).task == "fasteners"
    session = onnxruntime.InferenceSession(store / "model.onnx")
    scores, unknown = session.run(["task_scores", "unknown"], {"image": seen_by(predictor, lamp)[None]})
    assert scores.argmax() == 1 and unknown.all()


def test_extend_keeps_the_region(fixed, wide, frames, tmp_path):
    store = shutil.copytree(fixed, tmp_path / "store")
    assert edge_secl.learn(wide, store, extend=True).view["region"]["picture_width"] == 400
    assert edge_secl.evaluate(wide, store)["accuracy"] == 1


def test_a_frame_takes_one_pass_for_each_region(learned, frames, monkeypatch):
    predictor, passes, call = Predictor(learned), [], Session.__call__
    questions = [
        Question(task, Box.parse(box)) for box in (PLACE, "0,0,99,99") for task in ("lamps", "fasteners", None)
    ]
    expected = [predictor.predict(frames[0], task, region=box) for task, box, _ in questions]
    monkeypatch.setattr(Session, "__call__", lambda self, x: passes.append("image" in x) or call(self, x))
    assert predictor.predict_frame(frames[0], questions) == expected and sum(passes) == 2


def test_the_service_takes_a_region(learned, frames):
    with served(learned) as (client, _):
        found = [client.post(f"/predict?region={box}", content=frames[0].read_bytes()) for box in (PLACE, "0,0,999,9")]
    assert found[0].json()["label"] == "amber" and not found[0].json()["unknown"]
    assert found[1].status_code == 400 and "outside this picture" in found[1].json()["error"]


def test_the_dry_run_draws_what_the_model_will_see(wide, trunk, tmp_path):
    words = (
        "learn",
        "--task-dir",
        wide,
        "--store",
        tmp_path / "store",
        "--trunk",
        trunk,
        "--region",
        PLACE,
        "--dry-run",
    )
    assert (
        json.loads(cli(*words, "--preview", tmp_path / "seen.png", "--json").stdout)["view"]["region"]["width"] == 0.4
    )
    sheet = Image.open(tmp_path / "seen.png")
    red, green, _ = sheet.getpixel((8 + 264 + 128, 272 + 128))  # the middle of the second class's pixels
    assert green > red + 80 and not (tmp_path / "store").exists()
    with pytest.raises(InputError, match="where it would be learned"):
        edge_secl.learn(wide, tmp_path / "store", trunk=trunk, dry_run=True, preview=wide / "seen.png")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("kind", "scale", "most"), [("PNG", 1, 0), ("TIFF", 1, 0), ("JPEG", 20, 12)])
def test_a_region_is_in_the_upright_picture(orientation, kind, scale, most, tmp_path):
    blocks = np.random.default_rng(0).integers(0, 256, (5, 8, 3), np.uint8)
    stored, exif = Image.fromarray(blocks).resize((80 * scale, 50 * scale), Image.BILINEAR), Image.Exif()
    exif[0x0112] = orientation
    stored.save(file := io.BytesIO(), "PNG", exif=exif, compress_level=0)
    upright = ImageOps.exif_transpose(Image.open(file))
    stored.save(path := tmp_path / "picture", kind, exif=exif)
    x, y, width, height = box = Box(*(scale * value for value in (5, 12, 40, 30)))
    expected = load_pixels(upright.crop((x, y, x + width, y + height)), Framing(Size(24, 16))).astype(int)
    for region in (box, Region.of(box, picture_size(str(path)))):
        framing = Framing(Size(24, 16), region=region)
        assert load_picture(path, framing).size == picture_size(str(path)) == upright.size
        assert np.abs(load_pixels(path, framing) - expected).max() <= most


def test_a_pixel_range_spreads_a_narrow_band():
    band = Image.fromarray(np.tile(np.array([0, 29300, 29600, 29900, 65535], np.uint16), (5, 1)))
    assert load_pixels(band, Framing(Size(5, 5), 29300, 29900))[0, :, 0].tolist() == [0, 0, 128, 255, 255]
