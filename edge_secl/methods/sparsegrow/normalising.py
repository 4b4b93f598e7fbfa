"""A layer's sets of BatchNorm statistics, each folded into a scale and a shift for every filter.

The first set is folded into the weights themselves. A filter is silent in the sets that were made before it was added.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from edge_secl.methods.interpreter import to_torch
from edge_secl.model.statistics import Statistics
from edge_secl.model.structure import Layer, Tensor

MOMENTS = "moments"  # in a layer's extras


def folded(norm: nn.BatchNorm2d) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale and shift that it applies with its running statistics."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return scale, norm.bias - scale * norm.running_mean


class Normaliser(nn.Module):
    """Applies the set `chosen`. If that is a new one, it is a BatchNorm until `freeze`."""

    tables: torch.Tensor  # [2, sets, filters]: scale and shift
    moments: torch.Tensor  # [2, filters]: the mean and mean square of its output under the first set

    def __init__(self, layer: Layer, chosen: int, added: int = 0) -> None:
        """A new set starts by giving each filter the output that the first set gives, and the `added` a typical one."""
        super().__init__()
        tables = torch.stack([torch.ones(1, layer.filters), torch.zeros(1, layer.filters)])
        if layer.statistics:
            tables = torch.stack([to_torch(layer.statistics.scale), to_torch(layer.statistics.shift)])
        moments = to_torch(layer.extras[MOMENTS]) if MOMENTS in layer.extras else torch.zeros(2, layer.filters)
        self.register_buffer("tables", F.pad(tables, (0, added)), persistent=False)
        self.register_buffer("moments", F.pad(moments, (0, added)), persistent=False)
        self.chosen, self.norm = chosen, None
        if chosen < tables.shape[1]:
            self.tables[0, chosen, layer.filters :] = 1
        else:
            self.norm = nn.BatchNorm2d(layer.filters + added)
            spread, mean = (moments[1] - moments[0] ** 2).clamp_min(0).sqrt(), moments[0]
            for parameter, values in ((self.norm.weight, spread), (self.norm.bias, mean)):
                parameter.data = torch.cat([values, values[spread >= spread.median()].mean().expand(added)])
        if chosen == 0:
            self.moments.zero_()  # to be observed anew

    def make_up_for(self, moves: torch.Tensor) -> None:
        """`moves`, [sets, filters], is how far new weights have moved the mean of each set's input."""
        self.tables[1] -= self.tables[0] * moves

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        if self.norm:
            return self.norm(maps)
        if self.tables.shape[1] == 1:
            return maps
        scale, shift = self.tables[:, self.chosen, :, None, None].to(maps.dtype)
        return torch.addcmul(shift, maps, scale)

    @torch.no_grad()
    def observe(self, output: torch.Tensor, share: float) -> None:
        if self.chosen == 0:
            self.moments += share * torch.stack([output.mean((0, 2, 3)), output.square().mean((0, 2, 3))])

    @torch.no_grad()
    def freeze(self) -> None:
        if self.norm:
            self.tables, self.norm = torch.cat([self.tables, torch.stack(folded(self.norm))[:, None]], 1), None

    def arrays(self) -> tuple[Statistics | None, dict[str, Tensor]]:
        scale, shift = np.array(self.tables.cpu().numpy())
        return Statistics(scale, shift) if len(scale) > 1 else None, {MOMENTS: self.moments.cpu().numpy()}
