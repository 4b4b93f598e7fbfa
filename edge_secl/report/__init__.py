"""`report`: what `status` finds, as one HTML file that loads nothing and runs no script."""

from pathlib import Path
from statistics import mean
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from edge_secl.model.pass_mark import counts_in_words

WIDEST_MATRIX = 20  # classes; with more, the commonest mistakes are listed instead
LISTED_MISTAKES = 15


def render(status: dict[str, Any]) -> str:
    tasks = [
        task | {"levels": _levels(task), "mistakes": _mistakes(task), "weakest": _weakest(_class_accuracies(task))}
        for task in status["tasks"]
    ]
    views = [view | {"layers": _layers(view, tasks)} for view in status["views"] if view["tasks"]]
    accuracies = {task["name"]: task["accuracy"] for task in tasks}
    measured = [accuracy for accuracy in accuracies.values() if accuracy is not None]
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["percent"] = lambda share: "no images" if share is None else f"{share:.1%}"
    environment.filters["counts"] = counts_in_words
    return environment.get_template("report.html").render(
        status,
        name=Path(status["store"]).name,
        tasks=tasks,
        views=views,
        accuracy=mean(measured) if measured else None,
        weakest=_weakest(accuracies),
        widest_matrix=WIDEST_MATRIX,
    )


def _class_accuracies(task: dict[str, Any]) -> dict[str, float | None]:
    return {name: row.get("accuracy") for name, row in task["validation"].get("per_class", {}).items()}


def _weakest(accuracies: dict[str, float | None]) -> set[str]:
    """The names with the least accuracy that was measured. Where all are alike, there are none."""
    measured = {value for value in accuracies.values() if value is not None}
    return {name for name, value in accuracies.items() if len(measured) > 1 and value == min(measured)}


def _layers(view: dict[str, Any], tasks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    levels = [task["levels"] for task in tasks if task["file"] == view["file"]]
    return [
        layer | {key: sum(each.get(layer["level"], {}).get(key, 0) for each in levels) for key in ("pruned", "added")}
        for layer in view["layers"]
    ]


def _levels(task: dict[str, Any]) -> dict[int, dict[str, int]]:
    counts = zip(task["trained"], task["kept"], task["added"], strict=False)
    return {
        level: {"kept": kept, "pruned": max(0, trained - kept), "added": added}
        for level, (trained, kept, added) in enumerate(counts)
    }


def _mistakes(task: dict[str, Any]) -> list[tuple[str, str, int]]:
    rows = task["validation"].get("confusion", {}).items()
    found = [(name, guess, count) for name, row in rows for guess, count in row.items() if guess != name]
    return sorted(found, key=lambda mistake: -mistake[2])[:LISTED_MISTAKES]
