"""The plots of the SECL experiments."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def filters(run: dict[str, Any], path: Path) -> None:
    axes, tasks = _axes(run, "Important filters"), run["tasks"]
    after, below = np.arange(1, len(tasks) + 1), np.zeros(len(tasks))
    for level, counts in enumerate(np.transpose([task["important"] for task in tasks]), 1):
        axes.bar(after, counts, bottom=below, label=f"layer {level}")
        below = below + counts
    axes.step(after, [sum(task["capacity"]) for task in tasks], "k--", where="mid", label="capacity")
    _save(axes, path)


def curves(runs: dict[str, dict[str, Any]], of_row: Callable[[list[float]], float], what: str, path: Path) -> None:
    """A line a run, through `of_row` of each row of its accuracy matrix."""
    axes = _axes(next(iter(runs.values())), f"{what} test accuracy (%)")
    for (name, run), marker in zip(runs.items(), "osD^vx", strict=False):
        values = [100 * of_row(row) for row in run["accuracy_matrix"]]
        axes.plot(range(1, len(values) + 1), values, marker=marker, markersize=4, label=name)
    _save(axes, path)


def _axes(run: dict[str, Any], label: str) -> Axes:
    axes = Figure(figsize=(7, 3.4), layout="constrained").subplots()
    axes.set(xlabel="Tasks learned", ylabel=label, title=f"{run['stream']}, {run['options']['trunk']}")
    axes.set_xticks(range(1, len(run["accuracy_matrix"]) + 1))
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _save(axes: Axes, path: Path) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(path, dpi=110)
