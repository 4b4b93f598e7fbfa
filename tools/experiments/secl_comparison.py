"""SECL and its rivals on one stream, from scratch, with flips, on one thread, and with each image's task given.

`naive`, `ewc`, `lwf` and `mer` need the `peers` extra. The search scores on training images that `--images` leaves
out, over the first three tasks.
"""

import argparse
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from edge_secl.cli.output import print_table
from edge_secl.methods.batches import LABEL_SMOOTHING
from edge_secl.methods.secl.frozen import LEARNING_RATE, SCRATCH_PRUNE
from edge_secl.methods.secl.network import DROPOUT
from edge_secl.trunks.cnn import CNNS
from tools.experiments import comparison, rivals, secl_stream
from tools.experiments.comparison import Method, Result
from tools.experiments.recipe import Recipe
from tools.experiments.task_arrays import Images, load_task
from tools.measure import average_accuracy, forgetting, task_folders

SEARCHED_TASKS, SEARCH_IMAGES = 3, 50  # the latter a class
DENSE: dict[str, Any] = {"prune": 0, "lambda_p": 0}


@dataclass
class Stream:
    folders: list[Path]
    trunk: str
    epochs: int
    seed: int

    @cached_property
    def data(self) -> list[tuple[Images, Images]]:
        return [load_task(folder, 32, self.seed) for folder in self.folders]

    def recipe(self, rate: float = LEARNING_RATE) -> Recipe:
        optimizer = partial(torch.optim.AdamW, lr=rate)
        return Recipe(optimizer, self.epochs, flip=True, one_cycle=True, smoothing=LABEL_SMOOTHING, seed=self.seed)

    def body(self) -> nn.Sequential:
        """The layers that `--trunk` trains on its first task."""
        modules: list[nn.Module] = []
        below, side = 3, 32
        for stage in CNNS[self.trunk]:
            kernel, padding = (side, 0) if stage.dense else (3, 1)
            modules += [nn.Conv2d(below, stage.filters, kernel, 1, padding, bias=False), nn.BatchNorm2d(stage.filters)]
            modules += [nn.MaxPool2d(2), nn.ReLU()] if stage.pool else [nn.ReLU()]
            below, side = stage.filters, side // 2 if stage.pool else side
        return nn.Sequential(*modules, nn.Flatten(), nn.Dropout(DROPOUT))


def shortened(folder: Path, target: Path, images: int | None, test: bool) -> Path:
    """A copy with the first `images` of each class. Without `test`, later ones take the test images' place."""
    for name in (path.name for path in (folder / "train").iterdir()):
        files = sorted((folder / "train" / name).iterdir())
        train = files[:images] if test else files[:-SEARCH_IMAGES][:images]
        scored = sorted((folder / "test" / name).iterdir()) if test else files[-SEARCH_IMAGES:]
        for split, chosen in (("train", train), ("test", scored)):
            (target / folder.name / split / name).mkdir(parents=True)
            for file in chosen:
                shutil.copy(file, target / folder.name / split / name)
    return target / folder.name


def run_secl(stream: Stream, **options: Any) -> Result:
    options |= {"trunk": stream.trunk, "epochs": stream.epochs, "seed": stream.seed, "flip": True}
    with tempfile.TemporaryDirectory() as work:
        run = secl_stream.run_stream(stream.folders, options, Path(work))
    last = run.pop("tasks")[-1]
    return run | {"filters": sum(last["important"]), "parameters": last["parameters"]}


def run_narrow(stream: Stream) -> Result:
    """With no sparsity, on as many filters as pruning would have left."""
    kept = 1 - SCRATCH_PRUNE
    stages = tuple(replace(x, filters=round(kept * x.filters), width=round(kept * x.width)) for x in CNNS[stream.trunk])
    with patch.dict(CNNS, {stream.trunk: stages}):
        return run_secl(stream, **DENSE)


def run_rival(name: str, stream: Stream, strength: float) -> Result:
    """A method with no strength of its own has its rate searched."""
    torch.manual_seed(stream.seed)
    recipe = stream.recipe(strength) if name in ("naive", "separate") else stream.recipe()
    if name in rivals.RIVALS:
        return rivals.run_rival(rivals.RIVALS[name](stream.body, recipe, strength), stream.data)
    from tools.experiments.peers import run_peer

    return run_peer(name, stream.body(), stream.data, recipe, strength=strength)


STRENGTHS = {
    "separate": (1e-3, 3e-3, 1e-2),
    "naive": (3e-4, 1e-3, 3e-3),
    "ewc": (10, 100, 1000),
    "lwf": (1, 3, 10),
    "mer": (0.1, 0.3, 1),
    "der": (0.1, 0.3, 1),
    "foster": (0.3, 1, 3),
    "dytox": (0.3, 1, 3),
}
METHODS = {
    "secl": Method(run_secl),
    "secl-soft": Method(partial(run_secl, method="secl-soft")),
    "narrow-dense": Method(run_narrow),
    "fixed-sparse": Method(partial(run_secl, tau=2)),
    "fixed-dense": Method(partial(run_secl, tau=2, **DENSE)),
    **{name: Method(partial(run_rival, name), strengths) for name, strengths in STRENGTHS.items()},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    comparison.add_options(parser, METHODS)
    parser.add_argument("--trunk", default="cnn-small", choices=CNNS)
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as work:

        @cache
        def stream(seed: int, test: bool) -> Stream:
            folders = task_folders(args.stream)[: args.tasks if test else SEARCHED_TASKS]
            copies = [shortened(folder, Path(work, f"{seed}-{test}"), args.images, test) for folder in folders]
            return Stream(copies, args.trunk, args.epochs, seed)

        methods = comparison.compare(args, METHODS, stream)
    print_table(
        ("Method", "Accuracy", "Forgetting", "Parameters", "Images kept", "CPU seconds"),
        (
            (
                name,
                *(
                    comparison.spread([of(run["accuracy_matrix"]) for run in runs])
                    for of in (average_accuracy, forgetting)
                ),
                *(round(mean(run.get(key, 0) for run in runs)) for key in ("parameters", "images_kept", "cpu_seconds")),
            )
            for name, runs in methods.items()
        ),
    )


if __name__ == "__main__":
    main()
