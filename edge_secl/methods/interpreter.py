"""A `Model` run by torch's functional calls: the frozen part on CUDA, and the tests' oracle for the ONNX graph."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from edge_secl.features.frozen import Frozen
from edge_secl.model.structure import INPUT, PIXEL_MEAN, PIXEL_STD, POOLED, Layer, Model, Tensor


def to_torch(tensor: Tensor, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """A copy that training may change."""
    copy = torch.from_numpy(np.array(tensor)).to(device, dtype)
    return copy.contiguous(memory_format=torch.channels_last) if copy.ndim == 4 else copy


def normalised(images: torch.Tensor) -> torch.Tensor:
    """uint8 [N, H, W, 3] to the model's input, [N, 3, H, W] with the channels last in memory."""
    mean, std = (torch.from_numpy(value).to(images.device) for value in (PIXEL_MEAN, PIXEL_STD))
    return ((images.float() - mean) / std).permute(0, 3, 1, 2)


def reduced(maps: torch.Tensor, how: str) -> torch.Tensor:
    if how == "flat":
        return maps.flatten(1)
    return maps.mean((2, 3)) if how == "mean" else F.max_pool2d(maps, maps.shape[2:]).flatten(1)


def fired(layer: Layer, total: torch.Tensor) -> torch.Tensor:
    return (F.max_pool2d(total, *layer.pool) if layer.pool else total).relu()


class Interpreter:
    """Computes the values `names` from pixels."""

    def __init__(
        self, model: Model, names: Sequence[str], device: str = "cpu", dtype: torch.dtype = torch.float32
    ) -> None:
        self._names, self._device, self._dtype = names, device, dtype
        self._pooled = model.trunk.pooled if POOLED in names else ()
        self._layers = model.needed(names)
        self._biases = {layer: to_torch(layer.bias, device, dtype) for layer in self._layers}
        links = [link for layer in self._layers for link in layer.links]
        self._weights = {link: to_torch(link.weight, device, dtype) for link in links if link.weight is not None}
        self._last_reader = {link.source: layer for layer in self._layers for link in layer.links}

    @torch.no_grad()
    def __call__(self, images: np.ndarray) -> dict[str, torch.Tensor]:
        values = {INPUT: normalised(torch.tensor(images, device=self._device)).to(self._dtype)}
        means = {}
        for layer in self._layers:
            total = self._biases[layer][:, None, None]
            for link in layer.links:
                term = values[link.source]
                if link.weight is not None:
                    term = F.conv2d(term, self._weights[link], None, link.stride, link.padding)
                total = term + total
            values[layer.name] = F.max_pool2d(total.relu_(), *layer.pool) if layer.pool else total.relu_()
            if layer.name in self._pooled:
                means[layer.name] = values[layer.name].mean((2, 3), dtype=torch.float32)
            values = {k: v for k, v in values.items() if k in self._names or self._last_reader.get(k) is not layer}
        if self._pooled:
            values[POOLED] = torch.cat([means[name] for name in self._pooled], 1).sqrt()
        return {name: values[name] for name in self._names}


def frozen_in_torch(model: Model, maps: Sequence[str], device: str, dtype: torch.dtype) -> Frozen:
    """A batch that overflows `dtype` is run again in fp32."""
    names = [POOLED, *maps]
    interpreters = {dtype: Interpreter(model, names, device, dtype)}

    def run(images: np.ndarray) -> dict[str, np.ndarray]:
        values = interpreters[dtype](images)
        if not values[POOLED].isfinite().all():
            if torch.float32 not in interpreters:
                interpreters[torch.float32] = Interpreter(model, names, device)
            values = interpreters[torch.float32](images)
        return {k: (v if k == POOLED else v.permute(0, 2, 3, 1)).half().cpu().numpy() for k, v in values.items()}

    return run
