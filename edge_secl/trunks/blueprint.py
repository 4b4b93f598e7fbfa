"""The shape of what a task trains: a whole CNN, or a block of free filters beside a frozen trunk.

A blueprint is ordinary layers whose weights are all zero and take no memory, so that the plan can measure it before
a method fills it in.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_secl.model.structure import Head, Layer, Tap


@dataclass(frozen=True)
class Blueprint:
    layers: tuple[Layer, ...]
    head: Head
    reads: tuple[str, ...] = ()

    @property
    def sources(self) -> list[str]:
        """The frozen values that it reads, and that are therefore cached."""
        own = {layer.name for layer in self.layers}
        read = [link.source for layer in self.layers for link in layer.links] + [t.source for t in self.head.taps]
        return [name for name in dict.fromkeys(read) if name not in own]


def blank(*shape: int) -> np.ndarray:
    return np.broadcast_to(np.float32(0), shape)


def pooling_head(layers: Sequence[Layer], classes: int) -> Head:
    taps = (Tap(layer.name, how, blank(classes, layer.filters)) for layer in layers for how in ("mean", "max"))
    return Head(tuple(taps), blank(classes))
