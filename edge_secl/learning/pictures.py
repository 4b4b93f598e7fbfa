"""The one way from a listing to features, for `learn`, `teach` and `review`: plan, read, run the trunk."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edge_secl.core.framing import Box, Framing, Region
from edge_secl.core.progress import Progress
from edge_secl.core.variation import Variation
from edge_secl.data.labels.listing import Listing
from edge_secl.data.splits.scan import Dataset, scan
from edge_secl.device.memory import Meter
from edge_secl.features.cache import Cache, Redecoded
from edge_secl.kinds.courses import Outline
from edge_secl.kinds.kind import kind_named
from edge_secl.learning.plan import Plan, Workload
from edge_secl.learning.planner import make_plans
from edge_secl.learning.run import Run
from edge_secl.learning.views import own_proportions
from edge_secl.model.structure import Model, Task
from edge_secl.settings import METHODS, Settings
from edge_secl.store import Store


@dataclass(frozen=True)
class Pictures:
    """What is to be read, and how a task sees it."""

    listing: Listing
    model: Model
    kind: str
    settings: Settings
    region: Region | Box | None = None
    variation: Variation | None = None
    maps: tuple[str, ...] = ()  # of the trunk, that are wanted beside the pooled features
    classes: tuple[str, ...] = ()  # if they are given, no picture is held out
    lesson: bool = False  # the task is there already
    lenient: bool = False  # any number of the pictures may be unreadable
    nudged: bool = False  # the task allows for nudges, so as many pictures as its kind asks for get a twin
    outline: Outline | None = None  # of the block that its kind is to train on them

    @property
    def framing(self) -> Framing:
        return replace(self.model.view.framing, region=self.region)

    @property
    def used(self) -> np.ndarray:
        return np.flatnonzero([sample.split != "test" for sample in self.listing.samples])

    @property
    def widens_model(self) -> bool:
        return METHODS[self.model.method].grows and bool(self.model.tasks)

    def plans(self, folder: Path, loaded: bool = False) -> list[Plan]:
        """Best first, with the caches in `folder`. `loaded` says that the trunk is in memory already."""
        decode_bytes, largest = self.listing.costliest(self.framing)
        classes = len({self.listing.samples[row].label for row in self.used})
        copies = self.variation.copies if self.variation else 1
        work = Workload(self.model, len(self.used), classes, decode_bytes, str(largest), self.kind, self.maps, copies)
        twins = min(work.images, kind_named(self.kind).twins(work.images, self.lesson)) if self.nudged else 0
        work = replace(work, lesson=self.lesson, loaded=loaded, twins=twins, outline=self.outline)
        if self.widens_model:
            work = replace(work, growth=self.settings.growth)
        return make_plans(work, self.settings, folder)

    def scanned(self, plan: Plan, progress: Progress, cache: Cache | None = None) -> Dataset:
        return scan(
            self.listing,
            self.framing,
            seed=self.settings.seed,
            fewest_classes=1 if self.widens_model else 2,
            given=self.classes,
            lesson=self.lesson,
            lenient=self.lenient,
            threads=plan.threads,
            memory=plan.estimate.decode_bytes,
            keep=(lambda i, image: cache.write(np.array([i]), {"image": image[None]})) if cache else None,
            progress=progress,
        )

    def read(self, files: ExitStack, task: Task, plan: Plan, store: Store, meter: Meter, progress: Progress) -> Run:
        """Decode every picture, under the plan's budget from here on. The pixels last as long as `files`."""
        meter.budget = plan.budget
        meter.begin("read")
        shapes = {"image": self.framing.shape}
        cache = Cache(files, store.path, self.used, np.uint8, shapes) if plan.cache_pixels else None
        dataset = self.scanned(plan, progress, cache)
        pixels = cache or Redecoded([sample.source for sample in self.listing.samples], self.framing)
        proportions = own_proportions(dataset, self.variation, self.region)
        run = Run(task, self.listing, dataset, pixels, self.settings, store, meter, progress, self.variation)
        return replace(run, proportions=proportions, framing=self.framing)
