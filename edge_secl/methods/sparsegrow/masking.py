"""Weights under a trainable mask (dynamic sparse training, Liu et al., 2020), of which some are frozen for good.

The weight that a layer uses is `frozen + gain · free · step(|free| − threshold)`, with a threshold and a gain a
filter. Each place is zero in `frozen` or in `free`. A zero in `free` is masked and has no gradient, so a frozen weight
cannot move and needs no mask of its own: it is any stored weight that is not zero.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from edge_secl.methods.interpreter import to_torch
from edge_secl.methods.secl.network import fresh
from edge_secl.methods.sparsegrow.interference import Interference
from edge_secl.model.structure import Tensor

FEWEST_KEPT = 0.01  # of a layer's weights; below it, the thresholds start again
PRETRAINED_SPREAD = 0.1  # a pretrained filter is scaled to this, since folding BatchNorm left each at its own scale
PRETRAINED_MASKED = 0.3  # of a pretrained filter at first: a short run would free too little of it
SMALLEST = 1e-6  # a free weight stays above this in the store: at zero it would never learn again


class Masked(torch.autograd.Function):
    """w · step(|w| − t). The step's derivative is taken as 2 − 4|x| up to 0.4, then 0.4 up to 1, then 0."""

    @staticmethod
    def forward(context: Any, weight: torch.Tensor, threshold: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(weight, threshold)
        return weight.abs().gt_(threshold).mul_(weight)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        weight, threshold = context.saved_tensors
        margin = weight.abs().sub_(threshold)
        distance = margin.abs()
        slope = distance.mul(-4).add_(2).clamp_min_(0.4).mul_(distance.le_(1)).mul_(weight)
        of_threshold = -(slope * gradients[0]).sum((1, 2, 3), keepdim=True)
        return margin.gt_(0).add_(slope.abs_()).mul_(gradients[0]), of_threshold


class SparseWeight(nn.Module):
    """[filters, inputs, height, width]."""

    frozen: torch.Tensor
    gain: torch.Tensor

    def __init__(self, frozen: torch.Tensor, free: torch.Tensor, threshold: torch.Tensor, gain: torch.Tensor) -> None:
        super().__init__()
        self.free = nn.Parameter(free.contiguous(memory_format=torch.channels_last))
        self.threshold = nn.Parameter(threshold.view(-1, 1, 1, 1))
        # Training changes neither, so a checkpoint leaves them out.
        self.register_buffer("frozen", frozen.contiguous(memory_format=torch.channels_last), persistent=False)
        self.register_buffer("gain", gain.view(-1, 1, 1, 1), persistent=False)
        self.interference = Interference.none(free.shape)
        self.caution = 0.0  # the weight of the interference in the loss

    @classmethod
    def untrained(cls, shape: tuple[int, ...]) -> "SparseWeight":
        free = fresh(shape, int(np.prod(shape[1:]))).detach()
        return cls(torch.zeros(shape), free, torch.zeros(shape[0]), torch.ones(shape[0]))

    @classmethod
    def pretrained(cls, weight: Tensor) -> "SparseWeight":
        values = to_torch(weight)
        gain = values.square().mean((1, 2, 3), keepdim=True).sqrt().clamp_min(1e-12) / PRETRAINED_SPREAD
        free = values / gain
        return cls(torch.zeros_like(free), free, free.flatten(1).abs().quantile(PRETRAINED_MASKED, dim=1), gain)

    @classmethod
    def stored(cls, weight: Tensor, extras: Mapping[str, Tensor], key: str) -> "SparseWeight":
        frozen = np.asarray(weight)
        free = np.zeros_like(frozen)
        free[frozen == 0] = np.asarray(extras[f"{key}.free"])
        threshold, gain = to_torch(extras[f"{key}.filters"])
        found = cls(to_torch(frozen), torch.from_numpy(free), threshold.clone(), gain)
        found.interference = Interference.stored(frozen.shape, extras, key)
        return found

    def arrays(self, key: str) -> tuple[np.ndarray, dict[str, Tensor]]:
        """What `stored` reads: the frozen weights, and all else as extras."""
        frozen, free = (t.detach().cpu().contiguous().numpy() for t in (self.frozen, self.free))
        free = free[frozen == 0]
        filters = torch.stack([self.threshold.detach().flatten(), self.gain.flatten()]).cpu().numpy()
        kept = np.copysign(np.maximum(np.abs(free), SMALLEST), free).astype(np.float16)
        return frozen, {f"{key}.free": kept, f"{key}.filters": filters, **self.interference.arrays(key)}

    def forward(self) -> torch.Tensor:
        used = torch.addcmul(self.frozen, self.gain, Masked.apply(self.free, self.threshold))
        if self.caution and used.requires_grad:
            used.register_hook(partial(self._with_interference, used.detach()))
        return used

    def _with_interference(self, used: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor:
        return gradient.add(self.interference.gradient(used - self.frozen), alpha=self.caution)

    @torch.no_grad()
    def shifts(self) -> torch.Tensor:
        """[data sets, filters]: how far the weights not yet frozen move each filter's mean on the earlier data sets."""
        return self.interference.means.flatten(1) @ (self() - self.frozen).permute(0, 2, 3, 1).flatten(1).T

    @torch.no_grad()
    def tidy(self, may_reset: bool) -> None:
        """After a step. A threshold below zero would unmask the zeros that stand in for frozen weights."""
        self.threshold.clamp_min_(0)
        if may_reset and self.free.abs().gt_(self.threshold).mean() < FEWEST_KEPT:
            self.threshold.zero_()

    @torch.no_grad()
    def freeze(self) -> None:
        """frozen ← frozen ∨ mask."""
        self.frozen = torch.where(self.frozen == 0, self(), self.frozen)
        self.free.masked_fill_(self.frozen != 0, 0)

    @torch.no_grad()
    def widened(self, filters: int, inputs: int, like_the_rest: bool, silent: bool) -> "SparseWeight":
        """With more of each, all free. New inputs start under the threshold, so old filters answer as before.

        New filters are drawn with the spread, threshold and gain typical of the old ones, or else as untrained ones.
        `silent` says that the earlier data sets' statistics will silence what is added.
        """
        reach = self.threshold.clamp_min(SMALLEST)
        columns = (2 * torch.rand(len(reach), inputs, *self.free.shape[2:]).to(reach) - 1) * reach
        free = torch.cat([self.free, columns], 1)
        new = SparseWeight.untrained((filters, *free.shape[1:])).to(free.device)
        if like_the_rest:
            spread = (self.frozen / self.gain + self.free).square().mean((1, 2, 3)).sqrt().median()
            new.free.normal_(0, float(spread))
            new.threshold.fill_(self.threshold.median())
            new.gain.fill_(self.gain.abs().median())
        wider = SparseWeight(
            F.pad(self.frozen, (0, 0, 0, 0, 0, inputs, 0, filters)),
            torch.cat([free, new.free]),
            torch.cat([self.threshold, new.threshold]),
            torch.cat([self.gain, new.gain]),
        )
        wider.interference = self.interference.widened(filters, inputs, not like_the_rest, silent)
        return wider
