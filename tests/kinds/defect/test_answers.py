"""Scores, boxes and heat maps, by every way out."""

import json

import numpy as np
import onnxruntime
import pytest
from parts import plate, write_plates
from PIL import Image
from served import served
from typer.testing import CliRunner

import edge_secl
from edge_secl import Predictor
from edge_secl.cli import app
from edge_secl.core.framing import Box
from edge_secl.kinds.defect.answers import find_boxes
from edge_secl.kinds.defect.metrics import PixelScores, auroc

STAIN = (84, 76, 104, 96)


def run(*words, code=0):
    said = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert said.exit_code == code, said.output
    return said.stdout


def holds(box, x, y):
    return box["x"] < x < box["x"] + box["width"] and box["y"] < y < box["y"] + box["height"]


def test_a_flaw_fails_and_is_boxed_and_a_good_part_passes(inspecting):
    predictor = Predictor(inspecting)
    bad, good = predictor.predict(plate(300, STAIN)), predictor.predict(plate(0))
    assert (bad.label, bad.verdict, bad.heatmap) == ("defect", "fail", None)
    assert bad.score == bad.boxes[0]["score"] > 1 and holds(bad.boxes[0], 94, 86) and not holds(bad.boxes[0], 20, 20)
    assert (good.label, good.verdict, good.boxes, good.unknown) == ("good", "pass", [], False)


def test_a_black_frame_is_unknown_and_fails(inspecting):
    answer = Predictor(inspecting).predict(Image.new("RGB", (128, 128)))
    assert (answer.unknown, answer.verdict) == (True, "fail")


def test_boxes_are_in_the_whole_picture_when_a_region_is_seen(tmp_path, learn):
    def scene(seed, stain=None):
        picture = Image.new("RGB", (800, 400), (seed * 20 % 256, 0, 0))
        picture.paste(plate(seed, stain).resize((256, 256)), (500, 80))
        return picture

    scenes = ((scene(seed), "good") for seed in range(12))
    learn(scenes, tmp_path / "store", name="far", kind="defect", region="500,80,256,256", size=128)
    box = Predictor(tmp_path / "store").predict(scene(30, STAIN), "far").boxes[0]
    assert holds(box, 500 + 2 * 94, 80 + 2 * 86) and not holds(box, 540, 120)


def test_boxes_come_worst_first_and_join_cells_that_touch():
    heat = np.zeros((4, 8), np.float32)
    heat[0, 0], heat[1, 1], heat[3, 6] = 1.5, 1.25, 2
    found = [tuple(box.values()) for box in find_boxes(heat, Box(100, 10, 80, 40), 10)]
    assert found == [(160, 40, 10, 10, 2), (100, 10, 20, 20, 1.5)]


def test_an_exported_graph_gives_the_same_in_bare_onnxruntime(inspecting, tmp_path):
    run("export", "--task", "plates", "--store", inspecting, "-o", tmp_path / "plates.onnx")
    pictures, session = [plate(0), plate(300, STAIN)], onnxruntime.InferenceSession(tmp_path / "plates.onnx")
    wanted = ["score_plates", "map_plates", "logits_plates", "pass_plates"]
    scores, maps, logits, passed = session.run(wanted, {"image": np.stack(pictures)})
    for source in (inspecting, tmp_path / "plates.onnx"):
        found = [Predictor(source).predict(picture, heatmap=True) for picture in pictures]
        assert scores == pytest.approx([answer.score for answer in found], rel=1e-3)
        assert np.allclose(maps, [answer.heatmap["scores"] for answer in found], atol=1e-2)
    assert (logits.argmax(1).tolist(), passed.tolist()) == ([0, 1], [True, False])


def test_heat_maps_are_calm_on_a_good_part_and_keep_namesakes_apart(inspecting, plates, tmp_path):
    words = ["predict", plates / "test", plates / "train/good/000.png", "--store", inspecting, "--json", "--heatmaps"]
    lines = [json.loads(line) for line in run(*words, tmp_path / "maps").splitlines()]
    assert len(list((tmp_path / "maps").iterdir())) == len(lines) == 19
    assert lines[-1]["heatmap_file"] == str(tmp_path / "maps" / "000.heatmap.png")

    def change(name, original):
        return np.abs(np.asarray(Image.open(tmp_path / "maps" / name), int) - Image.open(plates / original)).max(2)

    assert change("000.heatmap.png", "train/good/000.png").mean() < 2
    assert change("right-200.heatmap.png", "test/right/200.png")[70:102, 78:110].mean() > 30
    for place, reason in ((plates / "test" / "maps", "among the pictures"), (inspecting / "maps", "in a store")):
        with pytest.raises(edge_secl.InputError, match=reason):
            run(*words, place)


def test_eval_gives_figures_by_kind_of_flaw(inspecting, plates, tmp_path):
    found = edge_secl.evaluate(plates, inspecting)
    assert (found["auroc"], found["caught"], found["located"], found["skipped"]) == (1, 1, 1, [])
    assert found["rejected"] <= 0.2 and found["pixel_auroc"] > 0.9
    assert found["flaws"] == {kind: {"images": 4, "auroc": 1, "caught": 1} for kind in ("left", "right")}
    assert "Caught    100.0%" in run("eval", "--task-dir", plates, "--store", inspecting)

    write_plates(tmp_path / "swapped" / "fine", [300], stain=STAIN)
    write_plates(tmp_path / "swapped" / "dented", [0])
    found = edge_secl.evaluate(tmp_path / "swapped", inspecting, name="plates", good="fine", output=tmp_path / "s.html")
    assert (found["auroc"], found["caught"], found["rejected"], found["pixel_auroc"]) == (0, 0, 1, None)
    assert {(x["label"], x["suggested"]) for x in found["mistakes"]} == {("fine", "defect"), ("dented", "good")}
    sheet = (tmp_path / "s.html").read_text()
    assert "False alarm" in sheet and "Missed" in sheet and sheet.count("data:image/jpeg") == 2


def test_the_two_aurocs_agree_with_counting_pairs():
    random = np.random.default_rng(0)
    good, bad = random.uniform(0.5, 1.2, 60).round(1), random.uniform(0.8, 2, 40).round(1)
    counted = np.mean((bad[:, None] > good) + (bad[:, None] == good) / 2)
    pixels = PixelScores()
    pixels.add(np.concatenate([good, bad]), np.arange(100) >= 60)
    assert auroc(good, bad) == pytest.approx(counted) == pixels.auroc()


def test_the_service_answers_with_score_and_boxes(inspecting, plates):
    picture = plates / "test" / "left" / "200.png"
    with served(inspecting) as (client, _):
        answer = client.post("/predict", content=picture.read_bytes()).json()
        outputs = client.get("/v2/models/edge_secl").json()["outputs"]
    expected = Predictor(inspecting, threads=1).predict(picture)
    assert (answer["verdict"], answer["boxes"], answer["heatmap"]) == ("fail", expected.boxes, None)
    assert {"name": "map_plates", "datatype": "FP32", "shape": [-1, 8, 8]} in outputs


def test_status_and_the_report_say_what_it_rejects(inspecting, tmp_path):
    assert "rejects about 5% of good parts" in run("status", "--store", inspecting)
    run("report", "--store", inspecting, "-o", tmp_path / "report.html")
    assert "rejects about 5% of good parts" in (tmp_path / "report.html").read_text()
