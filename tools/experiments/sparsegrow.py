"""SparseGrow, its ablations and its rivals on a stream of data sets, with no task given at inference.

Prints average accuracy, backward and forward transfer, and parameter growth. Each method is added to --out as it
ends, and one that is there already is not run again. `ewc`, `lwf` and `adam-still` need the `peers` extra.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import torch

import edge_secl
from edge_secl.cli.output import print_table
from edge_secl.features.frozen import batches
from edge_secl.learning.job import TrainingTask
from edge_secl.methods.sparsegrow import training as sparsegrow
from edge_secl.model.structure import Model, weights
from edge_secl.settings import Settings
from edge_secl.store import Store
from edge_secl.tasks.classes.nodes import task_logits
from edge_secl.trunks.catalog import new_model
from tools.experiments import sparsegrow_baselines as plain
from tools.experiments.task_arrays import Images, load_task
from tools.measure import average_accuracy, task_folders, write_results

Result = dict[str, Any]


@dataclass
class Stream:
    folders: list[Path]
    trunk: str
    size: int
    epochs: int
    seed: int
    test: bool

    @cached_property
    def data(self) -> list[tuple[Images, Images]]:
        """Each data set's training images, and those that it is scored on."""
        return [load_task(folder, self.size, self.seed, self.test) for folder in self.folders]

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(name for images, _ in self.data for name in images.classes))

    def scores(self, name_each: Callable[[np.ndarray], Sequence[str]]) -> list[float]:
        """Accuracy on every data set, learned or not. `name_each` gets pixels, and nothing else."""
        row = []
        for _, images in self.data:
            named = [name for chunk in batches(images.pixels, 64) for name in name_each(chunk)]
            row.append(mean(name == images.classes[i] for name, i in zip(named, images.labels, strict=True)))
        return row


def tensors(model: Model) -> Iterator[np.ndarray]:
    """Every weight and bias, in the same order in each version of a model."""
    heads = {task.output: task.heads[0] for task in model.tasks}.values()
    return map(np.asarray, (*weights(model.layers), *(t for h in heads for t in (h.bias, *(x.weight for x in h.taps)))))


def moved(before: Model, after: Model) -> int:
    """How many of the weights that were frozen differ, in any bit."""
    count = 0
    for old, new in zip(tensors(before), tensors(after), strict=True):
        count += int((new[tuple(map(slice, old.shape))].view(np.uint32) != old.view(np.uint32))[old != 0].sum())
    return count


def run_sparsegrow(stream: Stream, growth: float = Settings.growth, tune: bool = True) -> Result:
    """The product's method on decoded images, scored through its ONNX graph."""
    model = new_model(stream.trunk, stream.size, "sparsegrow", False, Settings(seed=stream.seed))
    settings, matrix, changed = Settings(growth=growth, seed=stream.seed), [], 0

    for folder, (images, _) in zip(stream.folders, stream.data, strict=True):
        rows = np.arange(len(images.labels))
        task = TrainingTask(
            folder.name, "logits", images.classes, images.labels, rows, rows[:0], images, stream.epochs, settings.batch
        )
        before, model = model, sparsegrow.learn(model, task, settings, tune)
        changed += moved(before, model) if before.tasks else 0
        row, names = [], np.array(model.tasks[0].classes)
        for _, scored in stream.data:
            logits = task_logits(model, model.task(folder.name), scored, np.arange(len(scored.labels)))
            row.append(float((names[logits.argmax(1)] == np.array(scored.classes)[scored.labels]).mean()))
        matrix.append(row)
    counts = {key: [getattr(task.record, key) for task in model.tasks] for key in ("parameters", "frozen_parameters")}
    return {"accuracy_matrix": matrix, **counts, "frozen_weights_moved": changed}


def run_plain(stream: Stream, optimizer: Any = plain.sgd, grow: Callable[[plain.Plain], None] | None = None) -> Result:
    classes, matrix, sizes = stream.classes, [], []
    network = plain.Plain(plain.stages(stream.trunk, stream.size, stream.seed), len(classes))

    @torch.no_grad()
    def name_each(pixels: np.ndarray) -> list[str]:
        return [classes[i] for i in network(torch.from_numpy(pixels)).argmax(1)]

    for _ in plain.train_in_turn(network, [train for train, _ in stream.data], classes, stream.epochs, optimizer, grow):
        matrix.append(stream.scores(name_each))
        sizes.append(plain.size_of(network))
    return {"accuracy_matrix": matrix, "parameters": sizes}


def run_avalanche(stream: Stream, method: str, strength: float = 0.0) -> Result:
    """With SparseGrow's schedule, and BatchNorm's statistics held after the first data set, as SparseGrow's are."""
    from tools.experiments.peers import Recipe, run_peer

    body = torch.nn.Sequential(*plain.stages(stream.trunk, stream.size, stream.seed), torch.nn.Flatten())
    size = plain.size_of(plain.Plain([body], len(stream.classes)))
    recipe = Recipe(plain.adam, stream.epochs, stream.size, one_cycle=True, still_statistics=True, seed=stream.seed)
    found = run_peer(method, body, stream.folders, recipe, strength=strength, task_labels=False, test=stream.test)
    return {"accuracy_matrix": found["accuracy_matrix"], "parameters": [size] * len(stream.folders)}


def run_routed(stream: Stream) -> Result:
    """The default method, which picks each image's task itself."""
    matrix, sizes = [], []
    options: dict[str, Any] = {"trunk": stream.trunk, "size": stream.size, "epochs": stream.epochs, "seed": stream.seed}
    with tempfile.TemporaryDirectory() as store:
        for folder in stream.folders:
            edge_secl.learn(folder, store, device="cpu", **options)
            predict = edge_secl.Predictor(store, threads=1).predict_pixels
            matrix.append(stream.scores(lambda pixels: [answer.label for answer in predict(pixels)]))  # noqa: B023
            sizes.append(sum(tensor.size for tensor in tensors(Store(store).load())))
    return {"accuracy_matrix": matrix, "parameters": sizes}


METHODS: dict[str, Callable[..., Result]] = {
    "sparsegrow": run_sparsegrow,
    "no-growth": partial(run_sparsegrow, growth=0),
    "no-initialisation": partial(run_sparsegrow, tune=False),
    "sgd": run_plain,
    "sgd-expansion": partial(run_plain, grow=plain.expand_layers),
    "sgd-lateral": partial(run_plain, grow=plain.connect_laterally),
    "sgd-depth": partial(run_plain, grow=plain.add_depth),
    "adam": partial(run_plain, optimizer=plain.adam),
    "adam-still": partial(run_avalanche, method="naive"),
    "ewc": partial(run_avalanche, method="ewc", strength=1000.0),
    "lwf": partial(run_avalanche, method="lwf", strength=1.0),
    "secl": run_routed,
}


def summary(result: Result, classes: int) -> Result:
    """Transfer as Lopez-Paz and Ranzato (2017) define it, with chance for an untrained network's accuracy.

    Row t of the matrix holds the accuracy on every data set after learning data set t.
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
    parser.add_argument("stream", type=Path, help="a folder of two or more data sets, learned in name order")
    parser.add_argument("--trunk", default="cnn-small", choices=("cnn-small", "resnet18", "resnet18-scratch"))
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validation", action="store_true", help="score on validation images, to choose settings")
    parser.add_argument("--methods", nargs="+", default=list(METHODS), help="ewc:100 and lwf:2 set the strength")
    parser.add_argument("--out", type=Path, default=Path("sparsegrow.json"))
    args = parser.parse_args()
    stream = Stream(task_folders(args.stream), args.trunk, args.size, args.epochs, args.seed, not args.validation)
    if len(stream.folders) < 2:
        parser.error(f"transfer needs two data sets or more, and {args.stream} has one")
    if unknown := [name for name in args.methods if name not in METHODS and not name.startswith(("ewc:", "lwf:"))]:
        parser.error(f"there is no method {unknown[0]}; choose from {', '.join(METHODS)}")
    setup = {"stream": args.stream.name} | {k: vars(args)[k] for k in ("trunk", "size", "epochs", "seed", "validation")}
    saved = json.loads(args.out.read_text()) if args.out.exists() else {"setup": setup, "runs": {}}
    if saved.get("setup") != setup:
        parser.error(f"{args.out} holds runs with other settings; give another --out")
    runs, classes = saved["runs"], len(stream.classes)
    for name in args.methods:
        if name not in runs:
            print(name, file=sys.stderr)
            method, _, strength = name.partition(":")
            result = METHODS[method](stream, **({"strength": float(strength)} if strength else {}))
            runs[name] = summary(result, classes) | result
            write_results(args.out, {"setup": setup, "runs": runs})
    keys = ("average_accuracy", "backward_transfer", "forward_transfer", "largest_growth")
    print_table(
        ("Method", "Accuracy", "Backward", "Forward", "Growth %"),
        ((name, *(f"{100 * run[key]:.1f}" for key in keys)) for name, run in runs.items()),
    )


if __name__ == "__main__":
    main()
