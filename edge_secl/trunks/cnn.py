"""The plain CNNs of the SECL paper. They have no layers until a store's first task trains them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from edge_secl.model.structure import INPUT, TRUNK, Head, Layer, Link, Model, Tap, Trunk, View
from edge_secl.trunks.blueprint import Blueprint, blank
from edge_secl.trunks.family import Family, Request

READS = 1  # earlier blocks that a block reads; reading all would make the cost of a stream quadratic


@dataclass(frozen=True)
class Stage:
    """One layer of a CNN: its filters in the trunk, and the most that one later task may train."""

    filters: int
    width: int
    pool: bool = False
    dense: bool = False


CNNS = {
    "cnn": (
        Stage(32, 0),
        Stage(32, 0, pool=True),
        Stage(64, 32),
        Stage(64, 32, pool=True),
        Stage(128, 64),
        Stage(128, 64, pool=True),
    ),
    "cnn-small": (Stage(32, 0, pool=True), Stage(32, 16, pool=True), Stage(64, 48, dense=True)),
}


def create(request: Request) -> Model:
    return Model(View(Trunk(request.name, "cnn"), request.framing))


def whole_network(model: Model, classes: int, filters: Sequence[int] | None = None) -> Blueprint:
    return _cnn(replace(model, layers=()), TRUNK, filters or [x.filters for x in CNNS[model.trunk.name]], classes, ())


def block(model: Model, name: str, filters: Sequence[int], classes: int) -> Blueprint:
    earlier = dict.fromkeys(layer.block for layer in model.layers if layer.block != TRUNK)
    return _cnn(model, name, filters, classes, tuple(earlier)[:READS])


def _cnn(model: Model, name: str, filters: Sequence[int], classes: int, reads: tuple[str, ...]) -> Blueprint:
    """Each stage reads the stage below in the trunk, in the blocks of `reads` and in its own block."""
    own: list[Layer] = []

    def at(stage: int) -> list[Layer]:
        return [x for x in (*model.layers, *own) if x.stage == stage and x.block in (TRUNK, name, *reads)]

    stages, sides = CNNS[model.trunk.name], model.view.framing.shape[:2]
    for i, (stage, count) in enumerate(zip(stages, filters, strict=True)):
        kernel, padding = (sides, 0) if stage.dense else ((3, 3), 1)
        below = {layer.name: layer.filters for layer in at(i - 1)} if i else {INPUT: 3}
        links = tuple(Link(source, blank(count, n, *kernel), 1, padding) for source, n in below.items())
        if count:
            own.append(Layer(f"{name}.{i}", links, blank(count), (2, 2, 0) if stage.pool else None, name, i))
        sides = (1, 1) if stage.dense else (sides[0] // 2, sides[1] // 2) if stage.pool else sides
    taps = tuple(Tap(x.name, "flat", blank(classes, x.filters * prod(sides))) for x in at(len(stages) - 1))
    return Blueprint(tuple(own), Head(taps, blank(classes)), reads)


FAMILY = Family(
    create=create,
    reframed=lambda _, request: create(request),  # filters learned at one size do not suit another
    size=32,
    widths=lambda trunk: tuple(stage.width for stage in CNNS[trunk.name]),
    capacity=lambda trunk: tuple(stage.filters for stage in CNNS[trunk.name]),
    block=block,
    untrained=tuple(CNNS),
    copies=8,  # a block on a trunk from scratch has more to learn, and would overfit fewer copies
    epochs=20,
)
