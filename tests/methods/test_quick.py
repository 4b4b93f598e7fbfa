"""How long a block on windows trains, and its optimiser."""

import numpy as np
import pytest
import torch

from edge_secl.methods.batches import Batches
from edge_secl.methods.optimizer import orthogonal
from edge_secl.methods.secl import quick


def test_an_update_keeps_its_directions_and_gives_them_all_about_the_same_strength():
    left, right = (torch.linalg.qr(torch.randn(side, 16, generator=torch.manual_seed(0)))[0] for side in (16, 200))
    strengths = left.T @ orthogonal(left * torch.logspace(-3, -4.3, 16) @ right.T) @ right
    assert torch.allclose(strengths, strengths.diagonal().diag(), atol=0.01)
    assert strengths.diagonal().min() > 0.6 and strengths.diagonal().max() < 1.3
    assert not orthogonal(torch.zeros(4, 9)).any()


def test_a_block_has_not_converged_while_a_rare_class_is_unseen_or_wrong():
    mastery, common, rare = quick.Mastery(np.repeat([0, 1], [5000, 3]), 2), np.zeros(300, int), np.ones(3, int)
    mastery.observe(common, common)
    assert not mastery.converged and mastery.accuracy < quick.MASTERED
    mastery.observe(np.array([1, 0, 1]), rare)
    assert not mastery.converged
    mastery.observe(rare, rare)
    assert mastery.converged


@pytest.mark.parametrize("epochs", [None, 12])
def test_a_block_that_has_converged_is_pruned_and_stops_unless_epochs_are_given(
    epochs, tasks, learn, pretrained, tmp_path, in_process, monkeypatch
):
    steps, draw = [], Batches.drawn
    monkeypatch.setattr(Batches, "drawn", lambda data, swapped: steps.append(data.steps) or draw(data, swapped))
    monkeypatch.setattr(quick, "LAST_STEPS", 12)
    monkeypatch.setattr(quick, "LAST_STEPS_A_CLASS", 0)
    learned = learn(tasks["lamps"], tmp_path, trunk=pretrained, epochs=epochs, batch=16)
    assert learned.plan["epochs"] == (epochs or 15) and learned.validation_accuracy == 1
    assert learned.filters == {"trained": 176, "kept": 106}
    taken = len(steps) / steps[0]
    assert taken == 12 if epochs else taken < 11, taken
