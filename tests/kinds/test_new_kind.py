"""A kind is one module and one line in a table."""

import json
import re
from itertools import product

import numpy as np
import pytest
from PIL import Image
from served import served
from support import ROOT, answers
from typer.testing import CliRunner

import edge_secl
from edge_secl.cli import app
from edge_secl.settings import KINDS

TAGS = ("blue", "red")


@pytest.fixture
def tinted(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "tags", "toy_kind")
    (folder := tmp_path / "tints").mkdir()
    random = np.random.default_rng(0)
    for number, (blue, red) in enumerate(list(product((0, 1), repeat=2)) * 4):
        pixels = random.integers(0, 60, (48, 48, 3)) + np.array([180 * red, 0, 180 * blue])
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(" ".join(tag for tag, on in zip(TAGS, (blue, red), strict=True) if on))
    return folder


def test_a_kind_from_outside_the_package_goes_from_learn_to_an_answer(tinted, store, tasks, tmp_path):
    def run(*words):
        return CliRunner().invoke(app, [*map(str, words), "--store", str(store)], catch_exceptions=False).stdout

    before, both = answers(store, tasks["lamps"], "lamps"), tinted / "3.png"
    assert "Learned tints from 16 pictures" in run("learn", "--task-dir", tinted, "--kind", "tags")
    answer = json.loads(run("predict", both, "--task", "tints", "--json"))
    assert (answer["label"], answer["tags"]) == (None, ["blue", "red"])
    assert json.loads(run("eval", "--task-dir", tinted, "--json"))["right"] == 16
    assert "tints" in run("status") and "Wrote" in run("report", "-o", tmp_path / "report.html")
    run("export", "--task", "tints", "-o", tmp_path / "tints.onnx")
    assert edge_secl.Predictor(tmp_path / "tints.onnx").predict(tinted / "1.png").tags == ["red"]
    with served(store) as (client, _):
        assert client.post("/predict?task=tints", content=both.read_bytes()).json()["tags"] == ["blue", "red"]

    assert answers(store, tasks["lamps"], "lamps") == before
    assert edge_secl.evaluate(tasks["lamps"], store, route=True)["routing_accuracy"] == 1


@pytest.mark.parametrize(
    ("kind", "naming"), [("defect", "(?i)defect"), ("classes", r'kinds\.classes|[ (]"classes"(?!:)')]
)
def test_at_most_five_lines_outside_a_kinds_folder_name_it(kind, naming):
    package = ROOT / "edge_secl"
    files = [*package.rglob("*.py"), package / "report" / "report.html"]
    outside = (path for path in files if not path.is_relative_to(package / "kinds" / kind))
    lines = [line for path in outside for line in path.read_text().splitlines() if re.search(naming, line)]
    assert 0 < len(lines) <= 5, lines
