"""AdamW and Muon, on a one-cycle schedule.

Building a `torch.optim` optimizer imports the compiler: 2 s and 70 MiB.
"""

import math
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F


def one_cycle(done: float, peak: float, warm_up: float = 0.25) -> float:
    """The learning rate after the share `done` of a run."""
    if done < warm_up:
        return peak * (0.04 + 0.96 * done / warm_up)
    return peak * (1 + math.cos(math.pi * (done - warm_up) / (1 - warm_up))) / 2


class AdamW(torch.nn.Module):
    """A module only so that its moments go into a checkpoint. A parameter without a gradient is left alone."""

    BETAS = (0.9, 0.999)

    def __init__(self, parameters: Iterable[torch.Tensor], decay: float = 0.01) -> None:
        super().__init__()
        self._decay = decay
        self._state = [(p, torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]
        self._steps = torch.zeros(())
        self.register_buffer("steps", self._steps)
        for i, (_, mean, square) in enumerate(self._state):
            self.register_buffer(f"mean{i}", mean)
            self.register_buffer(f"square{i}", square)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients, and clear them."""
        self._steps += 1
        first, second = (1 - beta ** int(self._steps) for beta in self.BETAS)
        active = [(p, p.grad, mean, square) for p, mean, square in self._state if p.grad is not None]
        parameters, gradients, means, squares = map(list, zip(*active, strict=True))
        torch._foreach_mul_(parameters, 1 - rate * self._decay)
        torch._foreach_lerp_(means, gradients, 1 - self.BETAS[0])
        torch._foreach_mul_(squares, self.BETAS[1])
        torch._foreach_addcmul_(squares, gradients, gradients, 1 - self.BETAS[1])
        # Pruned filters have no gradient, and their moments would decay into denormals, which are slow.
        torch._foreach_clamp_min_(squares, 1e-16 * second)
        torch._foreach_addcdiv_(parameters, means, torch._foreach_sqrt(squares), -rate * math.sqrt(second) / first)
        for parameter in parameters:
            parameter.grad = None


class Muon:
    """Momentum that is made orthogonal (Jordan et al., 2024), so that a layer's filters all learn different things.

    A block needs about half the steps that it does with AdamW.
    """

    MOMENTUM = 0.8
    NEGLIGIBLE = 1e-12  # a pruned filter's momentum would decay into denormals, which are slow

    def __init__(self, layers: Iterable[Sequence[torch.Tensor]]) -> None:
        """Each layer is its links' weights, [filters, inputs, height, width]."""
        self._layers = [(weights, torch.zeros_like(_as_rows(weights))) for weights in layers]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move each filter by about `rate`, and clear the gradients."""
        for weights, momentum in self._layers:
            gradient = _as_rows([weight.grad for weight in weights if weight.grad is not None])
            momentum.copy_(F.hardshrink(gradient.add(momentum, alpha=self.MOMENTUM), self.NEGLIGIBLE))
            update = orthogonal(gradient.add_(momentum, alpha=self.MOMENTUM))
            for weight, part in zip(weights, update.split([x[0].numel() for x in weights], 1), strict=True):
                stored = weight.permute(0, 2, 3, 1)
                stored.sub_(part.view(stored.shape), alpha=rate)
                weight.grad = None


def _as_rows(weights: Sequence[torch.Tensor]) -> torch.Tensor:
    """A row a filter, with the channels last as they are in memory."""
    return torch.cat([weight.permute(0, 2, 3, 1).flatten(1) for weight in weights], 1)


def orthogonal(rows: torch.Tensor) -> torch.Tensor:
    """`rows` with all singular values brought near 1, by Newton-Schulz steps on their small Gram matrix."""
    gram = rows @ rows.T
    energy = gram.diagonal().sum().clamp_min(1e-24)
    gram, identity = gram / energy, torch.eye(len(rows), device=rows.device)
    mix = identity * energy.rsqrt()
    for _ in range(4):
        step = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315).add_(identity, alpha=3.4445)
        mix, gram = step @ mix, step @ gram @ step
    return mix @ rows
