"""SparseGrow, its ablations and its rivals on a stream of data sets, with no task given at inference, on one thread.

Prints average accuracy, backward and forward transfer, and parameter growth. The methods that begin with `ewc` or
`lwf` need the `peers` extra.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import torch

import edge_secl
from edge_secl.cli.output import print_table
from edge_secl.kinds.classes.nodes import task_logits
from edge_secl.learning.job import TrainingTask
from edge_secl.methods.sparsegrow import training as sparsegrow
from edge_secl.model.structure import Model, weights
from edge_secl.settings import Settings
from edge_secl.store import Store
from edge_secl.trunks.catalog import new_model
from edge_secl.trunks.cnn import CNNS
from tools.experiments import comparison
from tools.experiments import sparsegrow_baselines as plain
from tools.experiments.comparison import Method, Result
from tools.experiments.recipe import Recipe, accuracy
from tools.experiments.sparsegrow_rivals import packnet, pre_dfkd
from tools.experiments.task_arrays import Images, load_task
from tools.measure import average_accuracy, task_folders


@dataclass
class Stream:
    folders: list[Path]
    trunk: str
    size: int
    epochs: int
    seed: int
    test: bool
    images: int | None = None  # for training, of each class
    growth: float = Settings.growth

    @cached_property
    def own_classes(self) -> list[tuple[Images, Images]]:
        """Each data set's training images, and those that it is scored on."""
        pairs = (load_task(folder, self.size, self.seed, self.test) for folder in self.folders)
        return [(train.first(self.images) if self.images else train, scored) for train, scored in pairs]

    @cached_property
    def data(self) -> list[tuple[Images, Images]]:
        """The same, with labels that count through the classes of all data sets."""
        classes = tuple(dict.fromkeys(name for images, _ in self.own_classes for name in images.classes))
        return [(train.among(classes), scored.among(classes)) for train, scored in self.own_classes]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.data[0][0].classes

    def network(self) -> plain.Plain:
        return plain.Plain(plain.stages(self.trunk, self.size, self.seed), len(self.classes))

    def recipe(self) -> Recipe:
        """SparseGrow's schedule, and BatchNorm's statistics held after the first data set, as SparseGrow's are."""
        return Recipe(plain.adam, self.epochs, self.size, one_cycle=True, still_statistics=True, seed=self.seed)


def tensors(model: Model) -> Iterator[np.ndarray]:
    """Every weight and bias, in the same order in each version of a model."""
    heads = {task.output: task.parameters.heads[0] for task in model.tasks}.values()
    return map(np.asarray, (*weights(model.layers), *(t for h in heads for t in (h.bias, *(x.weight for x in h.taps)))))


def moved(before: Model, after: Model) -> int:
    """How many of the weights that were frozen differ, in any bit."""
    count = 0
    for old, new in zip(tensors(before), tensors(after), strict=True):
        count += int((new[tuple(map(slice, old.shape))].view(np.uint32) != old.view(np.uint32))[old != 0].sum())
    return count


def run_sparsegrow(stream: Stream, grows: bool = True, tune: bool = True) -> Result:
    """The product's method on decoded images, scored through its ONNX graph."""
    model = new_model(stream.trunk, stream.size, "sparsegrow", False, Settings(seed=stream.seed))
    settings, changed = Settings(growth=stream.growth if grows else 0, seed=stream.seed), 0
    matrix: list[list[float]] = []

    for folder, (images, _) in zip(stream.folders, stream.own_classes, strict=True):
        rows = np.arange(len(images.labels))
        task = TrainingTask(
            folder.name,
            "logits",
            "classes",
            images.classes,
            images.labels,
            rows,
            rows[:0],
            images,
            stream.epochs,
            settings.batch,
        )
        before, model = model, sparsegrow.learn(model, task, settings, tune)
        changed += moved(before, model) if before.tasks else 0
        row = []
        for _, scored in stream.data[: len(matrix) + 2]:
            logits = task_logits(model, model.task(folder.name), scored, np.arange(len(scored.labels)))
            row.append(float((logits.argmax(1) == scored.labels).mean()))
        matrix.append(row)
    counts = {key: [getattr(task.record, key) for task in model.tasks] for key in ("parameters", "frozen_parameters")}
    return {"accuracy_matrix": matrix, **counts, "frozen_weights_moved": changed}


def run_plain(
    train: Callable[..., Iterator[plain.Plain]], stream: Stream, *strength: float, sgd: bool = False, **options: Any
) -> Result:
    recipe = Recipe(plain.sgd, stream.epochs) if sgd else stream.recipe()
    matrix: list[list[float]] = []
    sizes = []
    for network in train(stream.network(), [images for images, _ in stream.data], recipe, *strength, **options):
        matrix.append([accuracy(network, scored) for _, scored in stream.data[: len(matrix) + 2]])
        sizes.append(plain.size_of(network))
    return {"accuracy_matrix": matrix, "parameters": sizes}


def run_avalanche(method: str, stream: Stream, strength: float, grows: bool = False) -> Result:
    from tools.experiments.peers import run_peer

    network, twin, sizes = stream.network(), stream.network(), []
    for _ in stream.folders:
        sizes.append(plain.size_of(twin))
        if grows:
            plain.expand_layers(twin)
    options = {"before_task": plain.expanded_in_advance(network, len(sizes) - 1)} if grows else {}
    body = torch.nn.Sequential(network.body, torch.nn.Flatten())
    found = run_peer(method, body, stream.data, stream.recipe(), strength=strength, task_labels=False, **options)
    return {"accuracy_matrix": found["accuracy_matrix"], "parameters": sizes}


def run_routed(stream: Stream) -> Result:
    """The default method, which picks each image's task itself. It learns whole folders, whatever `--images` says."""
    matrix, sizes = [], []
    options: dict[str, Any] = {"trunk": stream.trunk, "size": stream.size, "epochs": stream.epochs, "seed": stream.seed}
    with tempfile.TemporaryDirectory() as store:
        for folder in stream.folders:
            edge_secl.learn(folder, store, device="cpu", **options)
            predictor, row = edge_secl.Predictor(store, threads=1), []
            for _, scored in stream.data:
                named = [predictor.predict(image).label for image in scored.pixels]
                row.append(float(np.mean(named == np.array(scored.classes)[scored.labels])))
            matrix.append(row)
            sizes.append(sum(tensor.size for tensor in tensors(Store(store).load())))
    return {"accuracy_matrix": matrix, "parameters": sizes}


with_sgd = partial(run_plain, plain.fine_tuning, sgd=True)
EWC_STRENGTHS, LWF_STRENGTHS = (30, 300, 3000), (0.3, 1, 3)
METHODS = {
    "sparsegrow": Method(run_sparsegrow),
    "adaptcl": Method(partial(run_sparsegrow, grows=False)),
    "no-initialisation": Method(partial(run_sparsegrow, tune=False)),
    "ewc": Method(partial(run_avalanche, "ewc"), EWC_STRENGTHS),
    "ewc-expansion": Method(partial(run_avalanche, "ewc", grows=True), EWC_STRENGTHS),
    "lwf": Method(partial(run_avalanche, "lwf"), LWF_STRENGTHS),
    "lwf-expansion": Method(partial(run_avalanche, "lwf", grows=True), LWF_STRENGTHS),
    "packnet": Method(partial(run_plain, packnet), (0.25, 0.5, 0.75)),
    "pre-dfkd": Method(partial(run_plain, pre_dfkd), (1, 3, 10)),
    "adam": Method(partial(run_plain, plain.fine_tuning)),
    "sgd": Method(with_sgd),
    "sgd-expansion": Method(partial(with_sgd, grow=plain.expand_layers)),
    "sgd-lateral": Method(partial(with_sgd, grow=plain.connect_laterally)),
    "sgd-depth": Method(partial(with_sgd, grow=plain.add_depth)),
    "secl": Method(run_routed),
}


def summary(result: Result, classes: int) -> Result:
    """Transfer as Lopez-Paz and Ranzato (2017) define it, with chance for an untrained network's accuracy.

    Row t of the matrix holds the accuracy after learning data set t, on those up to t + 1 at least.
    """
    matrix = result["accuracy_matrix"]
    earlier = range(len(matrix) - 1)
    return {
        "average_accuracy": average_accuracy(matrix),
        "backward_transfer": mean(matrix[-1][t] - matrix[t][t] for t in earlier),
        "forward_transfer": mean(matrix[t][t + 1] for t in earlier) - 1 / classes,
        "largest_growth": max(after / before - 1 for before, after in pairwise(result["parameters"])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    comparison.add_options(parser, METHODS)
    parser.add_argument("--trunk", default="cnn-small", choices=("cnn-small", "resnet18", "resnet18-scratch"))
    parser.add_argument("--filters", type=int, nargs=3, help="a narrower cnn-small, to run out of free weights")
    parser.add_argument("--growth", type=float, default=Settings.growth)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=8)
    args = parser.parse_args()
    folders = task_folders(args.stream)[: args.tasks]
    if len(folders) < 2:
        parser.error(f"transfer needs two data sets or more, and {args.stream} has one")
    if args.filters:
        CNNS["cnn-small"] = tuple(replace(x, filters=n) for x, n in zip(CNNS["cnn-small"], args.filters, strict=True))
    torch.set_num_threads(1)

    @cache
    def stream(seed: int, test: bool) -> Stream:
        return Stream(folders, args.trunk, args.size, args.epochs, seed, test, args.images, args.growth)

    rows = []
    for name, runs in comparison.compare(args, METHODS, stream).items():
        seeds = [summary(run, len(stream(0, True).classes)) for run in runs]
        rows.append((name, *(comparison.spread([seed[key] for seed in seeds]) for key in seeds[0])))
    print_table(("Method", "Accuracy", "Backward", "Forward", "Growth %"), rows)


if __name__ == "__main__":
    main()
