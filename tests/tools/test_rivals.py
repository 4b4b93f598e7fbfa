"""The papers' rivals, and the comparison that runs them."""

import copy
import json
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from tools.experiments import comparison, plots, rivals
from tools.experiments import sparsegrow_baselines as plain
from tools.experiments.recipe import KEPT_A_CLASS, Recipe, accuracy
from tools.experiments.secl_comparison import shortened
from tools.experiments.sparsegrow_rivals import ewc, packnet, pre_dfkd
from tools.experiments.task_arrays import Images

SIZE, EACH = 16, 32
RECIPE = Recipe(partial(torch.optim.Adam, lr=5e-3), 8, SIZE, batch=16, one_cycle=True, still_statistics=True)


def colours(*means, seed=0):
    """A class for each colour, with noise."""
    noise = np.random.default_rng(seed).normal(0, 12, (len(means), EACH, SIZE, SIZE, 3))
    pixels = (np.array(means)[:, None, None, None] + noise).clip(0, 255).astype(np.uint8)
    return Images(pixels.reshape(-1, SIZE, SIZE, 3), np.repeat(np.arange(len(means)), EACH), ("a", "b"))


RED, GREEN, BLUE, WHITE = (200, 40, 40), (40, 200, 40), (40, 40, 200), (200, 200, 200)


def body():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def network():
    return plain.Plain(plain.stages("cnn-small", SIZE, 0), 2)


def first_learned(stream):
    return plain.learn_first(network(), stream[0], RECIPE)


@pytest.mark.parametrize("name", rivals.RIVALS)
def test_a_rival_learns_a_second_task_and_keeps_the_first(name):
    torch.manual_seed(0)
    data = [(colours(*pair), colours(*pair, seed=1)) for pair in ((RED, GREEN), (BLUE, WHITE))]
    run = rivals.run_rival(rivals.RIVALS[name](body, RECIPE, 1.0), data)
    assert min(run["accuracy_matrix"][1]) > 0.9
    assert run["images_kept"] == (0 if name == "separate" else 4 * KEPT_A_CLASS)


def test_der_freezes_its_old_networks():
    der, data = rivals.Der(body, RECIPE, 1.0), [(colours(RED, GREEN),) * 2]
    rivals.run_rival(der, data)
    before = {key: value.clone() for key, value in der.bodies[0].state_dict().items()}
    rivals.run_rival(der, [(colours(BLUE, WHITE),) * 2])
    assert len(der.bodies) == 2
    assert all(torch.equal(value, before[key]) for key, value in der.bodies[0].state_dict().items())


def test_packnet_prunes_and_never_moves_what_it_kept():
    stream = [colours(RED, GREEN), colours(BLUE, WHITE)]
    first, second = (net.body[1][0].weight.detach().clone() for net in packnet(network(), stream, RECIPE, 0.5))
    assert (first == 0).float().mean() == pytest.approx(0.5, abs=0.01)
    assert (second == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert torch.equal(second[first != 0], first[first != 0])


def test_pre_dfkd_keeps_what_fine_tuning_forgets():
    stream = [colours(RED, GREEN), colours((150, 40, 90), (40, 150, 90))]
    stream[1] = Images(stream[1].pixels, 1 - stream[1].labels, stream[1].classes)
    *_, tuned = plain.fine_tuning(first_learned(stream), stream, RECIPE)
    *_, distilled = pre_dfkd(first_learned(stream), stream, RECIPE, 100)
    assert accuracy(tuned, stream[0]) < 0.1 and accuracy(distilled, stream[0]) > 0.9


def test_ewc_holds_weights_the_more_firmly_the_greater_its_strength():
    stream = [colours(RED, GREEN), colours(GREEN, RED)]
    start = first_learned(stream)
    loose, held = (list(ewc(copy.deepcopy(start), stream, RECIPE, strength))[-1] for strength in (0, 1e12))
    moves = [(network.head.weight - start.head.weight).norm() for network in (loose, held)]
    assert moves[1] < moves[0] / 5


def test_a_strength_is_chosen_on_validation_and_no_run_is_repeated(tmp_path):
    calls = []

    def run(stream, strength):
        calls.append((*stream, strength))
        best = 3 if stream[1] else 2
        return {"accuracy_matrix": [[1.0], [0.5, 1 / (1 + abs(strength - best))]]}

    methods = {"toy": comparison.Method(run, (1, 2, 3))}
    args = Namespace(stream=Path("toys"), epochs=1, methods=["toy"], seeds=1, out=tmp_path / "toys.json")
    comparison.compare(args, methods, lambda *which: which)
    args.seeds = 2
    runs = comparison.compare(args, methods, lambda *which: which)["toy"]
    assert calls == [(0, False, 1), (0, False, 2), (0, False, 3), (0, True, 2), (1, True, 2)]
    assert runs == json.loads(args.out.read_text())["methods"]["toy"]["runs"]
    plots.curves({"toys": {"toy": [run["accuracy_matrix"] for run in runs]}}, tmp_path / "toys.png")
    assert (tmp_path / "toys.png").read_bytes().startswith(b"\x89PNG")
    args.epochs = 2
    with pytest.raises(SystemExit, match="other settings"):
        comparison.compare(args, methods, lambda *which: which)


def test_the_search_sees_no_test_image_and_scores_on_none_that_it_trains_on(tmp_path):
    for split, count in (("train", 60), ("test", 2)):
        (tmp_path / "task" / split / "a").mkdir(parents=True)
        for i in range(count):
            (tmp_path / "task" / split / "a" / f"{split}{i:02}.png").touch()
    copy = shortened(tmp_path / "task", tmp_path / "search", 30, test=False)
    train, scored = ({path.name for path in (copy / split / "a").iterdir()} for split in ("train", "test"))
    assert (len(train), len(scored), train & scored) == (10, 50, set())
    assert all(name.startswith("train") for name in scored)
