"""Avalanche's Naive, EWC, LwF and MER on a stream of tasks, with edge-secl's augmentation and precision.

Needs the `peers` extra.
"""

import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from avalanche.benchmarks import benchmark_from_datasets, with_task_labels
from avalanche.benchmarks.utils import DataAttribute, TaskAwareClassificationDataset
from avalanche.core import SupervisedPlugin
from avalanche.models import MultiTaskModule
from avalanche.training import EWC, MER, LwF, Naive
from avalanche.training.plugins import EvaluationPlugin
from torch import nn
from torch.utils.data import TensorDataset

from edge_secl.methods.batches import flipped_and_shifted
from tools.experiments.recipe import KEPT_A_CLASS, Features, Recipe, accuracy, hold_statistics
from tools.experiments.task_arrays import Images


def run_peer(
    method: str,
    body: nn.Module,
    data: Sequence[tuple[Images, Images]],
    recipe: Recipe,
    *,
    strength: float = 0.0,
    task_labels: bool = True,
    before_task: Callable[[nn.Module, int], None] = lambda body, task: None,
) -> dict[str, Any]:
    """Train `body`, which maps normalised images to [N, features], with linear heads on top.

    `method` is "naive", "ewc", "lwf" or "mer", and `strength` EWC's λ, LwF's α or MER's γ. `data` holds each task's
    training images, and those to score on. With `task_labels` each task has a head; without, all tasks have the same
    classes and one head, and a row also scores the tasks still to come. The seconds cover training alone.
    """
    torch.manual_seed(recipe.seed)
    trains, scored = zip(*data, strict=True)
    sizes = [len(images.classes) for images in (trains if task_labels else trains[:1])]
    features = Features(body, recipe.size)
    network = _Heads(features, sizes) if task_labels else nn.Sequential(features, nn.Linear(features.width, sizes[0]))
    kept = KEPT_A_CLASS * sum(sizes) if method == "mer" else 0
    kind, options = {
        "naive": (Naive, {}),
        "ewc": (EWC, {"ewc_lambda": strength}),
        "lwf": (LwF, {"alpha": strength, "temperature": 2}),
        "mer": (_BatchedMer, {"gamma": strength, "mem_size": kept, "n_inner_steps": 2}),
    }[method]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the missing logger
        strategy = kind(
            model=network,
            optimizer=recipe.optimizer(network.parameters()),
            criterion=nn.CrossEntropyLoss(label_smoothing=recipe.smoothing),
            train_mb_size=recipe.batch,
            train_epochs=recipe.epochs,
            plugins=[_Following(recipe)],
            evaluator=EvaluationPlugin(loggers=[]),
            **options,
        )
    datasets = [_dataset(images, t * task_labels) for t, images in enumerate(trains)]
    stream = with_task_labels(benchmark_from_datasets(train=datasets))
    matrix, seconds = [], 0.0
    for task, experience in enumerate(stream.train_stream):
        before_task(body, task)
        started = time.process_time()
        strategy.train(experience, eval_streams=[], pin_memory=False, reset_optimizer_state=True)
        seconds += time.process_time() - started
        network.eval()
        if isinstance(network, _Heads):
            matrix.append([accuracy(nn.Sequential(features, network.heads[t]), scored[t]) for t in range(task + 1)])
        else:
            matrix.append([accuracy(network, images) for images in scored])
    size = sum(parameter.numel() for parameter in network.parameters())
    return {"accuracy_matrix": matrix, "cpu_seconds": seconds, "parameters": size, "images_kept": kept}


class _BatchedMer(MER):
    """The paper steps on one image at a time, which BatchNorm cannot. Here an inner step takes a whole batch."""

    def _inner_updates(self, **_: Any) -> None:
        for _step in range(self.n_inner_steps):
            pixels, labels, tasks = self.buffer.get_batch(self.mb_x, self.mb_y, self.mb_task_id)
            self.optimizer.zero_grad()
            self._criterion(self.model(pixels, tasks), labels).backward()
            self.optimizer.step()


class _Heads(MultiTaskModule):
    def __init__(self, features: Features, sizes: Sequence[int]) -> None:
        super().__init__()
        self.features, self.heads = features, nn.ModuleList(nn.Linear(features.width, size) for size in sizes)

    def adaptation(self, experience: Any) -> None:
        self.known_train_tasks_labels.update(experience.task_labels)

    def forward(self, x: torch.Tensor, task_labels: torch.Tensor | None) -> Any:
        """LwF asks for all heads, and gets them from one pass of the body. MER mixes tasks, of equally many classes."""
        features = self.features(x)
        if task_labels is None:
            return {task: self.heads[task](features) for task in self.known_train_tasks_labels}
        tasks, places = task_labels.unique(return_inverse=True)
        return torch.stack([self.heads[task](features) for task in tasks.tolist()])[places, torch.arange(len(x))]


class _Following(SupervisedPlugin):
    """Applies a recipe's augmentation, learning rate and statistics to each batch."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = recipe

    def before_training_iteration(self, strategy: Any, **_: Any) -> None:
        recipe, clock = self._recipe, strategy.clock
        if recipe.flip:
            strategy.mbatch[0] = flipped_and_shifted(strategy.mbatch[0])
        recipe.set_rate(strategy.optimizer, clock.train_exp_iterations / (recipe.epochs * len(strategy.dataloader)))
        if recipe.still_statistics and clock.train_exp_counter:
            hold_statistics(strategy.model)


def _dataset(images: Images, task: int) -> TaskAwareClassificationDataset:
    tensors = TensorDataset(torch.from_numpy(images.pixels), torch.from_numpy(images.labels))
    targets = DataAttribute(images.labels.tolist(), "targets")
    tasks = DataAttribute([task] * len(images.labels), "targets_task_labels", use_in_getitem=True)
    return TaskAwareClassificationDataset([tensors], data_attributes=[targets, tasks])
