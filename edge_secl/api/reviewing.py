"""`review`: the images of a folder whose labels are probably wrong."""

import os
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from edge_secl.api import sheets
from edge_secl.core.framing import Framing
from edge_secl.core.names import natural_order, normal_name, some
from edge_secl.core.progress import Progress, silent
from edge_secl.data.labels.listing import LAYOUT_HELP, Listing, Sample, list_task
from edge_secl.data.labels.samples import GOOD_PARTS_HELP
from edge_secl.device.memory import Meter
from edge_secl.errors import InputError
from edge_secl.kinds.review import margins
from edge_secl.learning import views
from edge_secl.learning.extraction import Extractor
from edge_secl.learning.pictures import Pictures
from edge_secl.model.contents import Contents
from edge_secl.model.structure import Task
from edge_secl.settings import DEFAULT_KIND, METHODS, Settings
from edge_secl.store import Store

HARD_BELOW = 0.8  # if cross-validation agrees with a smaller share of the labels, the user is warned


def review(
    task_dir: str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    videos: bool = False,
    output: str | os.PathLike[str] | None = None,
    trunk: str | os.PathLike[str] | None = None,
    size: int | str | tuple[int, int] | None = None,
    region: str | tuple[int, int, int, int] | None = None,
    pixel_min: int | None = None,
    pixel_max: int | None = None,
    memory_budget: str | int | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Cross-validate every image, whatever its split. `suspects` are the lines of `review --json`, worst first.

    The store need not exist, and is only read, for the view. `output` is where to write a contact sheet.
    """
    settings = Settings(
        name=name,
        trunk=None if trunk is None else os.fspath(trunk),
        size=size,
        region=region,
        pixel_min=pixel_min,
        pixel_max=pixel_max,
        memory_budget=memory_budget,
        head="gaussian",
        device="cpu",
    )
    target = Store(store)
    sheet = None if output is None else sheets.checked_path(output, target)
    found = list_task(task_dir, labels, videos=videos)
    listing = Listing(found.name, found.layout, [replace(sample, split="train") for sample in found.samples])
    samples, pictures = listing.samples, _pictures(target, listing, settings)
    scratch = Store(tempfile.gettempdir())  # only a place for the caches
    with ExitStack() as files, Meter() as meter:
        plan = pictures.plans(scratch.path)[0]
        run = pictures.read(files, Task(listing.name, "", DEFAULT_KIND), plan, scratch, meter, progress)
        features = files.enter_context(Extractor(run)).features(pictures.model, plan)
        meter.begin("fit")
        read = [samples[row] for row in run.dataset.train]
        ids = {label: class_id for class_id, label in enumerate(_classes(read))}
        rows = np.array([row for row in run.dataset.train if samples[row].label in ids])
        margin, rival = margins(features.pooled, rows, np.array([ids[samples[row].label] for row in rows]), progress)

    worst, classes = np.argsort(margin, kind="stable")[: np.count_nonzero(margin < 0)], list(ids)
    doubted = [samples[rows[i]] for i in worst]
    suspects = [
        {"path": str(sample.source), "label": sample.label, "suggested": classes[rival[i]], "margin": float(margin[i])}
        for sample, i in zip(doubted, worst, strict=True)
    ]
    warnings = list(found.warnings)
    if lone := [sample for sample in read if sample.label not in ids]:
        warnings.append(
            f"These classes have one image, which cannot be checked: {some(sample.label for sample in lone)}. "
            "See whether the name is mistyped."
        )
    if len(suspects) > (1 - HARD_BELOW) * len(rows):
        warnings.append(
            "These classes are hard to tell apart, or have few images, so many suspects will be labelled rightly. "
            "Look at the first ones."
        )
    skipped = found.skipped | run.dataset.skipped
    result = {"task": listing.name, "images": len(rows), "suspects": suspects, "warnings": warnings}
    if sheet:
        _write_sheet(sheet, target, result, doubted, pictures.framing)
    return result | {"skipped": list(skipped), "skip_reasons": skipped}


def _classes(samples: list[Sample]) -> list[str]:
    counts = Counter(sample.label for sample in samples)
    classes = sorted((label for label, count in counts.items() if count > 1), key=natural_order)
    if len(classes) < 2:
        raise InputError(
            f"review needs two classes, each with two images or more that can be read. {LAYOUT_HELP} "
            f"{GOOD_PARTS_HELP} `learn` then lists those that look flawed."
        )
    return classes


def _pictures(store: Store, listing: Listing, settings: Settings) -> Pictures:
    """The pictures to review. Options that were left out follow the task of the same name, or else `learn`."""
    _classes(listing.samples)  # report too few classes before the trunk is loaded
    contents = store.contents() if store.exists() or settings.name is not None else Contents()
    name = normal_name(listing.name if settings.name is None else settings.name)
    task = contents.task(name) if name in contents.order or settings.name is not None else None
    if contents.models and not METHODS[contents.method].frozen:
        contents = Contents()
    elif task:
        contents = Contents((contents.model_of(name),), (name,))
    model = views.model_for(contents, settings)
    if not model.trunk.pooled:
        raise InputError(f"review trains nothing, so it cannot use --trunk {model.trunk.name}. Give a pretrained one.")
    region, classes = views.region_for(listing, settings, task), tuple({x.label: None for x in listing.samples})
    return Pictures(listing, model, DEFAULT_KIND, settings, region, classes=classes, lenient=True)


def _write_sheet(path: Path, store: Store, result: dict[str, Any], doubted: list[Sample], framing: Framing) -> None:
    cards = [
        sheets.Card(
            suspect["path"],
            partial(sheets.thumbnail, sample.source, framing),
            {"Labelled": suspect["label"], "Looks like": suspect["suggested"]},
        )
        for sample, suspect in zip(doubted, result["suspects"], strict=True)
    ]
    note = f"{len(cards)} of {result['images']} images look more like another class than their own, the worst first."
    sheets.write_sheet(path, store, f"Labels to check in {result['task']}", [note, *result["warnings"]], cards)
