"""The frozen part of the model, run once for each copy of each image, and its outputs cached for all epochs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edge_secl.core.progress import Progress
from edge_secl.core.threads import in_parallel
from edge_secl.core.variation import Variation
from edge_secl.features.cache import Cache, Rows
from edge_secl.features.copies import Copies, all_copies
from edge_secl.features.nudges import WithTwins
from edge_secl.model.structure import POOLED, Model

Frozen = Callable[[np.ndarray], Mapping[str, np.ndarray]]  # pixels → pooled features, and maps as fp16 [N, H, W, C]
MAPS_AT_ONCE = 16  # images whose maps a lesson reads together


@dataclass(frozen=True)
class Features:
    """A task's cached outputs of the trunk. Row `copy * images + i` is a copy of image `i`, and copy 0 is the image."""

    images: int
    copies: int
    pooled: Cache
    maps: Cache | None  # what a block reads
    variation: Variation | None = None  # validation images have copies only if this is set
    pretrained: bool = True  # else the trunk has seen only the store's first task
    twinned: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # training images that have a nudged twin

    @classmethod
    def create(
        cls,
        files: ExitStack,
        folder: Path,
        model: Model,
        maps: Sequence[str],
        copies: Copies,
        train: np.ndarray,
        sample: np.ndarray,
        val: np.ndarray,
        twinned: np.ndarray,
    ) -> "Features":
        """Empty caches: pooled features for `train`, `maps` for the `sample` of it, and both for `val`."""

        def cache(chosen: np.ndarray, shapes: Mapping[str, Sequence[int]]) -> Cache:
            twins = copies.count * copies.images + np.intersect1d(chosen, twinned)
            rows = np.concatenate([all_copies(chosen, copies.count, copies.images), copies.checked(val), twins])
            return Cache(files, folder, rows, np.float16, shapes)

        shapes = model.shapes()
        channels_last = {name: (*shapes[name][1:], shapes[name][0]) for name in maps}
        caches = cache(train, {POOLED: shapes[POOLED]}), cache(sample, channels_last) if maps else None
        pretrained = bool(model.trunk.fingerprint)
        return cls(copies.images, copies.count, *caches, copies.variation, pretrained, twinned)

    @property
    def map_names(self) -> tuple[str, ...]:
        return (self.maps.record.names or ()) if self.maps else ()

    def learned(self, images: np.ndarray) -> np.ndarray:
        """The rows that a Gaussian takes in, equally many for each image."""
        again = repeats(self.copies, bool(self.variation))
        return np.concatenate([all_copies(images, self.copies, self.images), *[images] * again])

    def checked(self, images: np.ndarray) -> np.ndarray:
        """As `Copies.checked`."""
        return all_copies(images, self.copies, self.images) if self.variation else images

    def twins(self, images: np.ndarray) -> np.ndarray:
        """The rows of the nudged twins of those of `images` that have one, in their order. They follow all copies."""
        return self.copies * self.images + images[np.isin(images, self.twinned)]

    def fill(self, pixels: Rows, frozen: Frozen, batch: int, threads: int, progress: Progress) -> None:
        """`pixels` has the copies too."""
        pixels = WithTwins(pixels, self.copies * self.images)

        def work(rows: np.ndarray) -> int:
            values = frozen(pixels.read(rows)["image"])
            for cache in filter(None, (self.pooled, self.maps)):
                cache.write(rows, values)
            return len(rows)

        done = 0
        for count in in_parallel(work, batches(self.pooled.rows, batch), threads):
            done += count
            progress("Running the trunk", done, len(self.pooled.rows))


@dataclass(frozen=True)
class Extraction:
    """The frozen pass as a job for a child process."""

    model: Model
    pixels: Rows
    features: Features  # to fill
    batch: int
    device_budget: int  # bytes for the CUDA context and the allocator together
    device: str  # torch's name for the GPU, where torch runs this job


def repeats(copies: int, varied: bool) -> int:
    """How many extra times an image is learned beside its varied copies, so that plain pictures stay accurate.."""
    return max(0, (copies - 3) // 2) if varied else 0


def batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Split `rows` into batches of nearly equal length, up to `size`.

    A last batch of one image would break BatchNorm.
    """
    return np.array_split(rows, max(1, -(-len(rows) // size)))
