"""Free capacity and its expansion: Algorithm 2 of SECL."""

from dataclasses import replace

from edge_secl.model.structure import Model
from edge_secl.trunks.catalog import family_of


def widths(model: Model) -> tuple[int, ...]:
    return family_of(model).widths(model.trunk)


def capacity(model: Model) -> tuple[int, ...]:
    own = family_of(model).capacity
    return model.capacity or (own(model.trunk) if own else tuple(2 * width for width in widths(model)))


def important(model: Model) -> tuple[int, ...]:
    """The important filters of each stage. That is all that it holds, since unimportant ones are cut out."""
    return tuple(sum(x.filters for x in model.layers if x.stage == i) for i in range(len(capacity(model))))


def free(model: Model) -> tuple[int, ...]:
    return tuple(max(0, room - used) for room, used in zip(capacity(model), important(model), strict=True))


def expand(model: Model, tau: float) -> Model:
    """Once a share τ of the capacity is important, a stage that has room for less than one block gets room for two."""
    room = capacity(model)
    if sum(important(model)) >= tau * sum(room):
        stages = zip(room, important(model), widths(model), strict=True)
        room = tuple(used + 2 * width if has - used < width else has for has, used, width in stages)
    return replace(model, capacity=room)


def block_filters(model: Model, share: float = 1.0) -> tuple[int, ...]:
    """The filters that the next task trains in each stage: a full block, if so many are free.

    A tight budget takes a `share`.
    """
    return tuple(min(left, round(share * width)) for left, width in zip(free(model), widths(model), strict=True))
