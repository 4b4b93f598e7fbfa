"""SparseGrow (Zhao et al., 2024): one network and one head for a stream of data sets, with no task at inference.

A data set is learned in the weights that earlier ones left free, in as few of them and with as little interference as
will do, and those are frozen. Then every layer is widened, the new weights are tuned on the same data with all else
held, and are frozen too.
"""

from dataclasses import replace

import numpy as np
import torch

from edge_secl.learning.job import TrainingTask
from edge_secl.methods.batches import Batches
from edge_secl.methods.checkpoint import resumable_epochs
from edge_secl.methods.optimizer import AdamW, one_cycle
from edge_secl.methods.sparsegrow.network import SparseNetwork
from edge_secl.methods.sparsegrow.widening import new_filters
from edge_secl.model.record import Record
from edge_secl.model.structure import TRUNK, Model, weights
from edge_secl.settings import Settings

# Adam's peak rate is RATE / √steps, so that weights can cross their thresholds in a short run too.
RATE = 0.02
FIRST_ALPHA = 0.3  # the weight of the mean of exp(−threshold) in the loss
LATER_ALPHA = 1.0
UNGUARDED_ALPHA = 14.0  # where an earlier data set was not observed, only sparsity keeps new weights from harming it
CAUTION = 1.0  # the weight in the loss of how far the earlier data sets' logits would move
OBSERVED_IMAGES = 512  # of a data set, on which that is measured
FULL_ALPHA_STEPS = 200  # a shorter run pays less, or its thresholds would rise before it had learned anything
PRETRAINED_PACE = 0.1  # the share of that rate for a pretrained trunk, which has no BatchNorm left to steady it
TUNING_SHARE = 0.125  # of the epochs, those that follow the widening


def learn(model: Model, task: TrainingTask, settings: Settings, tune: bool = True) -> Model:
    """Without `tune` there is no on-data initialisation: new weights stay random and free, for the next data set."""
    known = model.tasks[0].classes if model.tasks else ()
    classes = (*known, *(name for name in task.classes if name not in known))
    torch.manual_seed(settings.seed)
    network = SparseNetwork(model, len(classes)).to(task.device)
    added = new_filters([part.layer for part in network.body], network.head.layer, settings.growth)
    tuning = max(1, int(TUNING_SHARE * task.epochs)) if tune and any(added.values()) else 0
    rows = torch.tensor([classes.index(name) for name in dict.fromkeys((*task.classes, *classes))], device=task.device)

    train(network, model, replace(task, epochs=max(1, task.epochs - tuning)), rows, settings, "Training")
    torch.manual_seed(settings.seed + len(model.tasks) + 1)
    network.widen(added)
    if tuning:  # with no checkpoint of its own, which would overwrite the one of the longer stage
        train(network, model, replace(task, epochs=tuning, checkpoint=None), rows, settings, "Tuning new filters")

    observe(network, task)

    body, head = network.plain()
    layers = tuple(replace(layer, stage=i) for i, layer in enumerate(body))
    widths = tuple(layer.filters for layer in layers)
    used = [np.asarray(t) != 0 for t in (*weights(layers), *(tap.weight for tap in head.taps), head.bias)]
    total, frozen = sum(mask.size for mask in used), sum(int(mask.sum()) for mask in used)
    record = Record(
        trained=widths, kept=widths, added=tuple(added.values()), parameters=total, frozen_parameters=frozen
    )
    output = model.tasks[0].output if model.tasks else task.output
    tasks = (*model.tasks, task.learned(head, block=TRUNK, record=record))
    shared = tuple(replace(each, output=output, classes=classes).with_parameters(heads=(head,)) for each in tasks)
    return replace(model, layers=layers, tasks=shared, capacity=widths)


def train(
    network: SparseNetwork, model: Model, task: TrainingTask, rows: torch.Tensor, settings: Settings, stage: str
) -> None:
    """Dynamic sparse training, then freezing. `rows` orders the head's classes with this data set's first."""
    data = Batches(task, settings.flip)
    total = task.epochs * data.steps
    masked = [weight for part in network.layers for weight in part.weights]
    thresholds: list[torch.Tensor] = [weight.threshold for weight in masked]
    first = not any(part.settled for part in network.layers)
    observed = round(float(masked[0].interference.data_sets))
    for weight in masked:
        weight.caution = CAUTION / observed if observed else 0.0
    rate = RATE / total**0.5
    later = LATER_ALPHA if observed == len(model.tasks) else UNGUARDED_ALPHA
    alpha = FIRST_ALPHA if first else later * min(1, total / FULL_ALPHA_STEPS)
    body = AdamW((parameter for part in network.body for parameter in part.parameters()), decay=0)
    rates = {
        body: rate * (PRETRAINED_PACE if model.trunk.fingerprint else 1),
        AdamW(network.head.parameters(), 0): rate,
    }
    for epoch in resumable_epochs(task, settings.seed, network, *rates):
        for step, (inputs, labels) in enumerate(data.shuffled(), epoch * data.steps):
            with data.autocast():
                logits = network(inputs)

            (data.loss(logits[:, rows], labels) + alpha * torch.cat(thresholds).neg().exp().mean()).backward()
            for part in network.layers:
                part.hold()
            for optimizer, peak in rates.items():
                optimizer.step(one_cycle(step / total, peak))
            for weight in masked:
                weight.tidy(may_reset=first)
            task.progress(stage, step + 1, total)
    network.freeze()


def observe(network: SparseNetwork, task: TrainingTask) -> None:
    """Note what the finished network does on this data set, for later ones to leave alone."""
    data = Batches(task, flip=False)
    images = task.train[torch.randperm(len(task.train))[:OBSERVED_IMAGES].numpy()]
    for inputs, labels in data.plain(images):
        network.observe({name: value.float() for name, value in inputs.items()}, len(labels) / len(images))
