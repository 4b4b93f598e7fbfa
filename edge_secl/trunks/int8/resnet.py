"""A ResNet's layers as the tensors that `model/int8.py` runs."""

from collections.abc import Mapping, Sequence

import numpy as np

from edge_secl.model.graph import Graph
from edge_secl.model.int8 import GREY
from edge_secl.model.structure import INPUT, PIXEL_MEAN, PIXEL_STD, TRUNK, Layer, Model
from edge_secl.trunks.int8.ranges import Ranges, Watched
from edge_secl.trunks.int8.rounding import rounded

# For each stage, the highest level stands for this many times the highest activation on the drawn pictures. Early
# filters need fine steps for faint surfaces. Late ones respond to real things, which no drawing shows.
HEADROOM = {"stem": 0.8, "layer1": 0.9, "layer2": 1.25, "layer3": 1.75, "layer4": 2.5}
TERM = 49 / 33  # the step of a convolution in a residual sum, in steps of that sum: half of its levels are negative
MOST_BIAS = 2**30
# The terms of a residual sum are scaled in multiples of 1 / PARTS. It is odd, so no sum lies halfway between two
# levels, and all processors round alike.
PARTS = 33


def watching(model: Model, graph: Graph) -> dict[str, Watched]:
    return {layer.name: Watched(layer.name, layer.filters, (2, 3)) for layer in model.layers_of(TRUNK)}


def tensors(model: Model, ranges: Ranges) -> dict[str, np.ndarray]:
    layers = model.layers_of(TRUNK)
    steps, shares = _steps(layers, {name: greatest for name, (_, greatest) in ranges.items()})
    steps[INPUT] = 1 / PIXEL_STD
    made = {}
    for layer in layers:
        own = made[f"{layer.name}.steps"] = steps[layer.name]
        for i, link in enumerate(layer.links):
            name = f"{layer.name}.{i}"
            if len(layer.links) > 1:
                made[f"{name}.share"] = np.array([shares[layer.name] if link.weight is None else TERM], np.float32)
            if link.weight is None:
                continue
            weight, bias = np.asarray(link.weight, np.float32), np.asarray(layer.bias, np.float64) * (i == 0)
            if link.source == INPUT:
                bias += (weight * ((GREY - PIXEL_MEAN) / PIXEL_STD)[:, None, None]).sum((1, 2, 3), dtype=np.float64)
            made[f"{name}.weight"], scale = rounded(weight, steps[link.source])
            scale = np.maximum(scale, np.abs(bias) / MOST_BIAS).astype(np.float32)  # for a filter with no weights
            made[f"{name}.scale"], made[f"{name}.bias"] = scale / own, np.rint(bias / scale).astype(np.int32)
    return made


def _steps(
    layers: Sequence[Layer], highest: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """What a level of each filter is worth; and for a layer with a shortcut, what one of that is worth in its own.

    Layers that shortcuts join have the same steps but for that one factor. No filter gets a finer step than the
    median: one that drawings hardly move may well answer to photographs.
    """
    usual, shares, first = dict[str, float](), {}, dict[str, str]()
    for layer in layers:
        name, median = layer.name, max(float(np.median(highest[layer.name])), 1e-3)
        usual[name], first[name] = median * HEADROOM[name.partition(".")[0]], name
        for source in (link.source for link in layer.links if link.weight is None):
            shares[name] = max(1, round(PARTS * usual[source] / usual[name])) / PARTS
            usual[name], first[name] = usual[source] / shares[name], first[source]
    steps = {}
    for name in usual:
        joined = [highest[x] / max(np.median(highest[x]), 1e-3) for x in usual if first[x] == first[name]]
        steps[name] = (np.max(joined, 0).clip(1) * usual[name] / 255).astype(np.float32)
    return steps, shares
