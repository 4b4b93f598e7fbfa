"""The training of a block on windows of a pretrained trunk's maps, which takes a few dozen steps.

It is Algorithm 1 in rounds, which are shares of the run and not epochs, so that the run can be shortened on the way.
"""

from collections.abc import Callable

import numpy as np
import torch

from edge_secl.learning.job import TrainingTask
from edge_secl.methods.batches import LABEL_SMOOTHING, Batches
from edge_secl.methods.optimizer import AdamW, Muon, one_cycle
from edge_secl.methods.secl import sparsity
from edge_secl.methods.secl.network import Network
from edge_secl.settings import Settings

FILTER_RATE, HEAD_RATE, SPARSITY_RATE = 0.1, 6e-3, 3e-3  # at the peak of the schedule
FULL_BATCH = 32  # a smaller one takes more steps, and they are noisier, so they are made shorter
ROUNDS = 6
RANKING_BATCHES = 2  # at the end of a round, on which importance is measured for pruning
MASTERED = 0.85  # a block that gets this share right from any window needs no edge of the picture
SWAPPED = 0.5  # the share of batches whose pictures then exchange their surroundings
STREAK = 200  # windows of each class, right in a row, after which the block has converged
LAST_STEPS, LAST_STEPS_A_CLASS = 48, 8  # the greater of these is what the rest of the schedule may then take


class Mastery:
    """How well the block answers the windows that it is given, before it learns from them."""

    def __init__(self, labels: np.ndarray, classes: int) -> None:
        self._needed = np.minimum(np.bincount(labels, minlength=classes), STREAK)
        self._streaks, self._right = np.zeros(classes, int), np.zeros(classes)

    def observe(self, answers: np.ndarray, labels: np.ndarray) -> None:
        for answer, label in zip(answers.tolist(), labels.tolist(), strict=True):
            self._streaks[label] = self._streaks[label] + 1 if answer == label else 0
            self._right[label] += 0.1 * ((answer == label) - self._right[label])

    @property
    def accuracy(self) -> float:
        """Of late, with every class weighing the same."""
        return float(self._right.mean())

    @property
    def converged(self) -> bool:
        return bool((self._streaks >= self._needed).all())


def train(
    network: Network, data: Batches, task: TrainingTask, settings: Settings, sparsity_steps: Callable[[float], None]
) -> None:
    """Unless `settings` give the epochs, the task's are only the most that it takes."""
    filters = Muon(list(layer.weights) for layer in network.layers)
    others = AdamW(parameter for parameter in network.parameters() if parameter.ndim < 4)
    mastery = Mastery(task.labels[task.train], len(task.classes))
    prune = sparsity.PRUNE if settings.prune is None else settings.prune
    last_steps = max(LAST_STEPS, LAST_STEPS_A_CLASS * len(task.classes))
    filter_rate = FILTER_RATE * min(1.0, task.batch / FULL_BATCH) ** 0.5
    steps = -(-task.epochs * data.steps // ROUNDS)  # of a round
    for finished in range(ROUNDS):
        done = (finished + 1) / ROUNDS
        share = sparsity.pruned_share(done, prune)
        pruning = share > sparsity.pruned_share(finished / ROUNDS, prune)
        importance, summed_rate, left, along = sparsity.Importance(), 0.0, steps, finished / ROUNDS
        while left:
            swapped = mastery.accuracy >= MASTERED and bool(torch.rand(()) < SWAPPED)
            inputs, labels = data.drawn(swapped)
            with data.autocast():
                logits, activations = network(inputs)
            data.loss(logits, labels, LABEL_SMOOTHING).backward()
            rate = one_cycle(along, 1.0)
            filters.step(rate * filter_rate)
            others.step(rate * HEAD_RATE)
            summed_rate += rate * SPARSITY_RATE
            if pruning and left <= RANKING_BATCHES:
                importance.observe({name: activations[name] for name in network.alive()})
            del inputs, activations  # or they would live through the next forward pass
            if not swapped:
                mastery.observe(logits.argmax(1).cpu().numpy(), labels.cpu().numpy())
            along, left = along + (done - along) / left, left - 1
            if mastery.converged and not settings.epochs:
                steps = min(steps, -(-last_steps // (ROUNDS - finished)))
                left = min(left, steps)
            task.progress("Training", round(100 * along), 100)
        if done <= sparsity.SPARSE_UNTIL:
            sparsity_steps(summed_rate)
        if pruning:
            network.prune(importance, share)
