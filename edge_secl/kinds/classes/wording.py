"""What `learn` and `eval` say of a task of classes."""

import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from edge_secl.core.text import RANGES, Step, Table, Text, listed, percent, percent_within
from edge_secl.kinds.kind import Entry
from edge_secl.kinds.tuning import interval

HANDFUL = 20  # fewer images than this outside the commonest class are too few to measure
# Under cross-validation each image also trains the other folds, so the errors are not independent. For the confidence
# interval, such an image counts as this much of a fresh one.
FOLDED_WORTH = 0.5
WIDEST_MATRIX = 12  # classes; with more, the commonest mistakes are listed instead
UNEVEN = 0.005  # the gap between plain and balanced accuracy from which `learn` shows both

NEXT_STEPS = (
    Step("Ask about a photo", "predict PHOTO --task {task}"),
    Step("Test it on other photos", "eval {images} --name {task}"),
    Step("Correct a wrong answer", "teach PHOTO --task {task} --label CLASS"),
)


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
    # A mean over classes of unequal size is as certain as a plain mean over this many images.
    evenly = len(sizes) ** 2 / sum(1 / size for size in sizes) if sizes else 0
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


def validated(scores: Entry) -> str:
    """The accuracy that `learn` measured, for `status`."""
    shown = percent_within(scores["accuracy"], figures(scores)["accuracy_interval"])
    return f"{shown} of {scores['images']} right" if scores["images"] else shown


def learned(result: Entry) -> Text:
    accuracy, balanced = result["validation_accuracy"], result["balanced_accuracy"]
    text: Text = [f"Learned {result['task']} from {sum(result['images'].values())} images: {listed(result['classes'])}"]
    if result["lopsided"]:
        text.append("  Accuracy  not known: all but a handful of the images are of one class")
    else:
        tested = f"on {result['measured_on']} images, each tested without having been learned"
        text.append(f"  Accuracy  {percent_within(accuracy, result['accuracy_interval'])} {tested}")
        if balanced is not None and abs(balanced - accuracy) >= UNEVEN:
            text.append(_balanced(balanced, result["balanced_interval"]))
    if result["unknown_rate"] is not None:
        unknown = percent_within(result["unknown_rate"], result["unknown_interval"])
        text.append(f'  Unknown   {unknown} of images like these will be called "unknown" by mistake')
    for name, fall in (result["damage"] or {}).items():
        lost = "an unknown number of" if fall is None else f"about {100 * fall:.1f}"
        text.append(f"  Damage    {name} has lost {lost} points of accuracy")
    return [*text, f"  {RANGES}"]


def _balanced(share: float | None, bounds: Sequence[float] | None) -> str:
    return f"  Balanced  {percent_within(share, bounds)} when each class counts the same, however many images it has"


def scores(result: Entry, common: Text) -> Text:
    confusion, classes = result["confusion"], list(result["per_class"])
    columns = classes if len(classes) <= WIDEST_MATRIX else []
    rows = (
        (name, row["images"], percent(row["accuracy"]), *(confusion.get(name, {}).get(c, ".") for c in columns))
        for name, row in result["per_class"].items()
    )
    text: Text = [
        f"  Accuracy  {percent_within(result['accuracy'], result['accuracy_interval'])}",
        _balanced(result["balanced_accuracy"], figures(result)["balanced_interval"]),
    ]
    text += [*common, "", Table(("Class", "Images", "Accuracy", *(f"as {name}" for name in columns)), rows)]
    mistakes = [(name, guess, n) for name, row in confusion.items() for guess, n in row.items() if guess != name]
    if mistakes and not columns:
        text += ["", Table(("Class", "Taken for", "Images"), sorted(mistakes, key=lambda row: -row[2])[:10], left=2)]
    return text
