"""Boxes and counts, by every way out."""

import csv
import json
import random
import shutil
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from bridged import needs
from filming import film
from jinja2 import Template
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from served import served
from support import photos
from typer.testing import CliRunner

import edge_secl
from edge_secl import InputError, Predictor
from edge_secl.cli import app
from edge_secl.data.images.trays import SIZE, render_tray
from edge_secl.data.labels.boxes.listing import list_boxes
from edge_secl.kinds.objects.metrics import Tally
from edge_secl.station.outputs import discovery
from edge_secl.station.serial.device import open_device
from firmware_bridge.client import Client
from firmware_bridge.host import Host
from firmware_bridge.images import Format, WireImage
from firmware_bridge.messages import Counts
from tools.firmware import boards

TRAYS = {"full": ["screw"] * 4, "again": ["screw"] * 4, "short": ["screw"] * 3, "stray": ["screw"] * 4 + ["nut"]}
EXPECT = ["screw=4", "nut=0"]


@pytest.fixture
def own(finding, tmp_path):
    return shutil.copytree(finding, tmp_path / "store")


@pytest.fixture(scope="module")
def kits(tmp_path_factory):
    """A labelled folder of `TRAYS`, whose pictures are 0.png and so on."""
    folder = tmp_path_factory.mktemp("kits")
    for number, labels in enumerate(TRAYS.values()):
        image, boxes = render_tray(labels, random.Random(number))
        image.save(folder / f"{number}.png")
        shapes = [{"label": name, "points": [[x, y], [x + w, y + h]]} for name, (x, y, w, h) in boxes]
        (folder / f"{number}.json").write_text(json.dumps({"shapes": shapes}))
    return folder


def run(store, *words):
    done = CliRunner().invoke(app, [*map(str, words), "--store", str(store)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return [json.loads(line) for line in done.stdout.splitlines()] if "--json" in words else done.stdout


def by_pycocotools(truths, finds):
    """Each is a list a picture: of class id and box, and for finds their score too."""
    annotations = [
        {"image_id": picture, "category_id": int(class_id), "bbox": list(box), "area": box[2] * box[3], "iscrowd": 0}
        for picture, rows in enumerate(truths)
        for class_id, box in rows
    ]
    truth = COCO()
    truth.dataset = {
        "images": [{"id": picture} for picture in range(len(truths))],
        "categories": [{"id": class_id} for class_id in range(4)],
        "annotations": [x | {"id": number} for number, x in enumerate(annotations, 1)],
    }
    truth.createIndex()
    found = [
        {"image_id": picture, "category_id": int(class_id), "bbox": list(box), "score": score}
        for picture, rows in enumerate(finds)
        for class_id, box, score in rows
    ]
    scoring = COCOeval(truth, truth.loadRes(found), "bbox")
    scoring.params.maxDets, scoring.params.areaRng = [1000], [[0, 1e9]]
    scoring.evaluate()
    scoring.accumulate()
    precision = scoring.eval["precision"]
    return pytest.approx([precision[0][precision[0] >= 0].mean(), precision[precision >= 0].mean()], abs=1e-6)


def test_average_precision_is_pycocotools_own_in_a_crowd():
    rng, tally, truths, finds = np.random.default_rng(0), Tally("abcd"), [], []
    for count in (0, 1, 30, 12, 40):
        true_boxes, true_ids = rng.uniform([0, 0, 20, 20], [60, 60, 40, 40], (count, 4)), rng.integers(0, 3, count)
        boxes = np.vstack([np.repeat(true_boxes[1:], 2, 0), [[5, 5, 30, 30]]])
        boxes, ids = boxes + rng.normal(0, 2.5, boxes.shape), np.append(np.repeat(true_ids[1:], 2), 3)
        order, scores = rng.permutation(len(ids)), np.sort(rng.random(len(ids)))[::-1]
        tally.add(true_boxes, true_ids, boxes[order], ids[order], scores, scores > 0.5)
        truths.append(list(zip(true_ids, true_boxes, strict=True)))
        finds.append(list(zip(ids[order], boxes[order], scores, strict=True)))
    result = tally.result()
    assert 0.2 < result["ap50"] < 0.9 and [result["ap50"], result["ap"]] == by_pycocotools(truths, finds)


def test_eval_scores_what_predict_finds(finding, trays):
    samples = [sample for sample in list_boxes(trays).samples if sample.split == "test"]
    ids = Predictor(finding).tasks["trays"].index
    truths = [[(ids(label), np.multiply(box, [*SIZE, *SIZE])) for label, *box in x.truth] for x in samples]
    answers = run(finding, "predict", *photos(trays), "--unsure", "--json")
    finds = [
        [
            (x["class_id"], [x["x"], x["y"], x["width"], x["height"]], x["confidence"])
            for x in a["objects"] + a["unsure"]
        ]
        for a in answers
    ]
    result = edge_secl.evaluate(trays, finding)
    assert result["ap50"] > 0.9 and [result["ap50"], result["ap"]] == by_pycocotools(truths, finds)
    off = sum(abs(len(answer["objects"]) - len(truth)) for answer, truth in zip(answers, truths, strict=True))
    assert result["count_error"] == off / sum(map(len, truths))


def test_eval_names_each_sort_of_mistake_and_keeps_to_a_region(finding, kits, tmp_path):
    folder = shutil.copytree(kits, tmp_path / "kits")
    shapes = json.loads((folder / "0.json").read_text())["shapes"]
    shapes[0]["label"], shapes[1]["points"] = "nut", [[0, 0], [6, 6]]
    (folder / "0.json").write_text(json.dumps({"shapes": shapes}))
    result = edge_secl.evaluate(folder, finding, name="trays", output=tmp_path / "sheet.html")
    assert result["mistakes"] == [{"path": str(folder / "0.png"), "missed": 1, "false_finds": 1, "wrong_class": 1}]
    assert (result["precision"], result["recall"], result["count_error"]) == (14 / 16, 14 / 16, 0)
    assert (tmp_path / "sheet.html").read_text().count("data:image/jpeg") == 1
    assert "Most mistakes" in run(finding, "eval", "--task-dir", folder, "--name", "trays")
    part = edge_secl.evaluate(kits, finding, name="trays", region="64,0,192,192")
    assert 0 < part["objects"] < 16 and part["recall"] > 0.7


def test_a_black_picture_fails_though_it_has_none_of_what_is_unwanted(own, kits):
    edge_secl.tune(store=own, expect="nut=0")
    lit, covered = map(Predictor(own).predict, [kits / "0.png", Image.new("RGB", SIZE, (6, 6, 6))])
    assert [(x.verdict, x.reason) for x in (lit, covered)] == [("pass", None), ("fail", "too_dark")]


def test_expected_counts_are_a_verdict_in_the_exported_graph_too(own, kits, tmp_path):
    assert "4 screw, no nut" in run(own, "tune", "--name", "trays", *(f"--expect={x}" for x in EXPECT))
    answers = run(own, "predict", kits, "--json")
    assert [(x["verdict"], x["reason"]) for x in answers] == [("pass", None)] * 2 + [("fail", "wrong_count")] * 2
    assert "FAIL, 3 objects (3 screw, expected 4 screw" in run(own, "predict", kits / "2.png")
    result = edge_secl.evaluate(kits, own, name="trays")
    assert [result[key] for key in ("caught", "rejected", "bad_images", "good_images")] == [1, 0, 2, 2]

    run(own, "export", "-o", tmp_path / "trays.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "trays.onnx")
    batch = np.stack([Image.open(path).resize((128, 96), Image.BILINEAR) for path in sorted(kits.glob("*.png"))])
    assert session.run(["pass_trays"], {"image": batch})[0].tolist() == [True, True, False, False]
    run(own, "export", "--triton", "-o", tmp_path / "triton")
    run(own, "report", "-o", tmp_path / "report.html")
    assert all(x in (tmp_path / "report.html").read_text() for x in ("4 screw, no nut", "Count error"))

    for expect, verdicts in ((["screw=..3"], "ffpf"), (["screw=3..4", "nut=1.."], "fffp"), ("any", "----")):
        edge_secl.tune(store=own, expect=expect)
        assert "".join((x["verdict"] or "-")[0] for x in run(own, "predict", kits, "--json")) == verdicts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"expect": "screw"}, "a class and a count"),
        ({"expect": "screw=3 4"}, "a class and a count"),
        ({"expect": "screws=4"}, "no class 'screws'"),
        ({"expect": "screw=5..3"}, "No count lies"),
        ({"expect": ["screw=3", "screw=4"]}, "twice"),
        ({"task_dir": "trays", "miss": 0.1}, "--expect screw=4"),
    ],
)
def test_a_slip_in_tune_changes_nothing(options, message, own):
    with pytest.raises(InputError, match=message):
        edge_secl.tune(store=own, **options)
    assert Predictor(own).version == 1


def test_find_has_another_task_judge_each_object(own, kits, trays, learn, pretrained, tmp_path):
    for line in run(own, "predict", trays, "--find", "trays", "--save-parts", tmp_path / "cut", "--json"):
        (sorted_in := tmp_path / "heads" / line["found"]["label"]).mkdir(parents=True, exist_ok=True)
        shutil.move(line["part_file"], sorted_in)
    learn(tmp_path / "heads", own, trunk=pretrained, size=32, head="gaussian")
    words = "predict", kits / "3.png", "--find", "trays", "--task", "heads", "--draw", tmp_path / "drawn", "--json"
    lines = run(own, *words)
    assert [x["part"] for x in lines] == [1, 2, 3, 4, 5] and sorted(x["label"] for x in lines) == sorted(TRAYS["stray"])
    predictor = Predictor(own, threads=1)
    alone = predictor.predict(kits / "3.png", "heads", region=list(lines[0]["box"].values()))
    assert lines[0]["probabilities"] == alone.probabilities and (tmp_path / "drawn" / "3.parts.png").exists()

    assert predictor.predict(kits / "3.png").task == "heads"  # beside another task, it answers only when named
    refused = CliRunner().invoke(app, ["predict", str(kits), "--find", "heads", "--store", str(own)])
    assert "Give one that does: trays" in refused.output + str(refused.exception)


def test_boxes_are_drawn_where_they_were_found_or_read(finding, kits, trays, pretrained, tmp_path):
    (answer,) = run(finding, "predict", kits / "2.png", "--draw", tmp_path, "--json")
    changed = (np.asarray(Image.open(answer["drawn_file"])) != np.asarray(Image.open(kits / "2.png"))).any(2)
    assert all(changed[x["y"] + x["height"] // 2, x["x"]] for x in answer["objects"]) and changed.mean() < 0.15

    options = {"trunk": pretrained, "dry_run": True}
    dry = edge_secl.learn(kits, tmp_path / "none", preview=tmp_path / "read.png", **options)
    assert (dry.kind, dry.counts["screw"]["train"], dry.counts["nut"]["train"]) == ("objects", 15, 1)
    assert Image.open(tmp_path / "read.png").width > 2 * SIZE.width and "too small" not in str(dry.warnings)
    speck = {"label": "speck", "points": [[9, 9], [10, 11]]}
    (shutil.copytree(kits, tmp_path / "fine") / "0.json").write_text(json.dumps({"shapes": [speck]}))
    assert "'speck' are too small" in str(edge_secl.learn(tmp_path / "fine", tmp_path / "none", **options).warnings)


def test_a_changed_count_is_a_change_in_every_output(finding, kits, tmp_path):
    clip = film(tmp_path / "kits.mp4", [Image.open(path) for path in sorted(kits.glob("*.png"))])
    answers = list(edge_secl.watch(clip, finding, on_change=True, csv=tmp_path / "rows.csv"))
    assert [(x.frame, x.counts["screw"], x.counts["nut"]) for x in answers] == [(0, 4, 0), (2, 3, 0), (3, 4, 1)]
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines()))
    assert (rows[-1]["objects"], rows[-1]["counts"]) == ("5", "screw=4; nut=1")

    *sensors, state = map(json.loads, discovery.sensors("line", answers[-1]).values())
    shown = {x["name"]: Template(x["value_template"]).render(value_json=state) for x in sensors}
    assert shown == {"trays": "4 screw, 1 nut", "trays screw": "4", "trays nut": "1"}


def test_the_service_answers_as_predict_does(finding, kits):
    (expected,) = run(finding, "predict", kits / "3.png", "--json")
    with served(finding) as (client, _):
        assert client.post("/predict", content=(kits / "3.png").read_bytes()).json() == expected | {"path": None}
        assert 'edge_secl_objects_total{label="screw",task="trays"} 4.0' in client.get("/metrics").text
        assert client.get("/v2/models/edge_secl").status_code == 200


@needs("gcc")
def test_a_board_gets_the_counts_and_an_old_one_a_refusal(own, kits, tmp_path):
    edge_secl.tune(store=own, expect=EXPECT)
    image = WireImage.of(np.asarray(Image.open(kits / "3.png")), Format.RGB565_LE)
    with open_device(own, None, None, 0) as device:
        commands = [("count", image, "trays"), ("classify", image, "trays")]
        counted, old = boards.run_lockstep(
            boards.build_native(tmp_path, "lockstep"), tmp_path, commands, Host(device).feed
        )
        host, replies = Host(device), []
        line = SimpleNamespace(write=lambda data: replies.append(host.feed(data)), read=replies.pop)
        assert Client(line).count(image) == Counts([4, 1], 2, "fail")
    assert counted == ["0", "5", "2", "2", "4", "1", "0"]
    assert old[0] == "4" and "fb_count_begin" in old[1]
