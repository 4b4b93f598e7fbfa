"""A block that finds objects, made trainable, and its loss."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from edge_secl.kinds.objects.parameters import CENTRE, CLASSES, OFFSET, SIZE
from edge_secl.kinds.objects.targets import Targets
from edge_secl.kinds.objects.windows import CLASS, TRUST
from edge_secl.methods.secl.network import Filters, fresh, living
from edge_secl.model.structure import Layer

DROPOUT = 0.1  # the share of the trunk's filters that is dropped in each window
PRIOR = -4.0  # the logit that a cell starts with
BOX_WEIGHT, CLASS_WEIGHT, LABEL_SMOOTHING = 2.0, 0.25, 0.05


def summed(layer: Layer, weights: nn.ParameterList, values: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """A coarser source is convolved first and then enlarged, which is the same for a quarter of the work."""
    total, *others = (
        F.conv2d(values[x.source], w, padding=x.padding) for x, w in zip(layer.links, weights, strict=True)
    )
    for term in others:
        total = total + (term if term.shape == total.shape else F.interpolate(term, total.shape[2:], mode="bilinear"))
    return total


class Pyramid(nn.Module):
    """A feature pyramid.

    It is given the trunk's maps divided by their `spreads`, which `cut` folds into the weights.
    """

    def __init__(self, layers: Sequence[Layer], spreads: Mapping[str, torch.Tensor], log_size: float) -> None:
        super().__init__()
        *hidden, self._head = layers
        self.layers, self._spreads = [Filters(layer) for layer in hidden], spreads
        self.registered = nn.ModuleList(self.layers)
        self.weights = nn.ParameterList(fresh(np.asarray(link.weight).shape, 10_000) for link in self._head.links)
        bias = torch.zeros(self._head.filters)
        bias[CENTRE], bias[SIZE:CLASSES] = PRIOR, log_size
        self.bias = nn.Parameter(bias)

    def forward(self, maps: Mapping[str, torch.Tensor]) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """What it says of each cell, [N, cells, values], and the activations. The maps are scaled in place."""
        values = {}
        for name, value in maps.items():
            gains = F.dropout((1 / self._spreads[name]).expand(len(value), -1), DROPOUT, self.training)
            values[name] = value.mul_(gains[:, :, None, None])
        for filters in self.layers:
            values[filters.layer.name] = filters.fired(summed(filters.layer, filters.weights, values))
        return summed(self._head, self.weights, values).permute(0, 2, 3, 1).flatten(1, 2) + self.bias, values

    def alive(self) -> dict[str, torch.Tensor]:
        return {filters.layer.name: filters.alive for filters in self.layers}

    @torch.no_grad()
    def cut(self) -> tuple[Layer, ...]:
        """The layers and the head as plain arrays, without the pruned filters."""
        alive, gains = self.alive(), {name: 1 / x.cpu().numpy()[:, None, None] for name, x in self._spreads.items()}
        head = replace(self._head, links=living(self._head, self.weights, alive), bias=self.bias.cpu().numpy().copy())
        return tuple(
            replace(
                layer, links=tuple(replace(x, weight=np.array(x.weight) * gains.get(x.source, 1)) for x in layer.links)
            )
            for layer in (*(filters.folded(alive) for filters in self.layers), head)
        )


def loss(said: torch.Tensor, wanted: Sequence[Targets]) -> torch.Tensor:
    """The quality focal loss of the centres (Li et al., 2020), the boxes' IoU and sizes, and the classes' entropy."""

    def joined(parts: list[np.ndarray]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(parts)).to(said.device)

    heat, boxes, shares = (joined([getattr(x, name) for x in wanted]) for name in ("heat", "boxes", "shares"))
    cells = joined([x.cells + i * said.shape[1] for i, x in enumerate(wanted)])
    heat, logits, near = heat.flatten(), said[..., CENTRE].flatten(), said.flatten(0, 1)[cells]
    focal = F.binary_cross_entropy_with_logits(logits, heat.clamp_min(0), reduction="none")
    total = (focal * (logits.sigmoid() - heat).square() * (heat >= 0)).sum() / shares.sum().clamp_min(len(wanted))

    centres, halves = near[:, OFFSET:SIZE], near[:, SIZE:CLASSES].clamp(max=6).exp() / 2
    low, high, true_low, true_high = centres - halves, centres + halves, boxes[:, :2], boxes[:, 2:CLASS]
    shared = (torch.minimum(high, true_high) - torch.maximum(low, true_low)).clamp_min(0).prod(1)
    overlap = shared / ((2 * halves).prod(1) + (true_high - true_low).prod(1) - shared)
    around = (torch.maximum(high, true_high) - torch.minimum(low, true_low)).square().sum(1)
    apart = (centres - (true_low + true_high) / 2).square().sum(1) / around
    apart = apart + (near[:, SIZE:CLASSES] - (true_high - true_low).log()).abs().mean(1)
    trusted = shares * boxes[:, TRUST]
    total = total + BOX_WEIGHT * ((1 - overlap + apart) * trusted).sum() / trusted.sum().clamp_min(1)

    entropy = F.cross_entropy(
        near[:, CLASSES:], boxes[:, CLASS].long(), reduction="none", label_smoothing=LABEL_SMOOTHING
    )
    return total + CLASS_WEIGHT * (entropy * shares).sum() / shares.sum().clamp_min(1)
