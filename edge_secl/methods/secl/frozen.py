"""SECL (Sparsification and Expansion-based Continual Learning) in the limit λs = λe = ∞.

Important filters never move and nothing new feeds them, so a task trains only free filters, on the cached outputs of
the frozen ones. The first task of a CNN is the same thing with nothing frozen.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from edge_secl.learning.job import TrainingTask
from edge_secl.methods.batches import LABEL_SMOOTHING, Batches
from edge_secl.methods.checkpoint import resumable_epochs
from edge_secl.methods.optimizer import AdamW, one_cycle
from edge_secl.methods.secl import quick, sparsity
from edge_secl.methods.secl.network import Filters, Network
from edge_secl.model.record import Record
from edge_secl.model.structure import INPUT, TRUNK, Model
from edge_secl.settings import Settings
from edge_secl.trunks import cnn

LEARNING_RATE = 3e-3
# The share that is pruned, and a block's learning rate, where no trunk is pretrained. Both are lower than usual:
# filters are then all that a task has, and a block's head reads thousands of values.
SCRATCH_PRUNE, SCRATCH_BLOCK_RATE = 0.2, 1.5e-3
RANKING_BATCHES = 4  # importance is measured for pruning on so many batches of an epoch
MEASURED_AT_ONCE = 8  # whole maps are larger than training's windows, and would set the peak
# A finished block's importance is measured on so many images. Few will do, since it decides no pruning.
MEASURED_IMAGES = 64


def learn(model: Model, task: TrainingTask, settings: Settings) -> Model:
    plan = task.block or cnn.whole_network(model, len(task.classes))
    if settings.prune is None and not model.trunk.fingerprint:
        settings = replace(settings, prune=SCRATCH_PRUNE)
    peak = SCRATCH_BLOCK_RATE if task.block and not model.trunk.fingerprint else LEARNING_RATE
    torch.manual_seed(settings.seed)
    network = Network(plan).to(task.device)
    data = Batches(task, settings.flip)

    def sparsity_steps(rate: float) -> None:
        sparsify(network.layers, rate * settings.lambda_p)

    if plan.on_windows:
        quick.train(network, data, task, settings, sparsity_steps)
    else:
        train(network, data, task, settings, sparsity_steps, peak)

    importance = measure(network, data, task)
    layers, head = network.cut()
    learned = task.learned(head, reads=plan.reads, importance=importance)
    if not task.block:
        names, trained = tuple(x.name for x in layers), tuple(x.filters for x in plan.layers)
        model = model.with_trunk(pooled=names, outputs=names)
        learned = replace(learned, block=TRUNK, record=Record(trained=trained))
    return replace(model, layers=model.layers + layers).with_task(learned)


def train(
    network: Network,
    data: Batches,
    task: TrainingTask,
    settings: Settings,
    sparsity_steps: Callable[[float], None],
    peak: float = LEARNING_RATE,
) -> None:
    """Algorithm 1: gradient steps on the cross-entropy, then the proximal steps.

    Those of sparsity act once an epoch, and are given its summed learning rate. Those that hold important filters act
    after each batch, or the free filters would spend an epoch learning to rely on moves that are then taken back.
    """
    optimizer = AdamW(network.parameters())
    total, prune = task.epochs * data.steps, sparsity.PRUNE if settings.prune is None else settings.prune
    for epoch in resumable_epochs(task, settings.seed, network, optimizer):
        done = (epoch + 1) / task.epochs
        share = sparsity.pruned_share(done, prune)
        pruning = bool(network.layers) and share > sparsity.pruned_share(epoch / task.epochs, prune)
        importance, summed_rate = sparsity.Importance(), 0.0
        for i, (inputs, labels) in enumerate(data.shuffled()):
            step = epoch * data.steps + i
            with data.autocast():
                logits, activations = network(inputs)
            data.loss(logits, labels, LABEL_SMOOTHING).backward()
            rate = one_cycle(step / total, peak)
            optimizer.step(rate)
            for held in network.held:
                held.pull_back(rate * settings.lambda_s, rate * settings.lambda_e)
            summed_rate += rate
            if pruning and i >= data.steps - RANKING_BATCHES:
                importance.observe({name: activations[name] for name in network.alive()})
            del inputs, activations  # or they would live through the next forward pass
            task.progress("Training", step + 1, total)
        if done <= sparsity.SPARSE_UNTIL:
            sparsity_steps(summed_rate)
        if pruning:
            network.prune(importance, share)


@torch.no_grad()
def sparsify(layers: Sequence[Filters], strength: float, held: int = 0) -> None:
    """The proximal steps of the sparsity penalties.

    BatchNorm undoes any scaling of a filter's weights, so the group step acts on its scale and shift instead. The
    exclusive penalty grows with a filter's number of weights, and is divided by it to act alike in all layers.
    """
    strength = min(strength, 1e6)  # empties all that can be emptied, where an infinite λp would give NaN
    for stage, filters in enumerate(layers):
        zeta = sparsity.zeta(stage, len(layers))
        if held:  # so many old layers are in training too, so depth counts from the first of those
            zeta = sparsity.zeta(filters.layer.stage or 0, held)
        norm = filters.norm
        scale, shift = sparsity.group_step(torch.stack([norm.weight, norm.bias], 1), strength * zeta).T
        norm.weight.copy_(scale)
        norm.bias.copy_(shift)
        theta = torch.cat([weight.flatten(1) for weight in filters.weights], 1)
        theta = sparsity.exclusive_step(theta, strength * (1 - zeta) / filters.fan_in)
        for weight, part in zip(filters.weights, theta.split([w[0].numel() for w in filters.weights], 1), strict=True):
            weight.copy_(part.view(weight.shape))


@torch.no_grad()
def measure(network: Network, data: Batches, task: TrainingTask) -> dict[str, np.ndarray]:
    """Eq. 1 over the training images, for the new filters that survive and for the old ones that they read."""
    network.eval()
    importance = sparsity.Importance()
    step = -(-len(task.train) // MEASURED_IMAGES) if task.block else 1
    for inputs, _ in data.plain(task.train[::step], min(task.batch, MEASURED_AT_ONCE) if task.block else None):
        with data.autocast():
            importance.observe(network(inputs)[1])
    alive = network.alive()
    return {k: v[alive.get(k, slice(None))].cpu().numpy() for k, v in importance.result().items() if k != INPUT}
