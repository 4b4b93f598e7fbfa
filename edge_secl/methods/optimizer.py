"""AdamW on a one-cycle schedule. Building a `torch.optim` optimizer imports the compiler: 2 s and 70 MiB."""

import math
from collections.abc import Iterable

import torch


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
