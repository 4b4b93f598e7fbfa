"""One `learn`, top to bottom: read → plan → extract → train → fit → commit → export. No torch is imported here."""

import hashlib
import os
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from edge_secl import extension, heads, training
from edge_secl.admission import admit, output_for
from edge_secl.cache import Cache, Redecoded, Rows
from edge_secl.data.listing import Listing, list_task
from edge_secl.data.survey import Survey, survey
from edge_secl.device.jetson import EnergyMeter, Thermostat
from edge_secl.device.memory import Meter
from edge_secl.device.plan import Plan, Workload, make_plans
from edge_secl.errors import BudgetError
from edge_secl.features import Features, batches, frozen_in_onnxruntime, task_logits
from edge_secl.model import blueprint, capacity
from edge_secl.model.structure import Model, Task
from edge_secl.progress import Progress, silent
from edge_secl.results import DryRun, Learned
from edge_secl.settings import METHODS, Settings
from edge_secl.store import Store

ROUGH_BELOW = 30  # validation images
CPU_BATCH = 4  # more makes onnxruntime no faster


def learn(
    task_dir: str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    progress: Progress = silent,
    **options: Any,
) -> Learned | DryRun:
    """Learn the images in `task_dir` as a task. `options` are the command's, as `Settings` names them."""
    started = time.monotonic()
    if options.get("trunk"):
        options["trunk"] = os.fspath(options["trunk"])
    settings, target = Settings(**options), Store(store)
    with ExitStack() as files, Meter() as meter, EnergyMeter() as energy:
        listing = list_task(task_dir)
        seen = target.versions()
        name, before, model = admit(seen, settings, listing.name)
        used = [sample for sample in listing.samples if sample.split != "test"]
        work = Workload(model, len(used), len({s.label for s in used}), listing.decode_cost(model.size))
        plans = make_plans(work, settings, target.path)
        if settings.dry_run:
            return DryRun.of(name, listing, _survey(listing, model, settings, plans[0], None, progress), plans[0])

        files.enter_context(target.writing(after=seen))
        meter.budget, progress = plans[0].budget, Thermostat().pausing(progress)
        meter.begin("read")
        pixels, images = _read(listing, model, settings, plans[0], files, target.path, progress)
        run = _Run(model, name, output_for(name, seen), images, pixels, settings, target, meter, progress)
        model, plan = run.first_that_fits(plans)

        meter.begin("commit")
        measured = {"peak_mib": meter.peak_mib, "seconds": round(time.monotonic() - started, 2)}
        model = _with_record(model, before, name, plan, measured | {"energy_joules": energy.joules})
        verb = "extend" if settings.extend else "replace" if settings.replace else "learn"
        model = target.commit(model, f"{verb} {name}")
        target.checkpoint_path.unlink(missing_ok=True)

    warnings = [*images.warnings, *plan.notes, *run.notes, *filter(None, [METHODS[model.method].note])]
    if len(images.val) < ROUGH_BELOW:
        warnings.append(
            f"Only {len(images.val)} images were left for validation, so accuracy, confidence and `unknown` are "
            "rough. More images make them firm."
        )
    seconds = round(time.monotonic() - started, 2)
    return Learned.of(model, name, target, images, plan, meter, seconds, energy.joules, warnings)


def _survey(
    listing: Listing, model: Model, settings: Settings, plan: Plan, cache: Cache | None, progress: Progress
) -> Survey:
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
) -> tuple[Rows, Survey]:
    cache = None
    if plan.cache_pixels:
        rows = np.flatnonzero([sample.split != "test" for sample in listing.samples])
        cache = Cache(files, folder, rows, np.uint8, {"image": (model.size, model.size, 3)})
    images = _survey(listing, model, settings, plan, cache, progress)
    return cache or Redecoded([sample.source for sample in listing.samples], model.size, model.pixel_max), images


@dataclass
class _Run:
    """The steps from decoded images to a model with the task in it."""

    model: Model
    name: str
    output: str
    images: Survey
    pixels: Rows
    settings: Settings
    store: Store
    meter: Meter
    progress: Progress
    notes: tuple[str, ...] = ()
    _filled: Features | None = None  # kept when training fails, so that a step down need not run the trunk again

    def first_that_fits(self, plans: list[Plan]) -> tuple[Model, Plan]:
        with ExitStack() as files:
            for plan in plans:
                try:
                    return self._learn(plan, files), plan
                except (training.OutOfMemory, MemoryError):
                    self.notes = ("Memory ran short during training, so it went on with a smaller plan.",)
        raise BudgetError(
            f"Memory ran short even with the smallest plan, under a budget of {plans[0].budget >> 20} MiB. Raise "
            "--memory-budget or stop another program. The model is as it was."
        )

    def _learn(self, plan: Plan, files: ExitStack) -> Model:
        model, images = self.model, self.images
        whole = plan.trains and not plan.filters
        if whole:
            model = self._train(model, plan, None, extract=False)
            self.meter.begin("fit")
            logits = task_logits(model, self.name, self.pixels, images.val, CPU_BATCH)
            if not METHODS[model.method].frozen:
                return heads.calibrated(model, self.name, logits, images)

        features = self._filled or self._caches(model, plan, files)
        if not self._filled and not plan.frozen_in_torch:
            self.meter.begin("extract")
            batch = min(plan.frozen_batch, CPU_BATCH)
            features.fill(
                self.pixels, frozen_in_onnxruntime(model, features.map_names), batch, plan.threads, self.progress
            )
            self._filled = None if whole else features
        if not whole and (plan.trains or plan.frozen_in_torch):
            model = self._train(model, plan, features, extract=plan.frozen_in_torch)

        self.meter.begin("fit")
        if self.settings.extend:
            task, notes = extension.extend(model, model.task(self.name), features, images, self.pixels)
            self.notes += notes
        elif not plan.trains:
            task = heads.with_gaussian(Task(self.name, self.output, images.classes), None, features, images)
        else:
            if features.maps:
                logits = task_logits(model, self.name, features.maps, images.val, CPU_BATCH)
            task = heads.with_gaussian(model.task(self.name), logits, features, images)
        return model.with_task(task).swept()

    def _caches(self, model: Model, plan: Plan, files: ExitStack) -> Features:
        files.close()  # those of a plan that failed
        images, sample, maps = self.images, self.images.train, []
        if plan.trains and plan.filters:
            maps = blueprint.block(model, "planned", plan.filters, len(images.classes)).sources
        if plan.sample:
            each = max(2, (plan.sample - len(images.val)) // len(images.classes))
            shuffled = np.random.default_rng(self.settings.seed).permutation(sample)
            sample = np.concatenate([shuffled[images.labels[shuffled] == c][:each] for c in range(len(images.classes))])
        splits = {"train": images.train, "sample": sample, "val": images.val}
        return Features.create(
            files, self.store.path, model, maps, images=len(images.labels), views=plan.views, **splits
        )

    def _train(self, model: Model, plan: Plan, features: Features | None, extract: bool) -> Model:
        self.meter.begin("train")
        images = self.images
        task = training.TrainingTask(
            self.name,
            self.output,
            images.classes,
            images.labels,
            np.intersect1d(images.train, features.maps.rows) if features and features.maps else images.train,
            images.val,
            self.pixels,
            plan.epochs,
            plan.batch,
            plan.device,
            features,
            plan.filters,
            checkpoint=None if features else self.store.checkpoint_path,
            identity="" if features else self._identity(),
        )
        job = training.Job(model, task, self.settings, plan.frozen_batch * extract, plan.trains, plan.device_bytes)
        return training.run(job, self.meter, self.progress)

    def _identity(self) -> str:
        """Of all that decides what training does. The budget and the device may change between two runs."""
        options = asdict(replace(self.settings, memory_budget=None, device="auto"))
        digest = hashlib.sha256(repr((options, self.name, self.model.version, self.images.classes)).encode())
        for rows in batches(self.images.train, 8):
            digest.update(self.pixels.read(rows)["image"].tobytes() + self.images.labels[rows].tobytes())
        return digest.hexdigest()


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
