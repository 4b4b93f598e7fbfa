"""The paper's CNNs under the default method, and the resuming that all training of a whole network shares."""

import numpy as np
import pytest
import torch
from oracle import head_logits
from support import answers, bare_model

import edge_secl
from edge_secl.methods.interpreter import Interpreter, normalised
from edge_secl.methods.secl.network import Network
from edge_secl.model.structure import INPUT, TRUNK, Layer, weights
from edge_secl.store import Store
from edge_secl.trunks import capacity, cnn

SMALL = {"trunk": "cnn-small", "size": 16, "device": "cpu", "batch": 8, "epochs": 6}


def holding(important, room=()):
    layers = tuple(Layer(str(i), (), np.zeros(count), stage=i) for i, count in enumerate(important))
    return bare_model("cnn-small", 32, layers=layers, capacity=room)


def test_free_capacity_is_used_before_any_is_added():
    model = capacity.expand(holding((31, 10, 30)), tau=0.7)
    assert capacity.capacity(model) == (32, 32, 64)
    assert capacity.widths(model) == (0, 16, 48)
    assert capacity.block_filters(model) == (0, 16, 34)


def test_expansion_fires_by_tau_and_only_in_the_layers_that_are_short():
    model = holding((32, 31, 16))
    assert capacity.expand(model, tau=0.6).capacity == (32, 31 + 2 * capacity.widths(model)[1], 64)
    assert capacity.expand(model, tau=0.62).capacity == (32, 32, 64)


@pytest.mark.parametrize("trunk", cnn.CNNS)
def test_pruning_leaves_outputs_as_the_masked_network_gave_them(trunk):
    """For the trunk, then for blocks, which read the trunk and the blocks before them."""
    torch.manual_seed(0)
    model, images = bare_model(trunk, 16), torch.randint(256, (6, 16, 16, 3), dtype=torch.uint8)
    for name in (TRUNK, "first", "second"):
        if model.layers:
            plan = cnn.block(model, name, capacity.widths(model), 3)
            inputs = Interpreter(model, plan.sources)(images.numpy())
        else:
            plan, inputs = cnn.whole_network(model, 3), {INPUT: normalised(images)}
        network = Network(plan)
        with torch.no_grad():
            for filters in network.layers:
                filters.alive[::2] = False
                filters.norm.bias.normal_()
            network(inputs)  # gives BatchNorm statistics to fold
            expected = network.eval()(inputs)[0]
        layers, head = network.cut()
        assert [2 * layer.filters for layer in layers] == [layer.filters for layer in plan.layers]
        model = bare_model(trunk, 16, layers=model.layers + layers)
        values = Interpreter(model, [tap.source for tap in head.taps])(images.numpy())
        assert torch.allclose(head_logits(head, values), expected, atol=1e-5)


def test_later_tasks_grow_the_network_and_change_no_earlier_answer(tasks, tmp_path):
    options = SMALL | {"trunk": "cnn", "flip": True}
    first = edge_secl.learn(tasks["lamps"], tmp_path, **options)
    assert first.filters["kept"] == round(0.8 * first.filters["trained"])
    assert edge_secl.evaluate(tasks["lamps"], tmp_path)["accuracy"] > 0.9
    before = answers(tmp_path, tasks["lamps"], "lamps")
    assert edge_secl.learn(tasks["fasteners"], tmp_path, **options).filters["trained"] > 0
    assert answers(tmp_path, tasks["lamps"], "lamps") == before


def test_a_full_network_that_may_not_expand_still_learns_a_head(tasks, tmp_path):
    for name in ("fasteners", "lamps"):
        learned = edge_secl.learn(tasks[name], tmp_path, **SMALL, prune=0, tau=2)
    assert (learned.filters["trained"], learned.expanded) == (0, False)
    assert edge_secl.evaluate(tasks["lamps"], tmp_path)["accuracy"] > 0.6


@pytest.mark.parametrize(("method", "names"), [("secl", ["lamps"]), ("secl-soft", ["lamps", "fasteners"])])
def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(tasks, tmp_path, method, names):
    steps = []

    def stop_halfway(stage, done, total):
        if stage == "Training" and done > total / 2:
            raise KeyboardInterrupt

    def note(stage, done, total):
        steps.extend([done / total] * (stage == "Training"))

    options = SMALL | {"method": method, "flip": True, "epochs": 4, "batch": 16}
    for name in names:
        edge_secl.learn(tasks[name], tmp_path / "unbroken", **options)
        with pytest.raises(KeyboardInterrupt):
            edge_secl.learn(tasks[name], tmp_path / "resumed", progress=stop_halfway, **options)
        edge_secl.learn(tasks[name], tmp_path / "resumed", progress=note, **options)
    assert min(steps) > 0.5
    unbroken, resumed = (weights(Store(tmp_path / name).load().layers) for name in ("unbroken", "resumed"))
    assert all(np.array_equal(a, b) for a, b in zip(unbroken, resumed, strict=True))
    assert not Store(tmp_path / "resumed").checkpoint_path.exists()
