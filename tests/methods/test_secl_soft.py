import math
import shutil

import numpy as np
import pytest
import torch
from oracle import head_logits
from support import answers, cli, photos, pixels

import edge_secl
from edge_secl.errors import InputError
from edge_secl.kinds.classes.parameters import Classifier
from edge_secl.methods.interpreter import Interpreter, normalised
from edge_secl.methods.secl import soft as secl_soft
from edge_secl.model.structure import INPUT, Task
from edge_secl.store import Store
from edge_secl.trunks import capacity

SMALL = {"trunk": "cnn-small", "method": "secl-soft", "size": 16, "device": "cpu", "batch": 8, "epochs": 8}


@pytest.fixture(scope="module")
def first(tmp_path_factory, tasks):
    """A store with `lamps`. Read only."""
    path = tmp_path_factory.mktemp("soft") / "store"
    edge_secl.learn(tasks["lamps"], path, **SMALL)
    return path


@pytest.fixture
def second(first, tasks, tmp_path):
    """Learns `fasteners` in a copy of `first`, and gives the model."""

    def run(**options):
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        edge_secl.learn(tasks["fasteners"], shutil.copytree(first, path), **SMALL | options)
        return Store(path).load()

    return run


def logits(model, name, images):
    task = model.task(name)
    return head_logits(task.parameters.heads[0], Interpreter(model, list(task.sources))(images))


@pytest.mark.parametrize("free", [(4, 8, 16), (0, 8, 0), (3, 0, 5), (0, 0, 0)])
def test_growth_changes_no_output(first, tasks, free):
    model, images = Store(first).load(), pixels(tasks["lamps"], 16)
    grown = secl_soft.joined(model, secl_soft.widened(model, free, 2, 0.9).cut()[0])
    assert np.subtract(capacity.important(grown), capacity.important(model)).tolist() == list(free)
    assert torch.allclose(logits(grown, "lamps", images), logits(model, "lamps", images), rtol=1e-4, atol=1e-4)


def test_pruning_and_joining_leave_outputs_as_the_masked_network_gave_them(first, tasks):
    model, images = Store(first).load(), pixels(tasks["fasteners"], 16)
    torch.manual_seed(0)
    network = secl_soft.widened(model, (4, 8, 16), 3, 0.9)
    inputs = {INPUT: normalised(torch.from_numpy(images))}
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
        for filters in network.layers:
            filters.alive[::2] = False
        network(inputs)  # gives BatchNorm statistics to fold
        expected = network.eval()(inputs)[0]
    parts, head = network.cut()
    cut = secl_soft.joined(model.with_task(Task("new", "new", "classes", ("a", "b", "c"), Classifier((head,)))), parts)
    assert np.subtract(capacity.important(cut), capacity.important(model)).tolist() == [2, 4, 8]
    assert torch.allclose(logits(cut, "new", images), expected, rtol=1e-4, atol=1e-4)


def test_each_penalty_holds_its_own_weights_and_infinite_ones_hold_the_old_task(first, second, tasks):
    before, images = Store(first).load(), pixels(tasks["lamps"], 16)
    old = np.asarray(before.layers[2].links[0].weight)

    def moves(model):
        now = np.asarray(model.layers[2].links[0].weight)[: len(old)]
        return np.linalg.norm(now[:, : old.shape[1]] - old), np.linalg.norm(now[:, old.shape[1] :])

    drift, inflow = moves(second())
    assert drift > 0 and inflow > 0
    assert moves(second(lambda_s=0))[0] > 10 * drift
    assert moves(second(lambda_e=0))[1] > 10 * inflow
    limit = second(lambda_s=math.inf, lambda_e=math.inf)
    assert moves(limit) == (0, 0)
    assert torch.allclose(logits(limit, "lamps", images), logits(before, "lamps", images), rtol=1e-4, atol=1e-4)


def test_gamma_sets_how_firmly_earlier_tasks_hold_a_filter(second):
    model = second()
    name = model.layers[1].name
    early, late = (np.asarray(task.importance[name]) for task in model.tasks)
    assert len(early) < len(late) == model.layers[1].filters
    omega = secl_soft.widened(model, (0, 0, 0), 2, gamma=0.5).held[1].omega
    assert np.allclose(omega, 0.5 * np.pad(early, (0, len(late) - len(early))) + late)


@pytest.mark.parametrize(("tau", "trained"), [(0.7, 64), (2, 0)])
def test_a_full_network_expands_unless_tau_forbids_it(tasks, tmp_path, tau, trained):
    for name in ("lamps", "fasteners"):
        learned = edge_secl.learn(tasks[name], tmp_path, **SMALL | {"epochs": 1}, prune=0, tau=tau)
    assert (learned.expanded, learned.filters["trained"]) == (bool(trained), trained)


@pytest.mark.parametrize("lambda_p", [20, math.inf])
def test_the_group_step_prunes_without_the_schedule_but_empties_no_layer(tasks, tmp_path, lambda_p):
    edge_secl.learn(tasks["lamps"], tmp_path, **SMALL, prune=0, lambda_p=lambda_p)
    model = Store(tmp_path).load()
    assert 2 <= capacity.important(model)[0] < 32
    assert logits(model, "lamps", pixels(tasks["lamps"], 16)).isfinite().all()


def test_a_user_learns_two_tasks_and_is_told_that_old_ones_may_move(first, tasks, tmp_path):
    store = shutil.copytree(first, tmp_path / "store")
    penalties = ("--lambda-s", 500, "--lambda-e", 500, "--lambda-p", 0.1, "--gamma", 0.8)
    done = cli(
        "learn", "--task-dir", tasks["fasteners"], "--store", store, "--epochs", 8, "--device", "cpu", *penalties
    )
    assert "old tasks may move" in " ".join(done.stderr.split())
    assert edge_secl.evaluate(tasks["lamps"], store)["accuracy"] > 0.9
    assert answers(store / "model.onnx", tasks["lamps"], "lamps") == answers(store, tasks["lamps"], "lamps")
    with pytest.raises(InputError, match="--task"):
        edge_secl.Predictor(store).predict(photos(tasks["lamps"])[0])
    model = Store(store).load()
    assert not any(task.gaussian for task in model.tasks) and not any(layer.extras for layer in model.layers)
