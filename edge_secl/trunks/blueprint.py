"""The shape of what a task trains: the paper's CNNs, and a block of free filters beside a frozen trunk.

A blueprint is ordinary layers whose weights are all zero and take no memory, so that the plan can measure it before
a method fills it in.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_secl.model.structure import INPUT, TRUNK, Head, Layer, Link, Model, Tap


@dataclass(frozen=True)
class Level:
    """One layer of a CNN: its filters in the trunk, and the most that one later task may train."""

    filters: int
    width: int
    pool: bool = False
    dense: bool = False


CNNS = {
    "cnn": (
        Level(32, 0),
        Level(32, 0, pool=True),
        Level(64, 16),
        Level(64, 16, pool=True),
        Level(128, 48),
        Level(128, 48, pool=True),
    ),
    "cnn-small": (Level(32, 4, pool=True), Level(32, 8, pool=True), Level(64, 16, dense=True)),
}
RESNET_WIDTHS = (48, 64, 64)  # on stages 2, 3 and 4
CNN_EPOCHS = 20
CNN_READS = 1  # earlier blocks that a CNN's block reads; reading all would make the cost of a stream quadratic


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


def widths(model: Model) -> tuple[int, ...]:
    """The filters a layer that a task trains when enough are free."""
    return tuple(level.width for level in CNNS[model.trunk]) if model.trunk in CNNS else RESNET_WIDTHS


def views(model: Model) -> int:
    """The copies of each training image, itself included, whose features are cached under --flip."""
    return 4 if model.trunk in CNNS else 2  # a block on a trunk from scratch has more to learn, and overfits two


def blank(*shape: int) -> np.ndarray:
    return np.broadcast_to(np.float32(0), shape)


def cnn_trunk(model: Model, classes: int, filters: Sequence[int] | None = None) -> Blueprint:
    """The whole CNN, on the image."""
    filters = filters or [level.filters for level in CNNS[model.trunk]]
    return _cnn(replace(model, layers=(), pooled=()), TRUNK, filters, classes, ())


def block(model: Model, name: str, filters: Sequence[int], classes: int) -> Blueprint:
    """`filters` new ones a level; a level with none is left out."""
    if model.trunk in CNNS:
        earlier = dict.fromkeys(layer.block for layer in model.layers if layer.block != TRUNK)
        return _cnn(model, name, filters, classes, tuple(earlier)[:CNN_READS])
    layers: list[Layer] = []
    for level, (cut, count) in enumerate(zip(model.cuts, filters, strict=True)):
        if not count:
            continue
        kernel = 3 if level == 0 and model.trunk == "resnet18" else 1  # ResNet-50's stages are four times as wide
        links = [Link(cut, blank(count, model.layer(cut).filters, kernel, kernel), 1, kernel // 2)]
        if layers and layers[-1].level == level - 1:
            links.append(Link(layers[-1].name, blank(count, layers[-1].filters, 3, 3), 2, 1))
        layers.append(Layer(f"{name}.{level}", tuple(links), blank(count), block=name, level=level))
    return Blueprint(tuple(layers), _pooling_head(layers, classes))


def _cnn(model: Model, name: str, filters: Sequence[int], classes: int, reads: tuple[str, ...]) -> Blueprint:
    """Each level reads the level below in the trunk, in the blocks of `reads` and in its own block."""
    own: list[Layer] = []

    def at(level: int) -> list[Layer]:
        return [x for x in (*model.layers, *own) if x.level == level and x.block in (TRUNK, name, *reads)]

    levels, side = CNNS[model.trunk], model.size
    for i, (level, count) in enumerate(zip(levels, filters, strict=True)):
        kernel, padding = (side, 0) if level.dense else (3, 1)
        below = {layer.name: layer.filters for layer in at(i - 1)} if i else {INPUT: 3}
        links = tuple(Link(source, blank(count, n, kernel, kernel), 1, padding) for source, n in below.items())
        if count:
            own.append(Layer(f"{name}.{i}", links, blank(count), (2, 2, 0) if level.pool else None, name, i))
        side = 1 if level.dense else side // 2 if level.pool else side
    taps = tuple(Tap(x.name, "flat", blank(classes, x.filters * side * side)) for x in at(len(levels) - 1))
    return Blueprint(tuple(own), Head(taps, blank(classes)), reads)


def _pooling_head(layers: Sequence[Layer], classes: int) -> Head:
    taps = (Tap(layer.name, how, blank(classes, layer.filters)) for layer in layers for how in ("mean", "max"))
    return Head(tuple(taps), blank(classes))
