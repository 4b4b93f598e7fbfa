"""Layer expansion: how many filters each layer gains for a given share of new parameters."""

from collections.abc import Mapping, Sequence
from math import prod

from edge_secl.model.structure import Layer


def tied(layers: Sequence[Layer]) -> list[list[Layer]]:
    """The layers in groups that must stay equally wide, because residual connections add their outputs."""
    groups: dict[str, list[Layer]] = {}
    first: dict[str, str] = {}
    for layer in layers:
        first[layer.name] = next((first[link.source] for link in layer.links if link.weight is None), layer.name)
        groups.setdefault(first[layer.name], []).append(layer)
    return list(groups.values())


def parameters(layers: Sequence[Layer], added: Mapping[str, int]) -> int:
    """The weights and biases of `layers` once each has gained its `added` filters."""
    total = 0
    for layer in layers:
        shapes = ((link.source, link.weight.shape) for link in layer.links if link.weight is not None)
        inputs = sum((shape[1] + added.get(source, 0)) * prod(shape[2:]) for source, shape in shapes)
        total += (layer.filters + added.get(layer.name, 0)) * (inputs + 1)
    return total


def new_filters(body: Sequence[Layer], head: Layer, growth: float) -> dict[str, int]:
    """By layer, as many as `growth` allows. Each goes to the group that it leaves least grown for its width."""
    layers, added = [*body, head], {layer.name: 0 for layer in body}
    limit, groups = (1 + growth) * parameters(layers, added), tied(body)
    while groups:
        group = min(groups, key=lambda group: (added[group[0].name] + 1) / group[0].filters)
        wider = added | {layer.name: added[layer.name] + 1 for layer in group}
        if parameters(layers, wider) <= limit:
            added = wider
        else:
            groups.remove(group)
    return added
