"""Average accuracy after each task: a panel for each results file of a comparison, and a line for each method."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

Matrix = Sequence[Sequence[float]]
Panel = Mapping[str, Sequence[Matrix]]  # a matrix for each method and seed


def curves(panels: Mapping[str, Panel], path: Path, first_task: bool = False) -> None:
    """Each line is the mean over seeds, of the tasks learned so far."""
    names = list(dict.fromkeys(name for panel in panels.values() for name in panel))
    figure, lines = Figure(figsize=(2 + 3 * len(panels), 3.4), layout="constrained"), {}
    for axes, (title, panel) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name, seeds in panel.items():
            rows = [[np.mean(row[: 1 if first_task else t + 1]) for t, row in enumerate(matrix)] for matrix in seeds]
            place, after = names.index(name), range(1, len(rows[0]) + 1)
            style: dict[str, Any] = {"color": colormaps["tab10"](place % 10), "marker": "osD^v"[place % 5]}
            (lines[name],) = axes.plot(
                after, 100 * np.mean(rows, 0), markersize=3, linewidth=1 if place else 2.5, **style
            )
        axes.set(xlabel="Tasks learned", xticks=after)
        axes.set_title(title, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel(f"{'First task' if first_task else 'Average'} test accuracy (%)")
    figure.legend(lines.values(), lines, loc="outside right upper", frameon=False)
    _save(figure, path)


def filters(tasks: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Important filters by layer, and the capacity, after each task."""
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes, after, below = figure.subplots(), np.arange(1, len(tasks) + 1), np.zeros(len(tasks))
    for stage, counts in enumerate(np.transpose([task["important"] for task in tasks]), 1):
        axes.bar(after, counts, bottom=below, label=f"layer {stage}")
        below = below + counts
    axes.step(after, [sum(task["capacity"]) for task in tasks], "k--", where="mid", label="capacity")
    axes.set(xlabel="Tasks learned", ylabel="Important filters", xticks=after)
    figure.legend(loc="outside right upper", frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--methods", nargs="+", help="only these")
    parser.add_argument("--first-task", action="store_true", help="plot the first task's accuracy instead")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    panels = {}
    for path in args.results:
        methods = json.loads(path.read_text())["methods"]
        shown = (name for name in args.methods or methods if methods.get(name, {}).get("runs"))
        panels[path.stem] = {name: [run["accuracy_matrix"] for run in methods[name]["runs"]] for name in shown}
    curves(panels, args.out, args.first_task)


if __name__ == "__main__":
    main()
