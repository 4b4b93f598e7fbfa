"""The peers of the SECL experiments: the paper's CNN under Avalanche's strategies, and a network of its own a task."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from edge_secl.methods.secl.frozen import LABEL_SMOOTHING
from edge_secl.methods.secl.network import DROPOUT
from edge_secl.trunks.cnn import CNNS
from tools.experiments.peers import Recipe, run_peer


def cnn(trunk: str, side: int) -> nn.Sequential:
    """The layers that `--trunk` trains on its first task."""
    modules: list[nn.Module] = []
    below = 3
    for level in CNNS[trunk]:
        kernel, padding = (side, 0) if level.dense else (3, 1)
        modules += [nn.Conv2d(below, level.filters, kernel, 1, padding, bias=False), nn.BatchNorm2d(level.filters)]
        modules += [nn.MaxPool2d(2), nn.ReLU()] if level.pool else [nn.ReLU()]
        below, side = level.filters, side // 2 if level.pool else side
    return nn.Sequential(*modules, nn.Flatten(), nn.Dropout(DROPOUT))


def run_stream(folders: list[Path], options: dict[str, Any], test: bool) -> dict[str, Any]:
    recipe = Recipe(lambda parameters: torch.optim.AdamW(parameters, options["rate"]), options["epochs"])
    recipe = replace(recipe, flip=True, one_cycle=True, smoothing=LABEL_SMOOTHING, still_statistics=options["still"])

    def run(method: str, tasks: list[Path]) -> dict[str, Any]:
        torch.manual_seed(0)
        body = cnn(options["trunk"], recipe.size)
        return run_peer(method, body, tasks, recipe, strength=options.get("strength", 0), test=test)

    if options["peer"] != "separate":
        return run(options["peer"], folders)
    runs = [run("naive", [folder]) for folder in folders]
    own = [one["accuracy_matrix"][0][0] for one in runs]
    matrix = [own[: i + 1] for i in range(len(own))]
    return {"accuracy_matrix": matrix, "cpu_seconds": sum(one["cpu_seconds"] for one in runs)}
