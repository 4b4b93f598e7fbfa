"""SECL as its paper has it (Eq. 5 and 6, Algorithm 2): one network, whose important filters are held but may move.

Between tasks a stage is one layer, θ+ alone. A task sets fresh free filters beside each, trains the whole network, and
joins the free filters that survive to their layer.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from edge_secl.learning.job import TrainingTask
from edge_secl.methods.batches import Batches
from edge_secl.methods.secl import frozen as secl
from edge_secl.methods.secl import sparsity
from edge_secl.methods.secl.network import Held, Network
from edge_secl.model.record import Record
from edge_secl.model.structure import TRUNK, Head, Layer, Model, Tensor
from edge_secl.settings import Settings
from edge_secl.trunks import blueprint, capacity, cnn

FREE = "free"  # the block of the free filters, for as long as a task trains


def learn(model: Model, task: TrainingTask, settings: Settings) -> Model:
    model = capacity.expand(model, settings.tau)
    trained = capacity.block_filters(model) if model.layers else capacity.capacity(model)
    torch.manual_seed(settings.seed)
    network = widened(model, trained, len(task.classes), settings.gamma).to(task.device)
    data = Batches(task, settings.flip)
    secl.train(network, data, task, settings, lambda rate: sparsify(network, rate * settings.lambda_p))

    omega = secl.measure(network, data, task)
    parts, head = network.cut()
    importance = {stage[0].name: np.concatenate([omega[x.name] for x in stage]) for stage in _by_stage(parts)}
    record = Record(trained=trained)
    learned = task.learned(head, block=TRUNK, importance=importance, record=record)
    return joined(model.with_task(learned), parts)


def widened(model: Model, free: Sequence[int], classes: int, gamma: float) -> Network:
    """The model with `free` fresh filters a stage. Their links into important filters start at zero."""
    if not model.layers:
        return Network(cnn.whole_network(model, classes, free))
    plan, held = cnn.block(model, FREE, free, classes), []
    for stage, layer in enumerate(model.layers):
        (link,) = layer.links
        kernel = np.asarray(link.weight).shape[2:]
        from_free = [
            replace(link, source=below.name, weight=blueprint.blank(layer.filters, below.filters, *kernel))
            for below in plan.layers
            if below.stage == stage - 1
        ]
        held.append(Held(replace(layer, links=(link, *from_free)), model.importance(layer.name, gamma)))
    return Network(plan, held)


@torch.no_grad()
def sparsify(network: Network, strength: float) -> None:
    """A filter that the group step empties is pruned at once, before the optimizer's momentum revives it."""
    before = [filters.norm.weight.abs() * filters.alive for filters in network.layers]
    secl.sparsify(network.layers, strength, len(network.held))
    for filters, scale in zip(network.layers, before, strict=True):
        norm = filters.norm
        spared = scale.topk(min(sparsity.FEWEST_FILTERS, int(filters.alive.sum()))).indices
        emptied = (norm.weight == 0) & (norm.bias == 0)
        norm.weight[spared] = torch.where(emptied, scale, norm.weight)[spared]  # or no signal would cross the layer
        emptied[spared] = False
        filters.alive &= ~emptied


def joined(model: Model, parts: Sequence[Layer]) -> Model:
    """The model with each stage of `parts` as one layer. Heads get zeros for the filters that they never saw."""
    layers = []
    for stage in _by_stage(parts):
        weight = np.concatenate([_side_by_side([link.weight for link in part.links]) for part in stage])
        link, bias = replace(stage[0].links[0], weight=weight), np.concatenate([part.bias for part in stage])
        layers.append(replace(stage[0], links=(link,), bias=bias))
    model = replace(model, layers=tuple(layers))
    width = int(np.prod(model.shapes()[layers[-1].name]))

    def on_all(head: Head) -> Head:
        weight = _side_by_side([tap.weight for tap in head.taps])
        return replace(
            head, taps=(replace(head.taps[0], weight=np.pad(weight, ((0, 0), (0, width - weight.shape[1])))),)
        )

    tasks = (task.with_parameters(heads=(on_all(task.parameters.heads[0]),)) for task in model.tasks)
    return replace(model, tasks=tuple(tasks))


def _by_stage(parts: Sequence[Layer]) -> list[list[Layer]]:
    """Important filters come before free ones here, as they do among a layer's links and a head's taps."""
    return [[part for part in parts if part.stage == stage] for stage in dict.fromkeys(part.stage for part in parts)]


def _side_by_side(weights: Sequence[Tensor | None]) -> np.ndarray:
    return np.concatenate([np.asarray(weight) for weight in weights], 1)
