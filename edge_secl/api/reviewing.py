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
from edge_secl.core.threads import in_parallel
from edge_secl.data.listing import LAYOUT_HELP, Listing, Sample, list_task
from edge_secl.data.pixels import DecodingMemoryError, load_pixels
from edge_secl.device import memory
from edge_secl.errors import BudgetError, ImageError, InputError
from edge_secl.features.cache import Cache
from edge_secl.features.in_onnxruntime import frozen_in_onnxruntime
from edge_secl.learning import views
from edge_secl.learning.plan import Plan, Workload
from edge_secl.learning.planner import make_plans
from edge_secl.model.contents import Contents
from edge_secl.model.structure import POOLED, Model
from edge_secl.settings import METHODS, Settings
from edge_secl.store import Store
from edge_secl.tasks.classes.review import margins

HARD_BELOW = 0.8  # the share of labels that cross-validation agrees with
RUNNING_BYTES = 24 * memory.MIB  # that a thread may take to run the trunk on one image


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
    samples, count = listing.samples, len(_classes(listing.samples))
    model, framing = _view(target, listing, settings)
    decode_bytes, largest = listing.costliest(framing)
    scratch = Path(tempfile.gettempdir())
    plan = make_plans(Workload(model, len(samples), count, decode_bytes, str(largest)), settings, scratch)[0]

    with ExitStack() as files:
        pooled = Cache(files, scratch, np.arange(len(samples)), np.float16, {POOLED: model.shapes()[POOLED]})
        faults = _extract(model, listing, framing, plan, pooled, progress)
        memory.release()
        read = [sample for row, sample in enumerate(samples) if row not in faults]
        ids = {label: class_id for class_id, label in enumerate(_classes(read))}
        rows = np.array([row for row, sample in enumerate(samples) if row not in faults and sample.label in ids])
        margin, rival = margins(pooled, rows, np.array([ids[samples[row].label] for row in rows]), progress)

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
    skipped = found.skipped | {str(samples[row].source): fault for row, fault in faults.items()}
    result = {"task": listing.name, "images": len(rows), "suspects": suspects, "warnings": warnings}
    if sheet:
        _write_sheet(sheet, target, result, doubted, framing)
    return result | {"skipped": list(skipped), "skip_reasons": skipped}


def _classes(samples: list[Sample]) -> list[str]:
    counts = Counter(sample.label for sample in samples)
    classes = sorted((label for label, count in counts.items() if count > 1), key=natural_order)
    if len(classes) < 2:
        raise InputError(
            f"review needs two classes, each with two images or more that can be read. {LAYOUT_HELP} "
            "Among good parts alone, `edge-secl learn --kind defect` lists those that look defective."
        )
    return classes


def _view(store: Store, listing: Listing, settings: Settings) -> tuple[Model, Framing]:
    """What the options leave out is as in the task of the folder's name or, without one, as `learn` would have it."""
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
    return model, replace(model.view.framing, region=views.region_for(listing, settings, task))


def _extract(
    model: Model, listing: Listing, framing: Framing, plan: Plan, pooled: Cache, progress: Progress
) -> dict[int, str]:
    """Fill `pooled`, and return why each of the other rows could not be read."""
    frozen, costliest = frozen_in_onnxruntime(model, []), listing.decode_cost(framing)
    memory.release()
    room = plan.budget - memory.resident()  # decoding goes on beside the trunk, so it has only what that leaves
    threads = max(1, min(plan.threads, room // (costliest + RUNNING_BYTES)))
    allowance = max(0, room // threads - RUNNING_BYTES)
    faults: dict[int, str] = {}

    def work(row: int) -> None:
        try:
            pixels = load_pixels(listing.samples[row].source, framing, memory=allowance)
        except DecodingMemoryError as error:
            raise BudgetError(f"{listing.samples[row].source}: {error}") from error
        except ImageError as error:
            faults[row] = str(error)
        else:
            pooled.write(np.array([row]), frozen(pixels[None]))

    for done, _ in enumerate(in_parallel(work, range(len(listing.samples)), threads), 1):
        progress("Running the trunk", done, len(listing.samples))
    return dict(sorted(faults.items()))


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
