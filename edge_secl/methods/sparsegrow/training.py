"""SparseGrow (Zhao et al., 2024): one network and one head for a stream of data sets, with no task at inference.

For each data set after the first, every layer is widened. The data set is learned in the new weights and in those that
earlier ones left free, in as few of them and with as little interference as will do, and those are frozen. If one
picture tells it from the earlier data sets, it has BatchNorm statistics of its own.
"""

from dataclasses import replace

import numpy as np
import torch

from edge_secl.learning.job import TrainingTask
from edge_secl.methods.batches import Batches
from edge_secl.methods.checkpoint import resumable_epochs
from edge_secl.methods.optimizer import AdamW, one_cycle
from edge_secl.methods.sparsegrow import choosing
from edge_secl.methods.sparsegrow.damage import Answers
from edge_secl.methods.sparsegrow.network import SparseNetwork
from edge_secl.model.record import Record
from edge_secl.model.statistics import Chooser
from edge_secl.model.structure import INPUT, TRUNK, Head, Layer, Model, Tensor, weights
from edge_secl.settings import Settings

RATE = 0.08  # Adam's peak rate is this over √steps, so that weights can cross their thresholds in a short run too
HIGHEST_RATE = 0.004  # above it, a short run moves free weights further than the interference can foresee
PRETRAINED_PACE = 0.08  # the share of that rate for a pretrained trunk
ALPHA = 0.03  # the weight of the mean of exp(−threshold) in the loss
UNGUARDED_ALPHA = 14.0  # where an earlier data set was not observed, only sparsity keeps new weights from harming it
FULL_ALPHA_STEPS = 200  # a shorter run pays less of that, or its thresholds would rise before it had learned anything
CAUTION = 0.075  # the weight in the loss of how far the earlier data sets' logits would move
OBSERVED_IMAGES = 1024  # of a data set, on which that is measured


def learn(model: Model, task: TrainingTask, settings: Settings) -> Model:
    known = model.tasks[0].classes if model.tasks else ()
    classes = (*known, *(name for name in task.classes if name not in known))
    rows = torch.tensor([classes.index(name) for name in dict.fromkeys((*task.classes, *classes))], device=task.device)
    torch.manual_seed(settings.seed)
    sample = replace(task, train=_some(task.train))
    chooser, seen = None, dict[str, Tensor]()
    if model.tasks and (stored := model.layers[0].chooser):  # a store that an older format began keeps to its one set
        chooser, seen = with_task(stored, model.layers[0], sample, settings)
    sets = chooser.sets if chooser else (0,)
    network = SparseNetwork(model, len(classes), settings.growth, sets).to(task.device)
    shared = any((each.record.statistics or 0) == sets[-1] for each in model.tasks)
    before = logits_of(network, sample, sample.train)[:, : len(known)] if shared else None

    train(network, model, task, rows, settings)
    torch.manual_seed(settings.seed)
    network.measure_statistics({INPUT: x[INPUT].float()} for x, _ in Batches(sample, settings.flip).shuffled())
    stand_ins = None if before is None else (before, logits_of(network, sample, sample.train))
    damage, answers = estimate_damage(network, model, chooser, stand_ins)
    network.freeze()
    observe(network, sample)
    held = _some(task.val if len(task.val) else task.train)
    answers |= Answers(logits_of(network, task, held), rows.cpu()[task.labels[held]]).arrays(len(model.tasks))

    body, head = network.plain()
    if not model.tasks:
        chooser, seen = with_task(choosing.blank_chooser(body[0]), body[0], sample, settings)
    body = (replace(body[0], chooser=chooser, extras={**body[0].extras, **seen}), *body[1:])
    layers = tuple(replace(layer, stage=i) for i, layer in enumerate(body))
    head = replace(head, extras={**head.extras, **answers})
    record = replace(_sizes(layers, head), added=tuple(network.added.values()), damage=damage)
    record = replace(record, statistics=sets[-1])
    output = model.tasks[0].output if model.tasks else task.output
    tasks = (*model.tasks, task.learned(head, block=TRUNK, record=record))
    tasks = tuple(replace(each, output=output, classes=classes).with_parameters(heads=(head,)) for each in tasks)
    return replace(model, layers=layers, tasks=tasks, capacity=record.kept)


def with_task(
    chooser: Chooser, first: Layer, task: TrainingTask, settings: Settings
) -> tuple[Chooser, dict[str, Tensor]]:
    """The chooser that knows this data set too, and some signatures of every data set, for the first layer to keep.

    Pictures are varied as in training, so that a change that the network learns to bear leads to the same statistics.
    """
    batches = (inputs[INPUT] for inputs, _ in Batches(task, settings.flip).shuffled())
    seen, earlier = choosing.signatures(chooser, first, batches), choosing.kept_signatures(first)
    kept = choosing.as_extras([*earlier, seen])
    return choosing.with_new_data_set(chooser, seen, earlier, len(task.classes)), kept


def peak_rate(steps: int) -> float:
    return min(RATE / steps**0.5, HIGHEST_RATE)


def train(network: SparseNetwork, model: Model, task: TrainingTask, rows: torch.Tensor, settings: Settings) -> None:
    """Dynamic sparse training. `rows` orders the head's classes with this data set's first."""
    data = Batches(task, settings.flip)
    total = task.epochs * data.steps
    thresholds: list[torch.Tensor] = [weight.threshold for weight in network.weights]
    observed = network.observed
    for weight in network.weights:
        weight.caution = CAUTION * network.compounding / observed if observed else 0.0
    rate = peak_rate(total)
    alpha = ALPHA if observed == len(model.tasks) else UNGUARDED_ALPHA * min(1, total / FULL_ALPHA_STEPS)
    rates = {
        AdamW(network.registered.parameters(), decay=0): rate * (PRETRAINED_PACE if model.trunk.fingerprint else 1),
        AdamW(network.head.parameters(), decay=0): rate,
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
            for part in network.layers:
                part.tidy(may_reset=not model.tasks)
            task.progress("Training", step + 1, total)


def estimate_damage(
    network: SparseNetwork, model: Model, chooser: Chooser | None, stand_ins: tuple[torch.Tensor, torch.Tensor] | None
) -> tuple[dict[str, float | None], dict[str, Tensor]]:
    """Before freezing: the fall in each earlier task's accuracy, and its answers as they now are likely to be.

    `stand_ins` are the new pictures' logits before and after, if they share their statistics with earlier data sets.
    """
    falls: dict[str, float | None] = dict.fromkeys(task.name for task in model.tasks)
    arrays: dict[str, Tensor] = {}
    variance, shifts = network.variance(), network.head_shifts()
    for place, task in enumerate(model.tasks):  # `shifts` lacks the first rows in a store that an older format began
        if answers := Answers.stored(network.head.layer.extras, place):
            strayed = choosing.strayed(model.layers[0], chooser, place) if chooser else 0.0
            move = shifts[place - len(model.tasks)], variance, strayed
            alike = not chooser or chooser.sets[place] == chooser.sets[-1]
            falls[task.name] = max(answers.fall(*move), answers.overturned(*stand_ins) if stand_ins and alike else 0.0)
            arrays |= answers.moved(*move).arrays(place)
    return falls, arrays


def observe(network: SparseNetwork, task: TrainingTask) -> None:
    """Note what the finished network does on this data set, for later ones to leave alone."""
    for weight in network.weights:
        weight.interference.begin()
    for inputs, labels in Batches(task, flip=False).plain(task.train):
        network.observe({INPUT: inputs[INPUT].float()}, len(labels) / len(task.train))


@torch.no_grad()
def logits_of(network: SparseNetwork, task: TrainingTask, images: np.ndarray) -> torch.Tensor:
    return torch.cat([network({INPUT: x[INPUT].float()}).cpu() for x, _ in Batches(task, flip=False).plain(images)])


def _some(images: np.ndarray) -> np.ndarray:
    return images[torch.randperm(len(images))[:OBSERVED_IMAGES].numpy()]


def _sizes(layers: tuple[Layer, ...], head: Head) -> Record:
    widths = tuple(layer.filters for layer in layers)
    tensors = (*weights(layers), *(tap.weight for tap in head.taps), head.bias)
    total, frozen = (sum(int(count(np.asarray(t))) for t in tensors) for count in (np.size, np.count_nonzero))
    return Record(trained=widths, kept=widths, parameters=total, frozen_parameters=frozen)
