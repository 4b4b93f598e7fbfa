import json
import shutil
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image, ImageOps
from support import ROOT, answers, cli, photos, pixels, snapshot

import edge_secl
from edge_secl.kinds.classes.nodes import task_logits
from edge_secl.learning.job import TrainingTask
from edge_secl.methods.interpreter import normalised
from edge_secl.methods.sparsegrow import choosing
from edge_secl.methods.sparsegrow import training as sparsegrow
from edge_secl.methods.sparsegrow.interference import DAMPING, Interference
from edge_secl.methods.sparsegrow.masking import Masked, SparseWeight
from edge_secl.methods.sparsegrow.network import SparseNetwork
from edge_secl.methods.sparsegrow.widening import parameters
from edge_secl.model.structure import INPUT, choosing_tensors
from edge_secl.settings import Settings
from edge_secl.store import Store
from edge_secl.trunks.catalog import new_model
from tools.experiments import sparsegrow_baselines as plain
from tools.experiments.sparsegrow import graph_accuracy, moved, summary, tensors
from tools.experiments.task_arrays import load_task

SIZE = 32
RELEASED = ROOT / "tests" / "fixtures" / "sparsegrow-2"
CLASSES = ["amber", "green", "red", "bolt", "nut", "washer"]


@pytest.fixture(scope="module")
def dusk(tasks, tmp_path_factory):
    """The lamps, in another light."""
    folder = shutil.copytree(tasks["lamps"], tmp_path_factory.mktemp("drift") / "dusk")
    for path in folder.rglob("*.jpg"):
        ImageOps.invert(Image.open(path)).save(path)
    return folder


@pytest.fixture(scope="module", params=["cnn-small", "resnet"])
def grown(request, tasks, dusk, trunk, learn, tmp_path_factory):
    """A store that learned lamps, dusk and fasteners, and its model after each. Read only."""
    path, models = tmp_path_factory.mktemp("grown") / "store", []
    options = {"trunk": trunk if request.param == "resnet" else request.param, "size": SIZE, "method": "sparsegrow"}
    for folder in (tasks["lamps"], dusk, tasks["fasteners"]):
        result = learn(folder, path, epochs=4, **options)
        assert result.expanded == bool(models)
        assert list(result.damage) == ["lamps", "dusk"][: len(models)]
        assert any("old accuracy may move" in warning for warning in result.warnings)
        models.append(Store(path).load())
    return path, models


def training_task(folder, epochs, **options):
    images, _ = load_task(folder, SIZE)
    rows = np.arange(len(images.labels))
    return TrainingTask(
        folder.name, "logits", "classes", images.classes, images.labels, rows, rows[:0], images, epochs, 8, **options
    )


def test_the_mask_has_the_long_tailed_derivative():
    weight = torch.tensor([0.1, -0.3, 0.9, -1.5, 0.0]).view(1, 5, 1, 1).requires_grad_()
    threshold = torch.full((1, 1, 1, 1), 0.2, requires_grad=True)
    masked = Masked.apply(weight, threshold)
    masked.sum().backward()
    assert masked.flatten().tolist() == pytest.approx([0, -0.3, 0.9, -1.5, 0])
    assert weight.grad.flatten().tolist() == pytest.approx([0.1 * 1.6, 1 + 0.3 * 1.6, 1 + 0.9 * 0.4, 1, 0])
    assert threshold.grad.item() == pytest.approx(-(0.1 * 1.6 - 0.3 * 1.6 + 0.9 * 0.4))


def test_thresholds_stay_positive_and_start_again_when_a_layer_is_emptied():
    weight = SparseWeight.untrained((2, 8, 3, 3))
    weight.threshold.data[:, 0, 0, 0] = torch.tensor([-1.0, 5.0])
    weight.tidy(may_reset=True)
    assert weight.threshold.flatten().tolist() == [0, 5]
    weight.threshold.data.fill_(5)
    weight.tidy(may_reset=True)
    assert not weight.threshold.any()


def test_frozen_weights_never_change_while_free_ones_are_taken_up(grown):
    _, (first, second, third) = grown
    assert (moved(first, second), moved(second, third), moved(first, third)) == (0, 0, 0)
    pairs = zip(tensors(first), tensors(third), strict=True)
    assert any(new[tuple(map(slice, old.shape))][old == 0].any() for old, new in pairs)
    assert all(0 < task.record.frozen_parameters < task.record.parameters for task in third.tasks)


def test_interference_is_the_move_of_a_linear_layers_outputs():
    torch.manual_seed(0)
    source, derivative, change = torch.randn(2, 50, 20), torch.randn(100, 4, 1, 1), torch.randn(4, 20, 1, 1)
    source = (source - source.mean(1, keepdim=True) + torch.randn(20)).view(100, 20, 1, 1)  # halves with one mean
    interference = Interference.none(change.shape)
    interference.begin()
    for half in (slice(50), slice(50, 100)):
        interference.observe(source[half], derivative[half], 1, 0, 0.5)
    interference = Interference.stored(change.shape, interference.arrays("0"), "0")
    inputs, outputs = (x.flatten(1).T @ x.flatten(1) / 100 for x in (source, derivative))
    damped = outputs + DAMPING * outputs.diagonal().mean() * torch.eye(4)
    expected = damped @ change.flatten(1) @ inputs
    torch.testing.assert_close(interference.gradient(change).flatten(1), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("grown", "compounding"), [("cnn-small", 0), ("resnet", 1)], indirect=["grown"])
def test_old_logits_move_less_for_the_stored_interference(grown, compounding, tasks, monkeypatch):
    """Than with none of it, or in a deep network than if its layers' moves were taken to be independent.

    Not with `dusk`, whose inverted colours contradict the lamps', so that learning it has to move them.
    """
    model, (images, _) = grown[1][0], load_task(tasks["lamps"], SIZE)

    def logits(of):
        found = (
            task_logits(of, of.tasks[0], images, np.arange(len(images.labels)))[:, :3]
            / of.tasks[0].parameters.heads[0].scale
        )
        return found - found.mean(1, keepdims=True)

    guarded = sparsegrow.learn(model, training_task(tasks["fasteners"], 6), Settings())
    monkeypatch.setattr(SparseNetwork, "compounding", compounding)
    careless = sparsegrow.learn(model, training_task(tasks["fasteners"], 6), Settings())
    assert np.abs(logits(guarded) - logits(model)).mean() < 0.8 * np.abs(logits(careless) - logits(model)).mean()


def test_the_count_of_moved_weights_sees_one_bit(grown):
    model = grown[1][0]
    bias = np.array(model.layers[0].bias)
    bias[0] = np.nextafter(bias[0], np.float32(9))
    assert moved(model, replace(model, layers=(replace(model.layers[0], bias=bias), *model.layers[1:]))) == 1


def test_the_network_grows_within_its_allowance(grown):
    path, models = grown
    first, second, _ = (sum(tensor.size for tensor in tensors(model)) for model in models)
    assert 1 + Settings.growth / 2 < second / first <= 1 + Settings.growth
    status = edge_secl.status(path)
    assert [task["parameters"] for task in status["tasks"]][:2] == [first, second]
    assert [level["capacity"] for level in status["views"][0]["layers"]] == [
        layer.filters for layer in models[-1].layers
    ]
    assert list(np.subtract(models[2].capacity, models[1].capacity)) == status["tasks"][2]["added"]


def test_widening_reaches_every_layer_and_changes_no_output(grown, dusk):
    model, images = grown[1][-1], {INPUT: normalised(torch.from_numpy(pixels(dusk, SIZE)))}
    narrow, wide = SparseNetwork(model, 6), SparseNetwork(model, 6, growth=0.5)
    assert all(wide.added.values())
    assert sum(p.numel() for n, p in wide.named_parameters() if "threshold" not in n) == parameters(
        [*model.layers, wide.head.layer], wide.added
    )
    torch.testing.assert_close(wide(images), narrow(images), rtol=1e-4, atol=1e-4)


def test_a_data_set_that_looks_different_has_statistics_and_new_filters_of_its_own(grown):
    path, (first, second, _) = grown
    assert [task["statistics"] for task in edge_secl.status(path)["tasks"]][:2] == [0, 1]
    assert any(np.subtract(second.capacity, first.capacity))
    for old, new in zip(first.layers, second.layers, strict=True):
        scale, shift = np.asarray(new.statistics.scale), np.asarray(new.statistics.shift)
        assert (scale[0, : old.filters] == 1).all() and scale[1, old.filters :].all()
        assert not scale[0, old.filters :].any() and not shift[0, old.filters :].any()


def test_a_data_set_that_looks_the_same_shares_its_statistics(grown, tasks):
    again = sparsegrow.learn(grown[1][0], replace(training_task(tasks["lamps"], 1), name="again"), Settings())
    assert again.layers[0].chooser.sets == (0, 0)
    assert not any(layer.statistics for layer in again.layers)


@pytest.mark.parametrize("grown", ["cnn-small"], indirect=True)
def test_one_head_tells_data_sets_apart_that_contradict_each_other(grown, tasks, dusk):
    for folder in (tasks["lamps"], dusk):
        assert graph_accuracy(grown[1][1], load_task(folder, SIZE)[1]) > 0.9


def test_an_answer_does_not_depend_on_the_other_pictures_of_its_batch(grown, tasks, dusk):
    session = onnxruntime.InferenceSession(grown[0] / "model.onnx")
    images = np.concatenate([pixels(folder, SIZE)[:4] for folder in (tasks["lamps"], dusk, tasks["fasteners"])])
    alone = np.concatenate([session.run(None, {"image": image[None]})[0] for image in images])
    np.testing.assert_allclose(session.run(None, {"image": images})[0], alone, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("grown", ["cnn-small"], indirect=True)
def test_learn_reports_damage_where_there_is_some_and_only_there(grown, tasks, learn, tmp_path):
    store, options = shutil.copytree(grown[0], tmp_path / "store"), {"trunk": None, "size": None, "epochs": 8}
    assert grown[1][1].task("dusk").record.damage["lamps"] < 0.02
    for old, new in (("red", "green"), ("green", "amber"), ("amber", "red")):
        shutil.copytree(tasks["lamps"] / "train" / old, tmp_path / "swapped" / new)
    edge_secl.rollback(store=store)
    before = edge_secl.evaluate(tasks["lamps"], store)["accuracy"]
    result = learn(tmp_path / "swapped", store, **options)
    fall = before - edge_secl.evaluate(tasks["lamps"], store)["accuracy"]
    assert fall > 0.2 and result.damage["lamps"] > 0.2 and result.damage["dusk"] < result.damage["lamps"]
    assert any("accuracy of lamps is estimated to have fallen" in warning for warning in result.warnings)


@pytest.mark.parametrize("grown", ["cnn-small"], indirect=True)
def test_the_memory_plan_allows_for_growth(grown, tasks, learn):
    options = {"trunk": None, "size": None, "dry_run": True}
    narrow, wide = (learn(tasks["gears"], grown[0], growth=growth, **options).plan["peak_mib"] for growth in (0, 1))
    assert wide > narrow + 5


def test_a_store_of_release_0_2_answers_as_it_did_and_goes_on_learning(tasks, learn, tmp_path):
    """That release wrote the fixture and its answers: never regenerate them."""
    store = shutil.copytree(RELEASED / "store", tmp_path / "store")
    then, first = json.loads((RELEASED / "answers.json").read_text()), Store(store).load()

    def answers_as_it_did():
        for name, answer in then.items():
            now = edge_secl.Predictor(store).predict(RELEASED / name)
            assert (now.label, now.model) == (answer["label"], answer["model"])
            assert now.probabilities == pytest.approx(answer["probabilities"], abs=1e-4)

    answers_as_it_did()
    shutil.copytree(tasks["lamps"], tmp_path / "again")
    result = learn(tmp_path / "again", store, trunk=None, size=None)
    assert result.validation_accuracy > 0.9 and edge_secl.evaluate(tasks["lamps"], store)["accuracy"] > 0.9
    assert result.damage == {"lamps": None} and any("too little of lamps" in x for x in result.warnings)
    said = cli("learn", "--task-dir", tasks["gears"], "--store", store, "--epochs", 1).stdout
    assert "lamps has lost an unknown number of points" in said and "again has lost about" in said
    assert moved(first, Store(store).load()) == 0
    edge_secl.rollback(first.version, store=store)
    answers_as_it_did()


def test_one_output_answers_for_every_data_set(grown, tasks, dusk):
    path, models = grown
    session = onnxruntime.InferenceSession(path / "model.onnx")
    (output,) = session.get_outputs()
    described = json.loads(session.get_modelmeta().custom_metadata_map["edge_secl"])["tasks"]
    assert [(task["output"], task["classes"]) for task in described] == [(output.name, CLASSES)] * 3
    model, first = models[-1], models[-1].layers[0]
    for task, folder in zip(model.tasks, (tasks["lamps"], dusk, tasks["fasteners"]), strict=True):
        images = pixels(folder, SIZE)
        inputs, statistics = normalised(torch.from_numpy(images)), task.record.statistics
        shares = choosing.shares(first.chooser, choosing.signatures(first.chooser, first, [inputs]))[:, statistics]
        clear = (shares > 1 - 1e-6).numpy()  # other pictures get a blend of the sets
        network = SparseNetwork(model, len(CLASSES), sets=[statistics])
        for weight in network.weights:
            weight.free.data.zero_()  # the store rounds them, which lifts a few over their thresholds
        logits = network({INPUT: inputs}).detach().numpy()
        expected = logits * task.parameters.heads[0].scale
        assert (shares > 0.5).float().mean() > 0.9 and clear.any()
        np.testing.assert_allclose(
            session.run(None, {"image": images})[0][clear], expected[clear], rtol=1e-3, atol=1e-3
        )
    assert answers(path, tasks["lamps"], None) == answers(path, tasks["lamps"], "dusk")


def test_classes_are_matched_by_name_whatever_their_place(tasks, learn, tmp_path):
    options = {"trunk": "cnn-small", "size": SIZE, "method": "sparsegrow", "epochs": 6}
    learn(tasks["lamps"], tmp_path / "store", **options)
    assert edge_secl.evaluate(tasks["lamps"], tmp_path / "store", route=True)["accuracy"] > 0.9
    for split in ("train", "test"):
        shutil.copytree(tasks["lamps"] / split / "red", tmp_path / "mixed" / split / "red")
        shutil.copytree(tasks["gears"] / split / "six-teeth", tmp_path / "mixed" / split / "gear")
    assert learn(tmp_path / "mixed", tmp_path / "store", **options).classes == ["amber", "green", "red", "gear"]
    assert edge_secl.evaluate(tmp_path / "mixed", tmp_path / "store", route=True)["accuracy"] > 0.9
    shutil.copytree(tasks["lamps"] / "train" / "green", tmp_path / "lone" / "green")
    assert learn(tmp_path / "lone", tmp_path / "store", **options | {"epochs": 20}).validation_accuracy == 1


def test_rollback_restores_the_answers(grown, tasks, learn, tmp_path):
    store = shutil.copytree(grown[0], tmp_path / "store")
    before = answers(store, tasks["lamps"], None)
    learn(tasks["gears"], store, trunk=None, size=None, epochs=1)
    assert answers(store, tasks["lamps"], None) != before
    edge_secl.rollback(store=store)
    assert answers(store, tasks["lamps"], None) == before


@pytest.mark.parametrize("grown", ["cnn-small"], indirect=True)
def test_the_command_line_needs_no_task_and_says_what_cannot_apply(grown, dusk, tmp_path):
    store = shutil.copytree(grown[0], tmp_path / "store")
    answer = json.loads(cli("predict", photos(dusk)[0], "--store", store, "--json").stdout)
    assert (answer["task"], answer["unknown"], list(answer["probabilities"])) == (None, None, CLASSES)
    before = snapshot(store)
    for words in (
        ("learn", "--task-dir", dusk, "--extend"),
        ("learn", "--task-dir", dusk, "--replace"),
        ("forget", "dusk"),
        ("merge", grown[0], "--task", "dusk"),
    ):
        assert "sparsegrow" in cli(*words, "--store", store, code=2).stderr
    assert snapshot(store) == before
    cli("rollback", "--store", store)
    assert edge_secl.Predictor(store).tasks == {"lamps": CLASSES[:3], "dusk": CLASSES[:3]}


@pytest.mark.parametrize("grown", ["cnn-small"], indirect=True)
@pytest.mark.parametrize("first", [True, False])
def test_an_interrupted_run_goes_on_to_the_same_model(first, grown, dusk, tmp_path):
    model, seen = new_model("cnn-small", SIZE, "sparsegrow", False) if first else grown[1][0], []
    task = training_task(dusk, 3)

    def interrupt(stage, done, total):
        if (stage, done) == ("Training", 20):
            raise KeyboardInterrupt

    unbroken = sparsegrow.learn(model, task, Settings())
    task = replace(task, checkpoint=tmp_path / "checkpoint")
    with pytest.raises(KeyboardInterrupt):
        sparsegrow.learn(model, replace(task, progress=interrupt), Settings())
    resumed = sparsegrow.learn(model, replace(task, progress=lambda *state: seen.append(state[:2])), Settings())
    assert ("Training", 1) not in seen
    assert all(map(np.array_equal, tensors(unbroken), tensors(resumed)))
    assert all(map(np.array_equal, choosing_tensors(unbroken.layers), choosing_tensors(resumed.layers)))


def test_batch_norm_folds_into_an_untrained_resnet(trunk, dusk):
    model = new_model(str(trunk), SIZE, "sparsegrow", False).with_trunk(fingerprint="")
    network, images = SparseNetwork(model, 3), {INPUT: normalised(torch.from_numpy(pixels(dusk, SIZE)))}
    network(images)
    before = network.eval()(images)
    network.freeze()
    torch.testing.assert_close(network(images), before, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("grow", [plain.expand_layers, plain.connect_laterally, plain.add_depth])
def test_a_baseline_keeps_its_weights_as_it_grows(grow):
    network = plain.Plain(plain.stages("cnn-small", SIZE, 0), 3)
    size, first = plain.size_of(network), next(network.parameters()).clone()
    for _ in range(2):
        grow(network)
    assert 1.04 < plain.size_of(network) / size < 1.12
    assert torch.equal(next(network.parameters())[: len(first)], first)
    assert network(torch.zeros(2, SIZE, SIZE, 3)).shape == (2, 3)


def test_transfer_is_read_from_the_matrix():
    result = {"accuracy_matrix": [[0.9, 0.3, 0.1], [0.7, 0.8, 0.5], [0.6, 0.7, 0.8]], "parameters": [100, 104, 105]}
    expected = {"average_accuracy": 0.7, "backward_transfer": -0.2, "forward_transfer": 0.3, "largest_growth": 0.04}
    assert summary(result, 10) == pytest.approx(expected)
