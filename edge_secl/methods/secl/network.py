"""A blueprint made trainable: filters with BatchNorm and a mask, folded and cut back into plain layers at the end."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from edge_secl.methods.interpreter import fired, reduced, to_torch
from edge_secl.methods.secl import sparsity
from edge_secl.model.structure import Head, Layer, Link
from edge_secl.trunks.blueprint import Blueprint

DROPOUT = 0.2


def fresh(shape: tuple[int, ...], fan_in: int) -> nn.Parameter:
    weight = (torch.rand(shape) * 2 - 1) / fan_in**0.5
    return nn.Parameter(weight.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else weight)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().numpy()


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def _convolved(
    layer: Layer, weights: nn.ParameterList, values: dict[str, torch.Tensor], bias: torch.Tensor | None = None
) -> torch.Tensor:
    """One wide convolution is faster than several narrow ones. Frozen sources stay apart, to get no gradient."""
    alike: dict[tuple[bool, int, int], list[tuple[torch.Tensor, torch.Tensor]]] = {}
    for link, weight in zip(layer.links, weights, strict=True):
        source = values[link.source]
        alike.setdefault((source.requires_grad, link.stride, link.padding), []).append((source, weight))
    total, *others = (
        F.conv2d(_joined([x for x, _ in pairs]), _joined([w for _, w in pairs]), None if i else bias, stride, padding)
        for i, ((_, stride, padding), pairs) in enumerate(alike.items())
    )
    return sum(others, total)


def living(layer: Layer, weights: Iterable[torch.Tensor], alive: dict[str, torch.Tensor]) -> tuple[Link, ...]:
    """`layer`'s links with these weights, less those that read a pruned filter."""
    pairs = zip(layer.links, weights, strict=True)
    return tuple(replace(link, weight=_array(w[:, alive.get(link.source, slice(None))])) for link, w in pairs)


class Filters(nn.Module):
    """One layer. A pruned filter's output is zero, so cutting it out later changes nothing."""

    alive: torch.Tensor

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer
        shapes = [link.weight.shape for link in layer.links if link.weight is not None]
        self.fan_in = sum(int(np.prod(shape[1:])) for shape in shapes)
        self.weights = nn.ParameterList(fresh(shape, self.fan_in) for shape in shapes)
        self.norm = nn.BatchNorm2d(layer.filters)
        self.register_buffer("alive", torch.ones(layer.filters, dtype=torch.bool))

    def forward(self, values: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.fired(_convolved(self.layer, self.weights, values))

    def fired(self, total: torch.Tensor) -> torch.Tensor:
        norm = self.norm
        gain, shift = norm.weight * self.alive, norm.bias * self.alive
        return fired(self.layer, F.batch_norm(total, norm.running_mean, norm.running_var, gain, shift, self.training))

    def folded(self, alive: dict[str, torch.Tensor]) -> Layer:
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        links = living(self.layer, ((w * gain[:, None, None, None])[self.alive] for w in self.weights), alive)
        return replace(self.layer, links=links, bias=_array((norm.bias - gain * norm.running_mean)[self.alive]))


class Held(nn.Module):
    """A layer's important filters, θ+, free to move. Its first link is its old one; any other reads free filters.

    BatchNorm stays folded in: statistics that followed the new task would change the old ones' outputs.
    """

    old_weight: torch.Tensor
    old_bias: torch.Tensor
    omega: torch.Tensor

    def __init__(self, layer: Layer, omega: np.ndarray) -> None:
        super().__init__()
        self.layer = layer
        self.weights = nn.ParameterList(to_torch(np.asarray(link.weight)) for link in layer.links)
        self.bias = nn.Parameter(to_torch(layer.bias))
        self.register_buffer("old_weight", self.weights[0].detach().clone(), persistent=False)
        self.register_buffer("old_bias", self.bias.detach().clone(), persistent=False)
        self.register_buffer("omega", to_torch(omega).clamp_min(1e-12), persistent=False)  # λs may be infinite

    def forward(self, values: dict[str, torch.Tensor]) -> torch.Tensor:
        return fired(self.layer, _convolved(self.layer, self.weights, values, self.bias))

    @torch.no_grad()
    def pull_back(self, stability: float, expansion: float) -> None:
        """The proximal steps of the λs and λe terms, each λ multiplied by the learning rate."""
        weight, *from_free = self.weights
        for theta, old in ((weight, self.old_weight), (self.bias, self.old_bias)):
            theta.copy_(sparsity.stability_step(theta, old, stability * self.omega))
        for theta in from_free:
            theta.copy_(sparsity.expansion_step(theta, expansion))

    def folded(self, alive: dict[str, torch.Tensor]) -> Layer:
        return replace(self.layer, links=living(self.layer, self.weights, alive), bias=_array(self.bias))


class Network(nn.Module):
    """The blueprint's free filters, beside the important ones in `held` if those are to move too."""

    def __init__(self, blueprint: Blueprint, held: Sequence[Held] = ()) -> None:
        super().__init__()
        self.layers, self.held = [Filters(layer) for layer in blueprint.layers], held
        self._in_order: list[Held | Filters] = [*held, *self.layers]
        self._in_order.sort(key=lambda part: part.layer.stage or 0)
        self.registered = nn.ModuleList(self._in_order)
        self._head = blueprint.head
        self._widths = [tap.weight.shape[1] for tap in blueprint.head.taps]
        self.linear = nn.Linear(sum(self._widths), blueprint.head.bias.shape[0])

    def forward(self, inputs: dict[str, torch.Tensor]) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """The logits, and the activations of every layer read or trained."""
        values = dict(inputs)
        for filters in self._in_order:
            values[filters.layer.name] = filters(values)
        features = torch.cat([reduced(values[tap.source], tap.reduce) for tap in self._head.taps], 1)
        return self.linear(F.dropout(features, DROPOUT, self.training)), values

    def alive(self) -> dict[str, torch.Tensor]:
        return {filters.layer.name: filters.alive for filters in self.layers}

    def prune(self, importance: sparsity.Importance, share: float) -> None:
        """Silence the least important filters, until `share` of all are silent."""
        masks = sparsity.survivors(list(importance.result().values()), list(self.alive().values()), share)
        for filters, mask in zip(self.layers, masks, strict=True):
            filters.alive.copy_(mask)

    @torch.no_grad()
    def cut(self) -> tuple[tuple[Layer, ...], Head]:
        """θ+ alone, as plain arrays: pruned filters are gone, and so is every weight that read them."""
        alive, taps = self.alive(), []
        for tap, weight in zip(self._head.taps, self.linear.weight.split(self._widths, 1), strict=True):
            if tap.source in alive:
                weight = weight.unflatten(1, (len(alive[tap.source]), -1))[:, alive[tap.source]].flatten(1)
            taps.append(replace(tap, weight=_array(weight)))
        return tuple(filters.folded(alive) for filters in self._in_order), Head(tuple(taps), _array(self.linear.bias))
