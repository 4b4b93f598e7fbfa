"""The benchmark, and the examples in the docs."""

import json
import re
import shutil
import subprocess
import sys
import types

import numpy as np
import pytest
from PIL import Image
from support import ROOT, photos

from edge_secl import Predictor
from tools.benchmarks import learning_speed
from tools.measure import forgetting, measure


def example(page, containing):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference" / page).read_text(), re.DOTALL)
    return next(block for block in blocks if containing in block)


def test_the_onnx_example_gives_predicts_labels_from_the_file_alone(learned, tasks, tmp_path):
    shutil.copy(learned / "model.onnx", tmp_path)
    paths = photos(tasks["fasteners"])
    command = [sys.executable, "-c", example("onnx.md", "InferenceSession"), "model.onnx", "fasteners", *paths]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    predictor = Predictor(learned)
    assert said.splitlines() == [f"{path} {predictor.predict(path, 'fasteners').label}" for path in paths]


def test_the_camera_loop_turns_bgr_into_rgb(learned, tasks, tmp_path, monkeypatch, capsys):
    frames = [(False, None), (True, np.asarray(Image.open(tasks["lamps"] / "train" / "red" / "000.jpg"))[..., ::-1])]
    camera = types.SimpleNamespace(read=frames.pop)
    cv2 = types.SimpleNamespace(VideoCapture=lambda _: camera, COLOR_BGR2RGB=4, cvtColor=lambda x, _: x[..., ::-1])
    monkeypatch.setitem(sys.modules, "cv2", cv2)
    shutil.copytree(learned, tmp_path / "edge-secl-store")
    monkeypatch.chdir(tmp_path)
    exec(example("python.md", "VideoCapture"))
    assert capsys.readouterr().out.startswith("red ")


def test_forgetting_is_the_mean_fall_from_each_earlier_tasks_best():
    assert forgetting([[0.8], [0.9, 0.7], [0.6, 0.7, 0.1]]) == pytest.approx(0.15)


def test_the_benchmark_measures_a_stream_beside_the_baseline(tasks, trunk, tmp_path):
    for name in ("lamps", "plates"):
        shutil.copytree(tasks[name], tmp_path / "stream" / name)
    options = ["--trunk", trunk, "--size", 32, "--head", "gaussian", "--out", tmp_path / "out.json"]
    table = measure([sys.executable, ROOT / "tools" / "benchmark.py", tmp_path / "stream", *options], 0.2).output
    ours, baseline = json.loads((tmp_path / "out.json").read_text())["runs"].values()
    assert "fine-tuning" in table and ours["probabilities_unchanged"] and ours["forgetting"] == 0
    assert ours["accuracy_matrix"][1][0] == 1 and baseline["peak_mib"] > ours["peak_mib"] > 50


def test_the_speed_of_learning_is_the_best_of_its_rounds_and_a_stopped_run_goes_on(
    tasks, trunk, tmp_path, monkeypatch, capsys
):
    shutil.copytree(tasks["lamps"], tmp_path / "stream" / "lamps")
    places, options = (tmp_path / "stream", tmp_path / "work"), ["--trunk", trunk, "--size", 32, "--head", "gaussian"]
    first, few, many = learning_speed.measure_learning(*places, 1, 15, ["gaussian"], options)
    assert first["accuracy"] == 1 and few["accuracy"] is None and many["images"] == 10 * few["images"]

    slow = {"accuracy": 0.5, "seconds": 1e3, "peak_mib": 1e4}
    monkeypatch.setattr(learning_speed, "learn_stream", lambda *_: slow)
    rows = learning_speed.measure_learning(*places, 2, 15, ["gaussian"], options)
    assert [rows[0][key] for key in slow] == [0.75, first["seconds"], 1e4]
    learning_speed.print_learning(rows)
    assert f"take {many['seconds'] / few['seconds']:.1f} times as long" in capsys.readouterr().out
