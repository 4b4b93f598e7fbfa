"""Free capacity and its expansion: Algorithm 2 of SECL."""

from dataclasses import replace

from edge_secl.model.structure import Model
from edge_secl.trunks.blueprint import CNNS, widths


def capacity(model: Model) -> tuple[int, ...]:
    """A CNN starts at the paper's sizes; beside a pretrained trunk there is room for two blocks."""
    if model.capacity:
        return model.capacity
    if model.trunk in CNNS:
        return tuple(level.filters for level in CNNS[model.trunk])
    return tuple(2 * width for width in widths(model))


def important(model: Model) -> tuple[int, ...]:
    """Unimportant filters are cut out, so all that a level holds are important."""
    return tuple(sum(x.filters for x in model.layers if x.level == i) for i in range(len(capacity(model))))


def free(model: Model) -> tuple[int, ...]:
    return tuple(max(0, room - used) for room, used in zip(capacity(model), important(model), strict=True))


def expand(model: Model, tau: float) -> Model:
    """Once τ of the capacity is important, top each level with less than a width free up to two widths."""
    room = capacity(model)
    if sum(important(model)) >= tau * sum(room):
        levels = zip(room, important(model), widths(model), strict=True)
        room = tuple(used + 2 * width if has - used < width else has for has, used, width in levels)
    return replace(model, capacity=room)


def block_filters(model: Model, share: float = 1.0) -> tuple[int, ...]:
    """What the next task trains: min(free, width) a level. A tight budget takes only a `share` of the width."""
    return tuple(min(left, round(share * width)) for left, width in zip(free(model), widths(model), strict=True))
