"""The shape of what a task trains: a whole CNN, or a block of free filters beside a frozen trunk.

A blueprint is ordinary layers whose weights are all zero and take no memory, so that the plan can measure it before
a method fills it in.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_secl.model.structure import Head, Layer, Link, Model, Tap


@dataclass(frozen=True)
class Blueprint:
    layers: tuple[Layer, ...]
    head: Head
    reads: tuple[str, ...] = ()
    on_windows: bool = False  # it trains on random parts of its sources' maps, which only a head that pools can

    @property
    def sources(self) -> list[str]:
        """The frozen values that it reads, and that are therefore cached."""
        own = {layer.name for layer in self.layers}
        read = [link.source for layer in self.layers for link in layer.links] + [t.source for t in self.head.taps]
        return [name for name in dict.fromkeys(read) if name not in own]


def blank(*shape: int) -> np.ndarray:
    return np.broadcast_to(np.float32(0), shape)


def block_on_maps(model: Model, name: str, filters: Sequence[int], classes: int) -> Blueprint:
    """A stage on each of a trunk's outputs. It also reads the stage below, where that has its size or twice it."""
    shapes = model.shapes()
    layers: list[Layer] = []
    for stage, (source, width) in enumerate(zip(model.trunk.outputs, filters, strict=True)):
        if not width:
            continue
        links = [Link(source, blank(width, shapes[source][0], 1, 1))]
        if layers and layers[-1].stage == stage - 1:
            below = shapes[model.trunk.outputs[stage - 1]][1:]
            strides = [s for s in (2, 1) if tuple(-(-side // s) for side in below) == shapes[source][1:]]
            links += [Link(layers[-1].name, blank(width, layers[-1].filters, 3, 3), s, 1) for s in strides[:1]]
        layers.append(Layer(f"{name}.{stage}", tuple(links), blank(width), block=name, stage=stage))
    taps = (Tap(layer.name, how, blank(classes, layer.filters)) for layer in layers for how in ("mean", "max"))
    return Blueprint(tuple(layers), Head(tuple(taps), blank(classes)))
