"""What `learn` and `eval` say of a task of classes."""

import shlex
from collections.abc import Mapping

from edge_secl.core.text import Table, Text, percent
from edge_secl.kinds.kind import Entry

HANDFUL = 20  # images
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


def learned(result: Entry, costs: Text) -> Text:
    classes, images = result["classes"], result["images"]
    shown = ", ".join(classes[:12]) + (", ..." if len(classes) > 12 else "")
    accuracy = (
        f"{percent(result['validation_accuracy'])} on {images['val']} validation images "
        f"({percent(result['balanced_accuracy'])} balanced)"
    )
    if result["lopsided"]:
        accuracy = "not known: all but a handful of the images are of one class"
    return [
        f"Learned {result['task']} from {sum(images.values())} images: {shown}",
        f"  Accuracy  {accuracy}",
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
    text: Text = [f"  Accuracy  {percent(result['accuracy'])} ({percent(result['balanced_accuracy'])} balanced)"]
    text += [*common, "", Table(("Class", "Images", "Accuracy", *(f"as {name}" for name in columns)), rows)]
    mistakes = [(name, guess, n) for name, row in confusion.items() for guess, n in row.items() if guess != name]
    if mistakes and not columns:
        text += ["", Table(("Class", "Taken for", "Images"), sorted(mistakes, key=lambda row: -row[2])[:10], left=2)]
    return text
