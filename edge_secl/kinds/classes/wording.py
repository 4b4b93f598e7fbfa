"""What `learn` and `eval` say of a task of classes."""

import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from edge_secl.core.text import Table, Text, percent
from edge_secl.kinds.kind import Entry
from edge_secl.kinds.tuning import interval

HANDFUL = 20  # images
FOLDED_WORTH = 0.5  # a cross-validated image in fresh ones: it also trains the other folds, so errors go together
WIDEST_MATRIX = 12  # classes; with more, the commonest mistakes are listed instead


def handful(counts: Mapping[str, Mapping[str, int]]) -> str | None:
    """A warning, if a task has one common class and too few other images to learn or measure them."""
    sizes = {name: row["train"] + row["val"] for name, row in counts.items()}
    common = max(sizes, key=sizes.__getitem__)
    rest = sum(sizes.values()) - sizes[common]
    if not 0 < rest < min(HANDFUL, sizes[common] / 4):
        return None
    return (
        f"Only {rest} images are not {common!r}. A task of classes will miss most parts that differ from those few, "
        f"whatever its accuracy. To find any flaw from the good parts, learn with --good {shlex.quote(common)}."
    )


def figures(scores: Entry) -> dict[str, Any]:
    """Fields of `learn`'s result, from `Record.validation`."""
    sizes = [row["images"] for row in scores.get("per_class", {}).values() if row["images"]]
    crossed = scores.get("cross_validated", False)
    worth = FOLDED_WORTH if crossed else 1
    evenly = len(sizes) ** 2 / sum(1 / size for size in sizes) if sizes else 0  # a balanced mean's worth, in images
    unknown = scores.get("unknown")
    rate = unknown["images"] / unknown["of"] if unknown else None
    return {
        "measured_on": sum(sizes),
        "cross_validated": crossed,
        "accuracy_interval": _interval(scores.get("accuracy"), worth * sum(sizes)),
        "balanced_interval": _interval(scores.get("balanced_accuracy"), worth * evenly),
        "unknown_rate": rate,
        "unknown_interval": _interval(rate, unknown["of"] if unknown else 0),
    }


def _interval(share: float | None, images: float) -> list[float] | None:
    count = math.ceil(round(images, 6))
    return None if share is None else list(interval(round(share * count), count))


def _within(share: float | None, bounds: Sequence[float] | None) -> str:
    return percent(share) + (f" ({percent(bounds[0])} to {percent(bounds[1])})" if bounds else "")


def validated(scores: Entry) -> str:
    """For `status`."""
    shown = _within(scores["accuracy"], figures(scores)["accuracy_interval"])
    return f"{shown} of {scores['images']}" if scores["images"] else shown


def learned(result: Entry, costs: Text) -> Text:
    classes, images = result["classes"], result["images"]
    shown = ", ".join(classes[:12]) + (", ..." if len(classes) > 12 else "")
    on = "images, by cross-validation" if result["cross_validated"] else "validation images"
    accuracy = f"{_within(result['validation_accuracy'], result['accuracy_interval'])} on {result['measured_on']} {on}"
    further = [f"  Balanced  {_within(result['balanced_accuracy'], result['balanced_interval'])}"]
    if result["lopsided"]:
        accuracy, further = "not known: all but a handful of the images are of one class", []
    if result["unknown_rate"] is not None:
        unknown = _within(result["unknown_rate"], result["unknown_interval"])
        further.append(f"  Unknown   {unknown} of its own images, which a verdict rejects whatever their label")
    return [
        f"Learned {result['task']} from {sum(images.values())} images: {shown}",
        f"  Accuracy  {accuracy}",
        *further,
        f"  Filters   {_filters(result)}",
        *costs,
    ]


def _filters(result: Entry) -> str:
    trained, kept = result["filters"]["trained"], result["filters"]["kept"]
    if not trained:
        return "none trained" + ("; the Gaussian head answers" if result["head"] == "gaussian" else "")
    if result["head"] == "gaussian":
        return f"{trained} trained, but the Gaussian head was clearly better, and answers"
    return f"{trained} trained, {trained - kept} pruned, {kept} kept" + "; capacity expanded" * result["expanded"]


def scores(result: Entry, common: Text) -> Text:
    confusion, classes = result["confusion"], list(result["per_class"])
    columns = classes if len(classes) <= WIDEST_MATRIX else []
    rows = (
        (name, row["images"], percent(row["accuracy"]), *(confusion.get(name, {}).get(c, ".") for c in columns))
        for name, row in result["per_class"].items()
    )
    accuracy = _within(result["accuracy"], result["accuracy_interval"])
    balanced = _within(result["balanced_accuracy"], figures(result)["balanced_interval"])
    text: Text = [f"  Accuracy  {accuracy}", f"  Balanced  {balanced}"]
    text += [*common, "", Table(("Class", "Images", "Accuracy", *(f"as {name}" for name in columns)), rows)]
    mistakes = [(name, guess, n) for name, row in confusion.items() for guess, n in row.items() if guess != name]
    if mistakes and not columns:
        text += ["", Table(("Class", "Taken for", "Images"), sorted(mistakes, key=lambda row: -row[2])[:10], left=2)]
    return text
