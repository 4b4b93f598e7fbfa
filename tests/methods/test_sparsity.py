import numpy as np
import pytest
import torch
from support import bare_model

from edge_secl.methods.optimizer import AdamW
from edge_secl.methods.secl import sparsity
from edge_secl.model.structure import Layer, Task

OLD = torch.linspace(-1, 1, 48, dtype=torch.float64).view(8, 6)
OMEGA = torch.linspace(0, 2, 8, dtype=torch.float64)


def stability_step(theta, strength):
    return sparsity.stability_step(theta, OLD, strength * OMEGA)


PENALTIES = {
    sparsity.group_step: lambda x: x.norm(dim=-1),
    sparsity.exclusive_step: lambda x: x.abs().sum(-1) ** 2 / 2,
    sparsity.expansion_step: lambda x: x.square().sum(-1),
    stability_step: lambda x: OMEGA * (x - OLD).square().sum(-1),
}


@pytest.mark.parametrize("step", PENALTIES)
@pytest.mark.parametrize("strength", [0.01, 0.3, 2.0, 10.0])
def test_a_proximal_step_minimises_its_objective(step, strength):
    torch.manual_seed(0)
    theta = torch.randn(8, 6, dtype=torch.float64)

    def objective(x):
        return (x - theta).square().sum(-1) / 2 + strength * PENALTIES[step](x)

    found = step(theta, strength)
    for scale in (1e-4, 1e-2, 1):  # the objective is convex, so no better neighbour means no better point
        moves = torch.randn(3000, 8, 6, dtype=torch.float64) * (torch.rand(3000, 8, 6) < 0.4)
        assert (objective(found + scale * moves) >= objective(found) - 1e-12).all()


def test_importance_is_the_deviation_across_images_averaged_over_positions():
    torch.manual_seed(0)
    activations = torch.rand(20, 3, 4, 4)
    activations[:, 2] = 1000 * torch.rand(4, 4)  # the same for every image
    importance = sparsity.Importance()
    for batch in activations.split(7):
        importance.observe({"layer": batch})
    omega = importance.result()["layer"]
    assert torch.allclose(omega, activations.double().std(0, correction=0).mean((1, 2)).float(), atol=1e-6)
    assert omega[2] == 0


def test_importance_accumulates_over_tasks_by_gamma():
    seen = [{"a": np.array([1.0, 0.0])}, {}, {"a": np.array([2.0, 4.0, 8.0])}]
    tasks = tuple(Task(str(i), str(i), "classes", importance=omega) for i, omega in enumerate(seen))
    model = bare_model("cnn", 32, layers=(Layer("a", (), np.zeros(3)),), tasks=tasks)
    assert model.importance("a", gamma=0.5).tolist() == [2.25, 4, 8]


def test_the_least_important_filters_go_judged_within_their_layer():
    omegas = [torch.tensor([1.0, 9, 8, 7, 2]), torch.tensor([900.0, 100, 800, 700, 200])]
    masks = sparsity.survivors(omegas, [torch.ones(5, dtype=torch.bool)] * 2, 0.4)
    assert [mask.tolist() for mask in masks] == [[False, True, True, True, False], [True, False, True, True, False]]


def test_pruning_never_empties_a_layer_or_revives_a_filter():
    alive = [torch.tensor([False, True, True, True]), torch.ones(4, dtype=torch.bool)]
    masks = sparsity.survivors([torch.tensor([9.0, 0, 0, 0]), torch.rand(4)], alive, 0.9)
    assert [int(mask.sum()) for mask in masks] == [2, 2]
    assert not masks[0][0]


def test_adamw_agrees_with_torchs():
    torch.manual_seed(0)
    ours = torch.randn(5, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    optimizer, reference = AdamW([ours]), torch.optim.AdamW([theirs], 0.1)
    for _ in range(20):
        (ours.sin().sum() + theirs.sin().sum()).backward()
        optimizer.step(0.1)
        reference.step()
        reference.zero_grad()
    assert torch.allclose(ours, theirs, atol=1e-5)
