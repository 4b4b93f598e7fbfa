"""What stays the same throughout one `learn`, whichever plan is tried."""

from dataclasses import dataclass

import numpy as np

from edge_secl.core.framing import Box, Framing, Size
from edge_secl.core.progress import Progress
from edge_secl.core.variation import Variation
from edge_secl.data.labels.listing import Listing, Sample
from edge_secl.data.splits.scan import Dataset
from edge_secl.device.memory import Meter
from edge_secl.features.cache import Rows
from edge_secl.features.copies import Copies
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
    framing: Framing | None = None  # with the region that the pictures were cut to

    def seen(self) -> list[Box]:
        """The part of each picture that is looked at."""
        assert self.framing
        sizes = (Size(*size) for size in self.dataset.sizes.tolist())  # 1 × 1 for a picture that was not read
        return [self.framing.box(size) if max(size) > 1 else Box(0, 0, *size) for size in sizes]

    def samples(self) -> list[Sample]:
        """The listing's samples, as the task sees them."""
        kind, each = kind_named(self.task.kind), zip(self.listing.samples, self.seen(), self.dataset.sizes, strict=True)
        return [kind.as_seen(sample, box, Size(*size.tolist())) for sample, box, size in each]

    def copies(self, plan: Plan) -> Copies:
        """The copies that this plan learns beside each picture.

        With no frozen pass, training mirrors pictures itself.
        """
        count = plan.copies or (self.variation.copies if self.variation else 1)
        flip, seamless = self.settings.flip and plan.copies > 0, kind_named(self.task.kind).seamless
        return Copies(self.pixels, len(self.dataset.labels), count, flip, self.variation, seamless, self.proportions)
