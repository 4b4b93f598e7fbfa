"""One `learn`, top to bottom: read → plan → extract → train → fit → commit → export. No torch is imported here."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from edge_secl.core.progress import Progress, silent
from edge_secl.data.listing import Listing, list_task
from edge_secl.data.scan import Dataset, survey
from edge_secl.device.jetson import EnergyMeter, Thermostat
from edge_secl.device.memory import Meter
from edge_secl.features.cache import Cache, Redecoded, Rows
from edge_secl.learning.plan import Plan, Workload, make_plans
from edge_secl.learning.results import DryRun, Learned
from edge_secl.learning.steps import Steps
from edge_secl.learning.validation import admit, output_for
from edge_secl.model.structure import Model
from edge_secl.settings import METHODS, Settings
from edge_secl.store import Store
from edge_secl.trunks import capacity

ROUGH_BELOW = 30  # validation images


def learn(
    task_dir: str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    progress: Progress = silent,
    warn: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> Learned | DryRun:
    """Learn the images in `task_dir` as a task. `options` are the command's, as `Settings` names them.

    `warn` hears those of the result's warnings that are known before training.
    """
    started = time.monotonic()
    if options.get("trunk"):
        options["trunk"] = os.fspath(options["trunk"])
    settings, target = Settings(**options), Store(store)
    with ExitStack() as files, Meter() as meter, EnergyMeter() as energy:
        listing = list_task(task_dir)
        seen = target.versions()
        name, before, model = admit(seen, settings, listing.name)
        used = [sample for sample in listing.samples if sample.split != "test"]
        decode_bytes, largest = listing.costliest(model.size)
        work = Workload(model, len(used), len({s.label for s in used}), decode_bytes, str(largest))
        plans = make_plans(work, settings, target.path)
        if settings.dry_run:
            return DryRun.of(name, listing, _survey(listing, model, settings, plans[0], None, progress), plans[0])

        files.enter_context(target.writing(after=seen))
        meter.budget, progress = plans[0].budget, Thermostat().pausing(progress)
        meter.begin("read")
        pixels, images = _read(listing, model, settings, plans[0], files, target.path, progress)
        for warning in (*images.warnings, *plans[0].notes):
            warn(warning)
        steps = Steps(model, name, output_for(name, seen), images, pixels, settings, target, meter, progress)
        model, plan = steps.first_that_fits(plans)

        meter.begin("commit")
        measured = {"peak_mib": meter.peak_mib, "seconds": round(time.monotonic() - started, 2)}
        model = _with_record(model, before, name, plan, measured | {"energy_joules": energy.joules})
        verb = "extend" if settings.extend else "replace" if settings.replace else "learn"
        model = target.commit(model, f"{verb} {name}")
        target.checkpoint_path.unlink(missing_ok=True)

    warnings = [*images.warnings, *plan.notes, *steps.notes, *filter(None, [METHODS[model.method].note])]
    if len(images.val) < ROUGH_BELOW:
        warnings.append(
            f"Only {len(images.val)} images were left for validation, so accuracy, confidence and `unknown` are "
            "rough. More images make them firm."
        )
    seconds = round(time.monotonic() - started, 2)
    return Learned.of(model, name, target, images, plan, meter, seconds, energy.joules, warnings)


def _survey(
    listing: Listing, model: Model, settings: Settings, plan: Plan, cache: Cache | None, progress: Progress
) -> Dataset:
    return survey(
        listing,
        model.size,
        model.pixel_max,
        seed=settings.seed,
        fewest_classes=1 if settings.extend or (model.method == "sparsegrow" and model.tasks) else 2,
        threads=plan.threads,
        memory=plan.decode_bytes,
        keep=(lambda i, image: cache.write(np.array([i]), {"image": image[None]})) if cache else None,
        progress=progress,
    )


def _read(
    listing: Listing, model: Model, settings: Settings, plan: Plan, files: ExitStack, folder: Path, progress: Progress
) -> tuple[Rows, Dataset]:
    cache = None
    if plan.cache_pixels:
        rows = np.flatnonzero([sample.split != "test" for sample in listing.samples])
        cache = Cache(files, folder, rows, np.uint8, {"image": (model.size, model.size, 3)})
    images = _survey(listing, model, settings, plan, cache, progress)
    return cache or Redecoded([sample.source for sample in listing.samples], model.size, model.pixel_max), images


def _with_record(model: Model, before: Model, name: str, plan: Plan, measured: dict[str, Any]) -> Model:
    """Note, by level, the filters that the task trained, kept and added; a method may say so itself."""

    def rise(now: tuple[int, ...], then: tuple[int, ...]) -> list[int]:
        return [max(0, a - b) for a, b in zip_longest(now, then, fillvalue=0)]

    task = model.task(name)
    if task.record["head"] == "gaussian" and before.layers:
        model = replace(model, capacity=before.capacity)  # room made for a block that was not kept is not needed
    levels = {
        "trained": [0] * len(capacity.capacity(model)),
        "kept": rise(capacity.important(model), capacity.important(before)),
        "added": rise(capacity.capacity(model), capacity.capacity(before)),
    }
    facts = {
        "device": plan.device,
        "budget_mib": plan.summary()["budget_mib"],
        "planned_mib": plan.summary()["peak_mib"],
    }
    return model.with_task(replace(task, record={**levels, **task.record, **facts, **measured}))
