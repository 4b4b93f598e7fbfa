"""SparseGrow, its ablations and its rivals on a stream of data sets, with no task given at inference, on one thread.

Prints average accuracy, backward and forward transfer, and parameter growth.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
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
from tools.experiments.sparsegrow_batch_statistics import batch_accuracy
from tools.experiments.sparsegrow_rivals import ewc, lwf, norm_state, packnet, pre_dfkd
from tools.experiments.task_arrays import Images, load_task, scored_images
from tools.measure import average_accuracy, task_folders

SPLITS = ("validation", "test")


@dataclass(eq=False)
class Stream:
    folders: list[Path]
    trunk: str
    size: int
    epochs: int
    seed: int
    images: int | None = None  # for training, of each class
    growth: float = Settings.growth
    batch: int = Settings.batch
    rate: float | None = None  # the peak of the rivals' Adam; left out, SparseGrow's

    @cached_property
    def own_classes(self) -> list[dict[str, Images]]:
        """Each data set's images, by split."""
        found = []
        for folder in self.folders:
            train, validation = load_task(folder, self.size, self.seed, test=False)
            train = train.first(self.images) if self.images else train
            found.append(
                {"train": train, "validation": validation, "test": scored_images(folder, self.size, train.classes)}
            )
        return found

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for splits in self.own_classes for name in splits["train"].classes))

    def split(self, name: str) -> list[Images]:
        """With labels that count through the classes of all data sets."""
        return [splits[name].among(self.classes) for splits in self.own_classes]

    def row(self, learned: int, score: Callable[[int, Images], float]) -> dict[str, list[float]]:
        """By split, the score of each data set that is learned, and of the next."""
        return {name: [score(*pair) for pair in enumerate(self.split(name)[: learned + 1])] for name in SPLITS}

    def network(self) -> plain.Plain:
        return plain.Plain(plain.stages(self.trunk, self.size, self.seed), len(self.classes))

    @cached_property
    def after_first(self) -> plain.Plain:
        return plain.learn_first(self.network(), self.split("train")[0], self.recipe())

    @cached_property
    def sparse_after_first(self) -> Model:
        return self.learned(new_model(self.trunk, self.size, "sparsegrow", False, Settings(seed=self.seed)), 0)

    def learned(self, model: Model, growth: float) -> Model:
        """With the next data set, by the product's method on decoded images."""
        folder, splits = self.folders[len(model.tasks)], self.own_classes[len(model.tasks)]
        train, held = splits["train"], splits["validation"]
        both = Images(np.concatenate([train.pixels, held.pixels]), np.concatenate([train.labels, held.labels]), ())
        rows = np.split(np.arange(len(both.labels)), [len(train.labels)])
        names = (folder.name, "logits", "classes", train.classes)
        task = TrainingTask(*names, both.labels, rows[0], rows[1], both, self.epochs, self.batch)
        return sparsegrow.learn(model, task, Settings(growth=growth, seed=self.seed))

    def recipe(self) -> Recipe:
        """SparseGrow's schedule. BatchNorm's statistics are held after the first data set, or it would be lost."""
        steps = self.epochs * -(-len(self.split("train")[0].labels) // self.batch)
        adam = partial(torch.optim.Adam, lr=self.rate or sparsegrow.peak_rate(steps), fused=True)
        options: dict[str, Any] = {"batch": self.batch, "one_cycle": True, "still_statistics": True, "seed": self.seed}
        return Recipe(adam, self.epochs, self.size, **options)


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


def with_one_set(model: Model) -> Model:
    """With nothing to choose by, later data sets use the first one's statistics."""
    return replace(model, layers=tuple(replace(layer, chooser=None) for layer in model.layers))


def graph_accuracy(model: Model, images: Images) -> float:
    logits = task_logits(model, model.tasks[-1], images, np.arange(len(images.labels)))
    return float((logits.argmax(1) == images.labels).mean())


def run_sparsegrow(stream: Stream, grows: bool = True, chooses: bool = True) -> Result:
    """Scored through its ONNX graph."""
    models = [stream.sparse_after_first if chooses else with_one_set(stream.sparse_after_first)]
    for _ in stream.folders[1:]:
        models.append(stream.learned(models[-1], stream.growth if grows else 0))

    def row(model: Model) -> dict[str, list[float]]:
        return stream.row(len(model.tasks), lambda _, images: graph_accuracy(model, images))

    records = [task.record for task in models[-1].tasks]
    scored = zip(models, stream.split("train"), stream.split("test"), strict=True)
    return {
        "rows": list(map(row, models)),
        **{key: [getattr(x, key) for x in records] for key in ("parameters", "frozen_parameters", "statistics")},
        "estimated_damage": [list(record.damage.values()) for record in records if record.damage],
        "by_batch_statistics": [batch_accuracy(then, models[-1], train, test) for then, train, test in scored],
        "frozen_weights_moved": sum(moved(*pair) for pair in pairwise(models)),
    }


def run_plain(
    train: Callable[..., Iterator[plain.Plain]], stream: Stream, *strength: float, sgd: bool = False, **options: Any
) -> Result:
    """A method with `own_statistics` is told which data set it is scored on, and so never chooses wrongly."""
    recipe = Recipe(plain.sgd, stream.epochs) if sgd else stream.recipe()
    if train is packnet:
        start = stream.network()
    else:
        start = plain.learn_first(stream.network(), stream.split("train")[0], recipe) if sgd else stream.after_first
    rows, sizes, statistics = [], [], list[dict[str, torch.Tensor]]()

    def score(place: int, images: Images) -> float:
        if options.get("own_statistics"):
            scored.load_state_dict(statistics[min(place, len(statistics) - 1)], strict=False)
        return accuracy(scored, images)

    torch.manual_seed(stream.seed)
    for network in train(copy.deepcopy(start), stream.split("train"), recipe, *strength, **options):
        scored = copy.deepcopy(network)
        statistics.append(norm_state(network))
        rows.append(stream.row(len(statistics), score))
        sizes.append(plain.size_of(network))
    return {"rows": rows, "parameters": sizes}


def run_routed(stream: Stream) -> Result:
    """The default method, which picks each image's task itself. It learns whole folders, whatever `--images` says."""
    rows, sizes = list[dict[str, list[float]]](), []
    options: dict[str, Any] = {"trunk": stream.trunk, "size": stream.size, "epochs": stream.epochs, "seed": stream.seed}

    def score(_: int, images: Images) -> float:
        named = [predictor.predict(image).label for image in images.pixels]
        return float(np.mean(named == np.array(images.classes)[images.labels]))

    with tempfile.TemporaryDirectory() as store:
        for folder in stream.folders:
            edge_secl.learn(folder, store, device="cpu", **options)
            predictor = edge_secl.Predictor(store, threads=1)
            rows.append(stream.row(len(rows) + 1, score))
            sizes.append(sum(tensor.size for tensor in tensors(Store(store).load())))
    return {"rows": rows, "parameters": sizes}


def method(run: Callable[..., Result], *strengths: float) -> Method:
    """One training is scored on both splits, so the search's winner need not be trained again."""

    @lru_cache(len(strengths))
    def once(stream: Stream, *strength: float) -> Result:
        started = time.process_time()
        return run(stream, *strength) | {"processor_seconds": round(time.process_time() - started)}

    def scored(which: tuple[Stream, bool], *strength: float) -> Result:
        stream, test = which
        result = dict(once(stream, *strength))
        matrices = {name: [row[name] for row in result["rows"]] for name in SPLITS}
        del result["rows"]
        return {"accuracy_matrix": matrices[SPLITS[test]], "validation_matrix": matrices["validation"], **result}

    return Method(scored, strengths)


with_sgd = partial(run_plain, plain.fine_tuning, sgd=True)
EWC_STRENGTHS, LWF_STRENGTHS = (10, 100, 1000, 10000), (0.1, 0.5, 2.5)
METHODS = {
    "sparsegrow": method(run_sparsegrow),
    "adaptcl": method(partial(run_sparsegrow, grows=False)),
    "one-set": method(partial(run_sparsegrow, chooses=False)),
    "ewc": method(partial(run_plain, ewc), *EWC_STRENGTHS),
    "ewc-statistics": method(partial(run_plain, ewc, own_statistics=True), *EWC_STRENGTHS, 100000),
    "ewc-expansion": method(partial(run_plain, ewc, grow=plain.expand_layers), *EWC_STRENGTHS),
    "lwf": method(partial(run_plain, lwf), *LWF_STRENGTHS),
    "lwf-expansion": method(partial(run_plain, lwf, grow=plain.expand_layers), *LWF_STRENGTHS),
    "packnet": method(partial(run_plain, packnet), 0.25, 0.5, 0.75, 0.9),
    "pre-dfkd": method(partial(run_plain, pre_dfkd), 1, 3, 10),
    "adam": method(partial(run_plain, plain.fine_tuning)),
    "sgd": method(with_sgd),
    "sgd-expansion": method(partial(with_sgd, grow=plain.expand_layers)),
    "sgd-lateral": method(partial(with_sgd, grow=plain.connect_laterally)),
    "sgd-depth": method(partial(with_sgd, grow=plain.add_depth)),
    "secl": method(run_routed),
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
    parser.add_argument("--batch", type=int, default=Settings.batch)
    parser.add_argument("--rate", type=float, help="the rivals' peak rate, in place of SparseGrow's")
    args = parser.parse_args()
    folders = task_folders(args.stream)[: args.tasks]
    if len(folders) < 2:
        parser.error(f"transfer needs two data sets or more, and {args.stream} has one")
    if args.filters:
        CNNS["cnn-small"] = tuple(replace(x, filters=n) for x, n in zip(CNNS["cnn-small"], args.filters, strict=True))
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # the rivals' gradients decay into denormals, which are slow

    @lru_cache(1)
    def stream(seed: int) -> Stream:
        return Stream(
            folders, args.trunk, args.size, args.epochs, seed, args.images, args.growth, args.batch, args.rate
        )

    rows, compared = [], comparison.compare(args, METHODS, lambda seed, test: (stream(seed), test))
    for name, runs in compared.items():
        seeds = [summary(run, len(stream(args.seeds - 1).classes)) for run in runs]
        rows.append((name, *(comparison.spread([seed[key] for seed in seeds]) for key in seeds[0])))
    print_table(("Method", "Accuracy", "Backward", "Forward", "Growth %"), rows)


if __name__ == "__main__":
    main()
