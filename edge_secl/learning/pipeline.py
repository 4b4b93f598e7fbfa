"""One `learn`, top to bottom: validate → plan → read → extract → train → fit → commit."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from edge_secl.core.framing import Framing
from edge_secl.core.names import natural_order
from edge_secl.core.progress import Progress
from edge_secl.data.listing import Listing, list_task
from edge_secl.data.scan import Dataset, scan
from edge_secl.device.jetson import EnergyMeter, Thermostat
from edge_secl.device.memory import Meter
from edge_secl.features.cache import Cache, Redecoded
from edge_secl.learning import good_parts, lessons, preview, replacing
from edge_secl.learning.plan import Plan, Workload
from edge_secl.learning.planner import make_plans
from edge_secl.learning.results import DryRun, Learned
from edge_secl.learning.run import Run
from edge_secl.learning.steps import first_that_works
from edge_secl.learning.validation import Start, output_for, validate
from edge_secl.learning.views import own_proportions
from edge_secl.model.structure import Model, Task
from edge_secl.settings import METHODS, Settings
from edge_secl.store import Store
from edge_secl.store.versions import Verb, Version
from edge_secl.tasks.defect.scoring import CLASSES
from edge_secl.tasks.kinds import KINDS
from edge_secl.tasks.lesson import lesson_maps
from edge_secl.trunks import capacity

ROUGH_BELOW = 30  # validation images
LOCK_SECONDS = 10.0  # the wait for another writer, which outlasts a lesson


def learn(
    images: str | os.PathLike[str] | Listing,
    settings: Settings,
    store: Store,
    progress: Progress,
    warn: Callable[[str], None],
) -> Learned | DryRun:
    started = time.monotonic()
    with ExitStack() as files, Meter() as meter, EnergyMeter() as energy:
        if locked := store.exists() and not settings.dry_run:  # now, or a lesson could come between plan and commit
            files.enter_context(store.writing(wait=LOCK_SECONDS))
        seen = store.versions()
        if isinstance(images, Listing):
            listing = images
        else:
            loose = good_parts.loose_label(images, settings, seen)
            listing = list_task(images, settings.labels, loose, videos=settings.videos)
        start = validate(seen, settings, listing)
        if start.kind == "defect":
            listing = good_parts.sorted_out(listing, settings)
        name, model, framing = start.name, start.model, replace(start.model.view.framing, region=start.region)

        used = [row for row, sample in enumerate(listing.samples) if sample.split != "test"]
        decode_bytes, largest = listing.costliest(framing)
        work = Workload(model, len(used), len({listing.samples[row].label for row in used}), decode_bytes, str(largest))
        maps = tuple(lesson_maps(model.task(name))) if settings.extend else KINDS[start.kind].maps(model)
        copies = start.variation.copies if start.variation else 1
        plans = make_plans(replace(work, kind=start.kind, maps=maps, copies=copies), settings, store.path)
        if settings.dry_run:
            if settings.preview and not isinstance(images, Listing):
                preview.check_target(Path(settings.preview), Path(images))
            dataset = _read(listing, start, framing, settings, plans[0], None, progress)
            _task(start, seen, dataset, settings)  # for its refusals
            if settings.preview:
                preview.write_preview(Path(settings.preview), listing, dataset, framing)
            return DryRun.of(start, listing, dataset, plans[0])

        if not locked:
            files.enter_context(store.writing(after=seen))
        meter.budget, progress = plans[0].budget, Thermostat().pausing(progress)
        meter.begin("read")
        shapes = {"image": framing.shape}
        cache = Cache(files, store.path, np.array(used, int), np.uint8, shapes) if plans[0].cache_pixels else None
        dataset = _read(listing, start, framing, settings, plans[0], cache, progress)
        pixels = cache or Redecoded([s.source for s in listing.samples], framing)
        task = _task(start, seen, dataset, settings)
        for warning in (*start.notes, *dataset.warnings, *plans[0].notes):
            warn(warning)

        proportions = own_proportions(listing, start.variation, start.region)
        run = Run(task, dataset, pixels, settings, store, meter, progress, start.variation, proportions)
        model, plan, fitted = first_that_works(plans, model, run)

        meter.begin("commit")
        measured = {"peak_mib": meter.peak_mib, "seconds": round(time.monotonic() - started, 2)}
        if not settings.extend:
            model = _finished(model, task, start, plan, measured | {"energy_joules": energy.joules})
        verb = Verb.EXTEND if settings.extend else Verb.REPLACE if settings.replace else Verb.LEARN
        contents = store.commit(start.contents.with_model(model), verb, name)
        store.checkpoint_path.unlink(missing_ok=True)

    warnings = [*start.notes, *dataset.warnings, *plan.notes, *fitted.notes, *replacing.notes(task)]
    warnings += filter(None, [METHODS[model.method].note])
    if fitted.unlike:
        warnings.append(lessons.unlike_warning(name, [str(listing.samples[i].source) for i in fitted.unlike]))
    if start.kind == "classes" and not settings.extend and len(dataset.val) < ROUGH_BELOW:
        warnings.append(
            f"Only {len(dataset.val)} images were left for validation, so accuracy, confidence and `unknown` are "
            "rough. More images make them firm."
        )
    learned = Learned.of(contents, run, plan, round(time.monotonic() - started, 2), energy.joules, warnings)
    suspects = [{"path": str(listing.samples[i].source), "score": score} for i, score in fitted.suspects.items()]
    lesson = {"images": fitted.taught, "right": fitted.right} if settings.extend else None
    return replace(learned, suspects=suspects, lesson=lesson)


def _read(
    listing: Listing,
    start: Start,
    framing: Framing,
    settings: Settings,
    plan: Plan,
    cache: Cache | None,
    progress: Progress,
) -> Dataset:
    model = start.model
    given: tuple[str, ...] = CLASSES if start.kind == "defect" else ()
    if settings.extend and not given:  # a lesson holds nothing out
        given = tuple(
            sorted({sample.label for sample in listing.samples if sample.split == "train"}, key=natural_order)
        )
    dataset = scan(
        listing,
        framing,
        seed=settings.seed,
        fewest_classes=1 if model.method == "sparsegrow" and model.tasks else 2,
        given=given,
        lesson=settings.extend,
        threads=plan.threads,
        memory=plan.estimate.decode_bytes,
        keep=(lambda i, image: cache.write(np.array([i]), {"image": image[None]})) if cache else None,
        progress=progress,
    )
    if start.kind == "classes" and not settings.extend and (warning := good_parts.handful(dataset.counts)):
        dataset.warnings.append(warning)
    return dataset


def _task(start: Start, versions: list[Version], dataset: Dataset, settings: Settings) -> Task:
    task = Task(start.name, output_for(start.name, versions), dataset.classes, kind=start.kind)
    return replacing.successor(start.contents.task(start.name), task) if settings.replace else task


def _finished(model: Model, begun: Task, start: Start, plan: Plan, measured: dict[str, Any]) -> Model:
    """Complete the task's record, where its method has not. What it had when it was `begun` stays."""

    def rise(now: tuple[int, ...], then: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(max(0, a - b) for a, b in zip_longest(now, then, fillvalue=0))

    task, before, summary = model.task(start.name), start.before, plan.summary()
    if task.record.head == "gaussian" and before.trunk.outputs:
        model = replace(model, capacity=before.capacity)  # room made for a block that was not kept is not needed
    record = replace(
        task.record,
        trained=task.record.trained or (0,) * len(capacity.capacity(model)),
        kept=task.record.kept or rise(capacity.important(model), capacity.important(before)),
        added=task.record.added or rise(capacity.capacity(model), capacity.capacity(before)),
        device=plan.device,
        budget_mib=summary["budget_mib"],
        planned_mib=summary["peak_mib"],
        **measured,
    )
    task = replace(task, threshold=begun.threshold, pass_mark=begun.pass_mark or task.pass_mark)
    return model.with_task(replace(task, record=record, region=start.region, variation=start.variation))
