"""The middle of `learn`: from decoded images to a model with the task in it, stepping down if memory runs short."""

import hashlib
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace

import numpy as np

from edge_secl.core.progress import Progress
from edge_secl.data.scan import Dataset
from edge_secl.device.child import Child
from edge_secl.device.faults import Crashed, OutOfMemory, Unusable
from edge_secl.device.memory import Meter, release
from edge_secl.errors import BudgetError, EdgeSeclError
from edge_secl.features import on_gpu as frozen_on_gpu
from edge_secl.features.cache import Cache, Rows
from edge_secl.features.frozen import Features, batches, frozen_in_onnxruntime, task_logits
from edge_secl.learning.plan import CPU_BATCH, Plan, Runtime
from edge_secl.learning.training import WORKER, Job, Trainer, TrainingTask
from edge_secl.model.structure import Model, Task
from edge_secl.settings import METHODS, Settings
from edge_secl.store import Store
from edge_secl.tasks.classes import extension, heads
from edge_secl.trunks import blueprint


@dataclass
class Steps:
    model: Model
    name: str
    output: str
    images: Dataset
    pixels: Rows
    settings: Settings
    store: Store
    meter: Meter
    progress: Progress
    notes: tuple[str, ...] = ()
    _filled: Features | None = None  # kept when training fails, so that a step down need not run the trunk again

    def first_that_fits(self, plans: list[Plan]) -> tuple[Model, Plan]:
        broken: dict[str, str] = {}  # library → why CUDA does not work in it
        short = False
        with ExitStack() as files:
            for plan in plans:
                if not plan.on_gpu.isdisjoint(broken):
                    continue
                try:
                    whole = plan.trains and not plan.filters
                    model = (self._whole_network if whole else self._on_frozen_trunk)(plan, files)
                except (OutOfMemory, MemoryError):
                    short = True
                except (Unusable, Crashed) as error:
                    library = "onnxruntime" if self.meter.phases[-1]["name"] == "extract" else "torch"
                    if library not in plan.on_gpu:
                        raise
                    broken[library] = f"CUDA does not work in {library} ({str(error).split('. ')[0]})."
                else:
                    if short:
                        self.notes += ("Memory ran short during training, so it went on with a smaller plan.",)
                    self.notes += tuple(f"{why} The CPU was used; run `edge-secl doctor`." for why in broken.values())
                    return model, plan
        if broken and not short:
            raise EdgeSeclError(f"{' '.join(broken.values())} Run `edge-secl doctor`, or pass --device cpu.")
        raise BudgetError(
            f"Memory ran short even with the smallest plan, under a budget of {plans[0].budget >> 20} MiB. Raise "
            "--memory-budget or stop another program. The model is as it was."
        )

    def _on_frozen_trunk(self, plan: Plan, files: ExitStack) -> Model:
        model, images = self.model, self.images
        features = self._filled or self._caches(model, plan, files)
        in_torch = plan.frozen_on is Runtime.TORCH and not self._filled
        if plan.frozen_on is Runtime.CUDA and not self._filled:
            self.meter.begin("extract")
            job = frozen_on_gpu.Extraction(
                model, self.pixels, features, plan.frozen_batch, plan.device_bytes["extract"]
            )
            with Child(frozen_on_gpu.__name__, self._handles(features), self.meter) as child:
                child.run(job, self.progress)
            self._filled = features
        with Trainer(WORKER, self._handles(features), self.meter) as trainer:
            if not (in_torch or self._filled):
                self._extract(model, features, plan, trainer if plan.trains else None)
                self._filled = features
            if plan.trains or in_torch:
                model = self._train(trainer, plan, features)

        self.meter.begin("fit")
        if self.settings.extend:
            task, notes = extension.extend(model, model.task(self.name), features, images, self.pixels)
            self.notes += notes
        elif plan.trains and features.maps:
            logits = task_logits(model, self.name, features.maps, images.val)
            task = heads.with_gaussian(model.task(self.name), logits, features, images)
        else:
            task = heads.with_gaussian(Task(self.name, self.output, images.classes), None, features, images)
        return model.with_task(task).drop_unused_layers()

    def _whole_network(self, plan: Plan, files: ExitStack) -> Model:
        with Trainer(WORKER, self._handles(None), self.meter) as trainer:
            model = self._train(trainer, plan, None)
        self.meter.begin("validate")
        logits = task_logits(model, self.name, self.pixels, self.images.val)
        if not METHODS[model.method].frozen:
            return heads.calibrated(model, self.name, logits, self.images)
        features = self._caches(model, plan, files)
        self._extract(model, features, plan, None)
        self.meter.begin("fit")
        return model.with_task(heads.with_gaussian(model.task(self.name), logits, features, self.images))

    def _handles(self, features: Features | None) -> list[int]:
        caches = (self.pixels, features and features.pooled, features and features.maps)
        return [cache.handle for cache in caches if isinstance(cache, Cache)]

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
        folder = self.store.path
        return Features.create(files, folder, model, maps, images=len(images.labels), views=plan.views, **splits)

    def _extract(self, model: Model, features: Features, plan: Plan, trainer: Trainer | None) -> None:
        """`trainer` starts once the session is built, which takes far more memory than running it."""
        self.meter.begin("extract")
        frozen = frozen_in_onnxruntime(model, features.map_names)
        release()
        if trainer:
            trainer.preload()
        features.fill(self.pixels, frozen, min(plan.frozen_batch, CPU_BATCH), plan.threads, self.progress)

    def _train(self, trainer: Trainer, plan: Plan, features: Features | None) -> Model:
        self.meter.begin("train")
        images = self.images
        task = TrainingTask(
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
        extract = plan.frozen_batch if plan.frozen_on is Runtime.TORCH and not self._filled else 0
        job = Job(self.model, task, self.settings, extract, plan.trains, plan.device_bytes["train"])
        return trainer.train(job, self.progress)

    def _identity(self) -> str:
        """Of all that decides what training does. The budget and the device may change between two runs."""
        options = asdict(replace(self.settings, memory_budget=None, device="auto"))
        digest = hashlib.sha256(repr((options, self.name, self.model.version, self.images.classes)).encode())
        for rows in batches(self.images.train, 8):
            digest.update(self.pixels.read(rows)["image"].tobytes() + self.images.labels[rows].tobytes())
        return digest.hexdigest()
