"""One `learn`, top to bottom: validate → plan → read → extract → train → fit → commit."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from edge_secl.core.names import natural_order
from edge_secl.core.progress import Progress
from edge_secl.data.labels.boxes.listing import list_any
from edge_secl.data.labels.listing import Listing
from edge_secl.data.splits.scan import Dataset
from edge_secl.device.jetson import EnergyMeter, Thermostat
from edge_secl.device.memory import Meter
from edge_secl.features import light
from edge_secl.kinds.kind import kind_named
from edge_secl.learning import preview, replacing
from edge_secl.learning.pictures import Pictures
from edge_secl.learning.plan import Plan, Strategy
from edge_secl.learning.results import DryRun, Learned
from edge_secl.learning.run import Run
from edge_secl.learning.steps import first_that_works
from edge_secl.learning.training import Trainer
from edge_secl.learning.validation import Start, name_for, output_for, validate
from edge_secl.model.structure import Model, Task
from edge_secl.settings import METHODS, Settings
from edge_secl.store import Store
from edge_secl.store.versions import Verb, Version
from edge_secl.trunks import capacity

ROUGH_BELOW = 30  # images that a task was measured on
HARMFUL = 0.02  # an estimated fall in an earlier task's accuracy that earns a warning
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
        listing = images if isinstance(images, Listing) else _listed(images, settings, seen)
        start = validate(seen, settings, listing)
        name, pictures = start.name, _pictures(listing, start, settings)
        plans = pictures.plans(store.path)
        if settings.dry_run:
            if settings.preview and not isinstance(images, Listing):
                preview.check_target(Path(settings.preview), Path(images))
            dataset = pictures.scanned(plans[0], progress)
            _begun(start, seen, dataset, pictures)  # for its refusals
            if settings.preview:
                preview.write_preview(Path(settings.preview), pictures.listing, dataset, pictures.framing)
            return DryRun.of(start, listing, dataset, plans[0])

        if not locked:
            files.enter_context(store.writing(after=seen))
        if plans[0].strategy is Strategy.BLOCK:  # a new trunk's weights would lie in memory beside torch
            model = store.set_down(start.model)
            start = replace(start, model=model, before=replace(start.before, layers=model.layers))
            pictures = replace(pictures, model=model)
        trainer = files.enter_context(Trainer(meter))
        if plans[0].estimate.torch_first:
            meter.budget = plans[0].budget
            trainer.start()
        run = pictures.read(files, Task(name, "", start.kind), plans[0], store, meter, Thermostat().pausing(progress))
        dataset, task = run.dataset, _begun(start, seen, run.dataset, pictures)
        for warning in (*start.notes, *dataset.warnings, *plans[0].notes):
            warn(warning)

        run = replace(run, task=task, replaced=start.contents.task(name) if settings.replace else None)
        model, plan, fitted = first_that_works(plans, start.model, run, trainer)

        meter.begin("commit")
        measured: dict[str, Any] = {"peak_mib": meter.peak_mib, "seconds": round(time.monotonic() - started, 2)}
        if not settings.extend:
            measured["usual"] = {**model.task(name).record.usual, "light": _usual_light(run)}
            model = _finished(model, task, start, plan, measured | {"energy_joules": energy.joules})
        verb = Verb.EXTEND if settings.extend else Verb.REPLACE if settings.replace else Verb.LEARN
        contents = store.commit(start.contents.with_model(model), verb, name)
        store.checkpoint_path.unlink(missing_ok=True)

    warnings = [*start.notes, *dataset.warnings, *plan.notes, *fitted.notes, *replacing.notes(task, fitted)]
    warnings += filter(None, [METHODS[model.method].note])
    warnings += _damage_warnings(model.task(name).record.damage or {})
    measured_on = model.task(name).record.validation.get("images", 0)
    if not pictures.classes and measured_on < ROUGH_BELOW:
        warnings.append(
            f"The task was measured on only {measured_on} images, so accuracy, confidence and `unknown` are rough. "
            "More images make them firm."
        )
    learned = Learned.of(contents, run, plan, round(time.monotonic() - started, 2), energy.joules, warnings)
    found = fitted.suspects.items()
    suspects = [{"path": str(listing.samples[i].source), "number": i + 1, "score": score} for i, score in found]
    return replace(learned, suspects=suspects, lesson=fitted.lesson)


def _damage_warnings(damage: Mapping[str, float | None]) -> list[str]:
    remedy = "Run `eval` on its pictures, and `rollback` if it fell too far."
    return [
        f"The store keeps too little of {name} to estimate how far its accuracy fell. {remedy}"
        if fall is None
        else f"The accuracy of {name} is estimated to have fallen by {100 * fall:.0f} points. {remedy}"
        for name, fall in damage.items()
        if fall is None or fall >= HARMFUL
    ]


def _listed(task_dir: str | os.PathLike[str], settings: Settings, versions: list[Version]) -> Listing:
    """As the kind that is asked for reads it, or that of the task which it is to extend or replace."""
    name = name_for(task_dir, settings)
    old = [task.kind for version in versions[-1:] for task in version.contents.tasks if task.name == name]
    if (kind := settings.kind or next(iter(old), None)) or settings.good:
        return kind_named(kind).list_task(task_dir, settings)
    return list_any(task_dir, settings.labels, videos=settings.videos)


def _pictures(listing: Listing, start: Start, settings: Settings) -> Pictures:
    kind = kind_named(start.kind)
    listing, classes, maps = kind.to_learn(listing, settings), kind.classes, kind.maps(start.model)
    if settings.extend:
        trained = {sample.label for sample in listing.samples if sample.split == "train"}
        classes = classes or tuple(sorted(trained, key=natural_order))
        maps = kind.lesson_maps(start.model.task(start.name))
    pictures = Pictures(listing, start.model, start.kind, settings, start.region, start.variation, maps, classes)
    old = start.model.task(start.name) if settings.extend else None
    outline = kind.outline(listing, start.model, start.region, old)
    return replace(pictures, lesson=settings.extend, nudged=not old or old.nudged, outline=outline)


def _begun(start: Start, versions: list[Version], dataset: Dataset, pictures: Pictures) -> Task:
    """The task before it has parameters. What its kind doubts of the pictures joins their warnings."""
    settings, listing = pictures.settings, pictures.listing
    dataset.warnings.extend(kind_named(start.kind).too_fine(listing, dataset, pictures.framing))
    if not settings.extend:
        dataset.warnings.extend(kind_named(start.kind).doubts(dataset))
    task = Task(start.name, output_for(start.name, versions), start.kind, dataset.classes)
    return replacing.successor(start.contents.task(start.name), task, listing.objects) if settings.replace else task


def _usual_light(run: Run) -> dict[str, Any]:
    """By class, unless the kind's classes are fixed: it then learns one kind of thing."""
    data, one = run.dataset, kind_named(run.task.kind).classes
    return light.measured(run.pixels, data.train, ["" if one else data.classes[x] for x in data.labels[data.train]])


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
