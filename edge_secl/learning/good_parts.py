"""What is particular to learning a defect task: which images are good parts, and a size that does not squash them."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import log, sqrt
from pathlib import Path

from edge_secl.core.framing import Size
from edge_secl.core.names import natural_order, normal_name, some
from edge_secl.data.listing import Listing
from edge_secl.data.tree import is_zip, words
from edge_secl.errors import InputError
from edge_secl.model.structure import Task, Trunk
from edge_secl.settings import METHODS, Settings
from edge_secl.store.versions import Version
from edge_secl.tasks.defect.scoring import DEFECT, GOOD

TRUNK = "dinov2"
GOOD_NAMES = ("good", "ok", "pass", "normal")  # of a class that needs no --good
BAD_NAMES = ("bad", "defect", "defects", "defective", "ng", "nok", "fail", "reject", "abnormal", "anomaly")
HANDFUL = 20  # images
PROPORTIONS = (1, 4 / 3, 16 / 9, 2.5, 3.5, 5, 7)  # few, so that products share views
GRIDS = {"dinov2": (24, 14)}  # family → the cells along a square's side, and the pixels along a cell's
USUAL_GRID = (16, 16)


def loose_label(task_dir: str | os.PathLike[str], settings: Settings, versions: Sequence[Version]) -> str | None:
    """Only for a defect task do images need no class folder: they are good parts."""
    folder = Path(os.path.abspath(task_dir))  # noqa: PTH100 (a link keeps its own name)
    name = normal_name(settings.name or (folder.stem if is_zip(folder) else folder.name))
    old = [task.kind for task in versions[-1].contents.tasks if task.name == name] if versions else []
    return GOOD if (settings.kind or next(iter(old), None)) == "defect" else None


def kind_for(listing: Listing, settings: Settings, old: Task | None, method: str) -> str:
    """`old` is the task that is extended or replaced. MVTec's layout has splits, and only `good` to train on."""
    asked = settings.kind or ("defect" if settings.good else None)
    if not METHODS[method].frozen:
        if asked == "defect":
            raise InputError(f"A defect task needs a frozen trunk, and {method} moves it. Use another --store.")
        return "classes"
    if old and settings.extend:
        if asked not in (None, old.kind):
            raise InputError(
                f"{old.name!r} is of the kind {old.kind}, and --extend keeps that. Leave out --kind and --good, or "
                "learn it anew with --replace."
            )
        return old.kind
    trained = {sample.label.lower() for sample in listing.samples if sample.split == "train"}
    like_mvtec = trained == {GOOD} and listing.layout.startswith("split folders")
    return asked or ("defect" if like_mvtec else old.kind if old else "classes")


def usually_good(labels: Iterable[str]) -> set[str]:
    return {name for name in labels if name.lower() in GOOD_NAMES}


def good_classes(labels: set[str], given: str | Sequence[str] | None, where: str) -> set[str]:
    """Those of `labels` that are good parts: the `given` ones, else those with a usual name."""
    given = [given] if isinstance(given, str) else given or ()
    known = some(sorted(labels, key=natural_order), 20)
    if missing := [name for name in map(normal_name, given) if name not in labels]:
        raise InputError(f"--good {missing[0]} is no class of {where}. Choose from {known}.")
    good = set(map(normal_name, given)) or usually_good(labels)
    if not good:
        raise InputError(f"No class of {where} is called good. Give --good with one or more of {known}.")
    if not given:
        _require_clear([name for name in labels - good if set(words(name)) & set(GOOD_NAMES)], good, where)
    return good


def _require_clear(unclear: Iterable[str], good: set[str], where: str) -> None:
    """A good part that is taken for a bad one lowers the pass mark, so no folder is taken so on a guess."""
    if names := sorted(unclear, key=natural_order):
        options = " ".join(f"--good {shlex.quote(name)}" for name in sorted(good))
        raise InputError(
            f"It is unclear whether the parts in {some(names, 20)} of {where} are good or bad. Give --good for each "
            f"class of good parts, and all others count as bad. If only {some(sorted(good))} is good: {options}."
        )


def sorted_out(listing: Listing, settings: Settings) -> Listing:
    """With the classes `good` and `defect`. Bad parts are never learned, so they go to validation."""
    labels = {sample.label for sample in listing.samples if sample.split != "test"}
    alone = len(labels) == 1 and not (settings.good or settings.extend or min(labels).lower() in BAD_NAMES)
    if settings.extend and labels == {DEFECT}:
        raise InputError(
            "--extend takes in good parts, and this folder has only bad ones. Give them to `edge-secl teach --label "
            "defect`."
        )
    good = labels if alone else good_classes(labels, settings.good, listing.name)
    if not settings.good:  # a class that the user kept out of `train`, as MVTec's flaws are, is meant as a check
        trained = {sample.label for sample in listing.samples if sample.split == "train"}
        _require_clear([name for name in trained - good if name.lower() not in BAD_NAMES], good, listing.name)
    bad = sorted(labels - good, key=natural_order)
    taken = [f"Taken as bad parts, which can lower the pass mark: {some(bad, len(bad))}."] if bad else []
    samples = [
        replace(sample, label=GOOD)
        if sample.label in good
        else replace(sample, label=DEFECT, split="test" if sample.split == "test" else "val")
        for sample in listing.samples
    ]
    return with_masks_expected(replace(listing, samples=samples, warnings=[*listing.warnings, *taken]))


def with_masks_expected(listing: Listing) -> Listing:
    """Masks belong in a defect task's folder, so they are not reported as skipped."""
    masks = set(map(str, listing.masks))
    return replace(listing, skipped={path: why for path, why in listing.skipped.items() if path not in masks})


def handful(counts: Mapping[str, Mapping[str, int]]) -> str | None:
    """A warning, if a task of classes has one common class and too few other images to learn or measure them."""
    sizes = {name: row["train"] + row["val"] for name, row in counts.items()}
    common = max(sizes, key=sizes.__getitem__)
    rest = sum(sizes.values()) - sizes[common]
    if not 0 < rest < min(HANDFUL, sizes[common] / 4):
        return None
    return (
        f"Only {rest} images are not {common!r}. A task of classes will miss most parts that differ from those few, "
        f"whatever its accuracy. To find any flaw from the good parts, learn with "
        f"--kind defect --good {shlex.quote(common)}."
    )


def size_for(trunk: Trunk, part: Size) -> Size:
    """The area of the trunk's square, in the proportions nearest to the part's."""
    cells, pixels = GRIDS.get(trunk.family, USUAL_GRID)
    stretch = sqrt(min(PROPORTIONS, key=lambda ratio: abs(log(ratio * min(part) / max(part)))))
    long, short = pixels * round(cells * stretch), pixels * round(cells / stretch)
    return Size(long, short) if part.width >= part.height else Size(short, long)
