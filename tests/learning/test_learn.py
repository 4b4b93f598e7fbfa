import json
import shutil
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import onnx
import pytest
from PIL import Image
from support import ROOT, answers, cli, photos, snapshot

import edge_secl
from edge_secl import InputError, Predictor
from edge_secl.store import Store
from edge_secl.trunks import catalog


def test_a_stream_is_learned_pruned_and_never_forgotten(tasks, learn, tmp_path):
    store, first, results = tmp_path / "store", {}, []
    for name, folder in tasks.items():
        copy = shutil.copytree(folder, tmp_path / name)
        results.append(learn(copy, store))
        shutil.rmtree(copy)
        first[name] = answers(store, folder, name)
        assert all(answers(store, tasks[old], old) == first[old] for old in first)
    assert edge_secl.evaluate(tasks["lamps"], store)["accuracy"] == 1
    assert np.mean([edge_secl.evaluate(folder, store)["accuracy"] for folder in tasks.values()]) > 0.7

    blocks = [result.filters for result in results if result.head == "block"]
    assert blocks and all(0 < filters["kept"] <= 0.7 * filters["trained"] for filters in blocks)
    model, kept = Store(store).load(), sum(filters["kept"] for filters in blocks)
    assert sum(layer.filters for layer in model.layers if layer.stage is not None) == kept
    graph = onnx.load(store / "model.onnx").graph
    in_graph = [v.type.tensor_type.shape.dim[1].dim_value for v in graph.value_info if v.name.startswith("block-")]
    assert sum(in_graph) == kept


def test_blocks_narrow_without_expansion_and_widen_with_it(store, tasks, learn):
    narrowing = [learn(tasks["lamps"], store, name=f"again{i}", tau=2) for i in range(2)]
    assert 176 > narrowing[0].filters["trained"] > narrowing[1].filters["trained"]
    assert not any(result.expanded for result in narrowing)
    grown = learn(tasks["lamps"], store, name="grown")
    assert grown.expanded and grown.filters["trained"] == 176


def test_test_images_choose_nothing(tasks, learn, tmp_path):
    altered = shutil.copytree(tasks["lamps"], tmp_path / "lamps")
    shutil.rmtree(altered / "test")
    shutil.copytree(tasks["gears"] / "test" / "six-teeth", altered / "test" / "red")
    learn(altered, tmp_path / "a")
    learn(tasks["lamps"], tmp_path / "b")
    assert answers(tmp_path / "a", tasks["lamps"], "lamps") == answers(tmp_path / "b", tasks["lamps"], "lamps")


def test_a_validation_folder_is_used_and_not_learned(tasks, learn, tmp_path):
    folder = shutil.copytree(tasks["gears"], tmp_path / "gears")
    (folder / "test").rename(folder / "val")
    result = learn(folder, tmp_path / "store", flip=True)
    assert result.images == {"train": 72, "val": 24}
    scored = edge_secl.evaluate(folder, tmp_path / "store")
    assert scored["split"] == "val"
    assert scored["accuracy"] == pytest.approx(result.validation_accuracy, abs=0.05)


def test_every_form_of_an_image_gets_the_same_answer(learned, tasks):
    path, predictor = photos(tasks["fasteners"])[0], Predictor(learned)
    forms = (str(path), path.read_bytes(), Image.open(path), np.asarray(Image.open(path)))
    assert all(predictor.predict(form, "fasteners") == predictor.predict(path, "fasteners") for form in forms)
    assert Predictor(learned / "model.onnx").predict(path) == predictor.predict(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "lamps"}, "already learned.*--replace"),
        ({"size": 64, "name": "lamps", "extend": True}, "keeps the network and size of 'lamps', resnet18 at 48 px"),
        ({"size": "64x"}, "WIDTHxHEIGHT"),
        ({"region": "1,2,3"}, "X,Y,WIDTH,HEIGHT"),
        ({"region": "100,100,150,150"}, "reaches outside this picture of 160 × 160"),
        ({"pixel_min": 5000, "pixel_max": 4095}, "black below white"),
        ({"preview": "seen.png"}, "--dry-run"),
        ({"trunk": "nowhere.safetensors"}, "neither a file"),
        ({"method": "sparsegrow"}, "set --method to secl"),
        ({"name": "a\nb"}, "cannot be a name"),
        ({"epochs": 0}, "--epochs cannot be 0"),
        ({"memory_budget": "900"}, "number and a unit"),
        ({"extend": True}, "no task 'gears'"),
    ],
)
def test_a_refused_learn_leaves_the_store_as_it_was(options, message, store, tasks, learn):
    before = snapshot(store)
    with pytest.raises(InputError, match=message):
        learn(tasks["gears"], store, **options)
    assert snapshot(store) == before


def test_a_file_that_is_no_trunk_is_refused(tasks, learn, tmp_path):
    with pytest.raises(InputError, match="fetch-trunk"):
        learn(tasks["gears"], tmp_path / "store", trunk=photos(tasks["gears"])[0])


def test_a_failed_download_says_how_to_do_without(monkeypatch, tmp_path):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(edge_secl.EdgeSeclError, match=r"Could not download.*fetch-trunk"):
        catalog.download("resnet18")


def test_the_commands_learn_predict_score_and_show(trunk, tasks, tmp_path):
    store, small = ("--store", tmp_path / "store"), ("--size", 48, "--batch", 8)
    done = cli(
        "learn", "--task-dir", tasks["lamps"], "--trunk", trunk, *small, "--name", "[b]lamps", "--verbose", *store
    )
    assert "Learned [b]lamps" in done.stdout and "pruned" in done.stdout and "edge-secl predict" in done.stdout
    assert "Training" in done.stderr

    (tmp_path / "cut.jpg").write_bytes(photos(tasks["lamps"])[0].read_bytes()[:900])
    done = cli("predict", tasks["lamps"] / "test" / "red", tmp_path / "cut.jpg", "--json", *store, code=2)
    *lines, failure = map(json.loads, done.stdout.splitlines())
    assert len(lines) == 8 and set(failure) == {"path", "error", "reason"}
    predictor = Predictor(store[1], threads=1)
    for line in lines:  # the command gives numpy one thread, which can change `novelty`'s last bit
        alone = asdict(predictor.predict(line["path"]))
        assert line == alone | {"path": line["path"], "novelty": pytest.approx(alone["novelty"], rel=1e-4)}

    accuracy = edge_secl.evaluate(tasks["lamps"], store[1], name="[b]lamps")["accuracy"]
    shown = cli("eval", "--task-dir", tasks["lamps"], "--name", "[b]lamps", *store).stdout
    assert accuracy >= 0.9 and f"Accuracy  {accuracy:.1%}" in shown
    assert "[b]lamps" in cli("status", *store).stdout


def test_mistakes_on_the_command_line_name_cause_and_remedy(store, tasks, tmp_path):
    before = snapshot(store)
    (tmp_path / "empty").mkdir()
    shutil.copytree(tasks["gears"] / "train" / "six-teeth", tmp_path / "one" / "only")
    for folder in ("missing", "empty", "one"):
        assert "class" in cli("learn", "--task-dir", tmp_path / folder, "--store", store, code=2).stderr
    photo = photos(tasks["gears"])[0]
    assert "lamps, fasteners" in cli("predict", photo, "--task", "gears", "--store", store, code=2).stderr
    assert "edge-secl learn" in cli("predict", photo, "--store", tmp_path / "none", code=2).stderr
    assert "not a whole edge-secl model" in cli("predict", photo, "--model", photo, code=2).stderr
    assert snapshot(store) == before


def test_only_training_loads_torch(store, tasks):
    code = f"""
import sys, edge_secl
edge_secl.learn({str(tasks["gears"])!r}, {str(store)!r}, epochs=2)
edge_secl.evaluate({str(tasks["gears"])!r}, {str(store)!r}, route=True)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
