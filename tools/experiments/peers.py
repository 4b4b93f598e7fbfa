"""Avalanche's Naive, EWC and LwF on a stream of task folders, with edge-secl's split, augmentation and precision.

Needs the `peers` extra.
"""

import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets, with_task_labels
from avalanche.benchmarks.utils import DataAttribute, TaskAwareClassificationDataset
from avalanche.core import SupervisedPlugin
from avalanche.models import MultiTaskModule
from avalanche.training import EWC, LwF, Naive
from avalanche.training.plugins import EvaluationPlugin
from torch import nn
from torch.utils.data import TensorDataset

from edge_secl.device.cuda import training_precision
from edge_secl.methods.batches import flipped_and_shifted
from edge_secl.methods.interpreter import normalised
from edge_secl.methods.optimizer import one_cycle
from tools.experiments.task_arrays import Images, load_task


@dataclass(frozen=True)
class Recipe:
    """How a peer trains. Each task starts with a fresh optimizer state, as in edge-secl."""

    optimizer: Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]
    epochs: int
    size: int = 32
    flip: bool = False
    batch: int = 32
    one_cycle: bool = False  # with the optimizer's rate as the peak; else that rate throughout
    smoothing: float = 0.0
    still_statistics: bool = False  # BatchNorm keeps the first task's statistics, which no penalty protects
    seed: int = 0


def run_peer(
    method: str,
    body: nn.Module,
    folders: Sequence[Path],
    recipe: Recipe,
    *,
    strength: float = 0.0,
    task_labels: bool = True,
    test: bool = True,
) -> dict[str, Any]:
    """Train `body`, which maps normalised images to [N, features], with linear heads on top.

    `method` is "naive", "ewc" or "lwf", and `strength` EWC's λ or LwF's α. With `task_labels` each task has a head;
    without, one head covers the class names of all tasks. Scores are on the test splits, or else on validation.
    With one head a row also scores the tasks still to come. The seconds cover reading and training, not scoring.
    """
    torch.manual_seed(recipe.seed)
    wall, cpu = time.perf_counter(), time.process_time()
    trains = [load_task(folder, recipe.size, recipe.seed, test=False)[0] for folder in folders]
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    scored = [load_task(folder, recipe.size, recipe.seed, test)[1] for folder in folders]
    if not task_labels:
        classes = tuple(dict.fromkeys(name for images in trains for name in images.classes))
        trains, scored = ([_relabelled(images, classes) for images in part] for part in (trains, scored))
    sizes = [len(images.classes) for images in (trains if task_labels else trains[:1])]
    features = _Features(body, recipe.size)
    network = _Heads(features, sizes) if task_labels else nn.Sequential(features, nn.Linear(features.width, sizes[0]))
    kind, options = {
        "naive": (Naive, {}),
        "ewc": (EWC, {"ewc_lambda": strength}),
        "lwf": (LwF, {"alpha": strength, "temperature": 2}),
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
    matrix = []
    for count, experience in enumerate(stream.train_stream, 1):
        wall, cpu = wall - time.perf_counter(), cpu - time.process_time()
        strategy.train(experience, eval_streams=[], pin_memory=False, reset_optimizer_state=True)
        wall, cpu = wall + time.perf_counter(), cpu + time.process_time()
        matrix.append(
            [
                _accuracy(network, scored[t], t if task_labels else None)
                for t in range(count if task_labels else len(scored))
            ]
        )
    return {"accuracy_matrix": matrix, "seconds": wall, "cpu_seconds": cpu}


class _Features(nn.Module):
    """`body` on uint8 pixels, in the precision that edge-secl trains in."""

    def __init__(self, body: nn.Module, size: int) -> None:
        super().__init__()
        self.body = body.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        with torch.no_grad():
            self.width = self.eval()(torch.zeros(1, size, size, 3)).shape[1]

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, training_precision("cpu") == torch.bfloat16):
            return self.body(normalised(pixels)).float()


class _Heads(MultiTaskModule):
    def __init__(self, features: _Features, sizes: Sequence[int]) -> None:
        super().__init__()
        self.features, self.heads = features, nn.ModuleList(nn.Linear(features.width, size) for size in sizes)

    def adaptation(self, experience: Any) -> None:
        self.known_train_tasks_labels.update(experience.task_labels)

    def forward(self, x: torch.Tensor, task_labels: torch.Tensor | None) -> Any:
        """A batch is of one task. LwF asks for all heads, and gets them from one pass of the body."""
        features = self.features(x)
        if task_labels is None:
            return {task: self.heads[task](features) for task in self.known_train_tasks_labels}
        return self.heads[int(task_labels[0])](features)


class _Following(SupervisedPlugin):
    """Applies a recipe's augmentation, learning rate and statistics to each batch."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self._recipe = recipe

    def before_training_iteration(self, strategy: Any, **_: Any) -> None:
        recipe, clock = self._recipe, strategy.clock
        if recipe.flip:
            strategy.mbatch[0] = flipped_and_shifted(strategy.mbatch[0])
        if recipe.one_cycle:
            done = clock.train_exp_iterations / (recipe.epochs * len(strategy.dataloader))
            for group in strategy.optimizer.param_groups:
                group["lr"] = one_cycle(done, strategy.optimizer.defaults["lr"])
        if recipe.still_statistics and clock.train_exp_counter:
            for module in strategy.model.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()


def _relabelled(images: Images, classes: tuple[str, ...]) -> Images:
    return Images(images.pixels, np.array([classes.index(name) for name in images.classes])[images.labels], classes)


def _dataset(images: Images, task: int) -> TaskAwareClassificationDataset:
    tensors = TensorDataset(torch.from_numpy(images.pixels), torch.from_numpy(images.labels))
    targets = DataAttribute(images.labels.tolist(), "targets")
    tasks = DataAttribute([task] * len(images.labels), "targets_task_labels", use_in_getitem=True)
    return TaskAwareClassificationDataset([tensors], data_attributes=[targets, tasks])


@torch.no_grad()
def _accuracy(network: nn.Module, images: Images, task: int | None) -> float:
    network.eval()
    label = () if task is None else (torch.tensor([task]),)
    predicted = torch.cat([network(batch, *label).argmax(1) for batch in torch.from_numpy(images.pixels).split(64)])
    return float((predicted.numpy() == images.labels).mean())
