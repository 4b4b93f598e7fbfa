"""A blueprint made trainable: filters with BatchNorm and a mask, folded and cut back into plain layers at the end."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from edge_secl.learning.interpreter import reduced
from edge_secl.model.blueprint import Blueprint
from edge_secl.model.structure import Head, Layer, Tensor

DROPOUT = 0.2


def fresh(shape: tuple[int, ...], fan_in: int) -> nn.Parameter:
    weight = (torch.rand(shape) * 2 - 1) / fan_in**0.5
    return nn.Parameter(weight.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else weight)


def _shape(weight: Tensor | None) -> tuple[int, ...]:
    assert weight is not None, "a blueprint has no residual connections"
    return weight.shape


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().numpy()


def _joined(parts: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


class Filters(nn.Module):
    """One layer. A pruned filter's output is zero, so cutting it out later changes nothing."""

    alive: torch.Tensor

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.layer = layer
        shapes = [_shape(link.weight) for link in layer.links]
        self.fan_in = sum(int(np.prod(shape[1:])) for shape in shapes)
        self.weights = nn.ParameterList(fresh(shape, self.fan_in) for shape in shapes)
        self.norm = nn.BatchNorm2d(layer.filters)
        self.register_buffer("alive", torch.ones(layer.filters, dtype=torch.bool))

    def forward(self, values: dict[str, torch.Tensor]) -> torch.Tensor:
        # One wide convolution is faster than several narrow ones. Frozen sources stay apart, to get no gradient.
        alike: dict[tuple[bool, int, int], list[tuple[torch.Tensor, torch.Tensor]]] = {}
        for link, weight in zip(self.layer.links, self.weights, strict=True):
            source = values[link.source]
            alike.setdefault((source.requires_grad, link.stride, link.padding), []).append((source, weight))
        total, *others = (
            F.conv2d(_joined([x for x, _ in pairs]), _joined([w for _, w in pairs]), None, stride, padding)
            for (_, stride, padding), pairs in alike.items()
        )
        norm = self.norm
        gain, shift = norm.weight * self.alive, norm.bias * self.alive
        output = F.batch_norm(sum(others, total), norm.running_mean, norm.running_var, gain, shift, self.training)
        return (F.max_pool2d(output, *self.layer.pool) if self.layer.pool else output).relu()

    def folded(self, alive: dict[str, torch.Tensor]) -> Layer:
        norm = self.norm
        assert norm.running_mean is not None and norm.running_var is not None
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        links = []
        for link, weight in zip(self.layer.links, self.weights, strict=True):
            kept = (weight * gain[:, None, None, None])[self.alive]
            links.append(replace(link, weight=_array(kept[:, alive.get(link.source, slice(None))])))
        return replace(self.layer, links=tuple(links), bias=_array((norm.bias - gain * norm.running_mean)[self.alive]))


class Network(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.layers = [Filters(layer) for layer in blueprint.layers]
        self.registered = nn.ModuleList(self.layers)
        self._head = blueprint.head
        self._widths = [tap.weight.shape[1] for tap in blueprint.head.taps]
        self.linear = nn.Linear(sum(self._widths), blueprint.head.bias.shape[0])

    def forward(self, inputs: dict[str, torch.Tensor]) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """The logits, and the activations of every layer read or trained."""
        values = dict(inputs)
        for filters in self.layers:
            values[filters.layer.name] = filters(values)
        features = torch.cat([reduced(values[tap.source], tap.reduce) for tap in self._head.taps], 1)
        return self.linear(F.dropout(features, DROPOUT, self.training)), values

    def alive(self) -> dict[str, torch.Tensor]:
        return {filters.layer.name: filters.alive for filters in self.layers}

    @torch.no_grad()
    def cut(self) -> tuple[tuple[Layer, ...], Head]:
        """θ+ alone, as plain arrays: pruned filters are gone, and so is every weight that read them."""
        alive, taps = self.alive(), []
        for tap, weight in zip(self._head.taps, self.linear.weight.split(self._widths, 1), strict=True):
            if tap.source in alive:
                weight = weight.unflatten(1, (len(alive[tap.source]), -1))[:, alive[tap.source]].flatten(1)
            taps.append(replace(tap, weight=_array(weight)))
        return tuple(filters.folded(alive) for filters in self.layers), Head(tuple(taps), _array(self.linear.bias))
