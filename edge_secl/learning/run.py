"""What stays the same throughout one `learn`, whichever plan is tried."""

from dataclasses import dataclass

import numpy as np

from edge_secl.core.progress import Progress
from edge_secl.core.variation import Variation
from edge_secl.data.labels.listing import Listing
from edge_secl.data.splits.scan import Dataset
from edge_secl.device.memory import Meter
from edge_secl.features.cache import Cache, Rows
from edge_secl.features.copies import Copies
from edge_secl.features.frozen import Features
from edge_secl.kinds.kind import kind_named
from edge_secl.learning.plan import Plan
from edge_secl.model.structure import Task
from edge_secl.settings import Settings
from edge_secl.store import Store


@dataclass(frozen=True)
class Run:
    task: Task  # with its name and kind
    listing: Listing
    dataset: Dataset
    pixels: Rows
    settings: Settings
    store: Store
    meter: Meter
    progress: Progress
    variation: Variation | None = None
    proportions: np.ndarray | None = None  # as `Copies` takes them
    replaced: Task | None = None  # under `--replace`

    def copies(self, plan: Plan) -> Copies:
        """With no frozen pass, training mirrors the pixels by itself."""
        count = plan.copies or (self.variation.copies if self.variation else 1)
        flip, seamless = self.settings.flip and plan.copies > 0, kind_named(self.task.kind).seamless
        return Copies(self.pixels, len(self.dataset.labels), count, flip, self.variation, seamless, self.proportions)

    def handles(self, features: Features | None) -> list[int]:
        """The open files that a child process must inherit."""
        caches = (self.pixels, features and features.pooled, features and features.maps)
        return [cache.handle for cache in caches if isinstance(cache, Cache)]
