"""The frozen part of the model, run once for each copy of each image, and its outputs cached for all epochs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from edge_secl.core.progress import Progress
from edge_secl.core.threads import in_parallel
from edge_secl.data.scan import Dataset
from edge_secl.features.cache import Cache, Rows
from edge_secl.model.nodes import layer_graph
from edge_secl.model.session import CPU, Session
from edge_secl.model.structure import POOLED, Model

SHIFT = 8  # a copy moves by up to one part in this of the image's side
Frozen = Callable[[np.ndarray], Mapping[str, np.ndarray]]  # pixels → pooled features, and maps as fp16 [N, H, W, C]


@dataclass(frozen=True)
class Features:
    """Row `copy * images + i` is a copy of image `i`. Copy 0 is the image as it is; validation has no other."""

    images: int
    copies: int
    pooled: Cache
    maps: Cache | None  # what a block reads

    @classmethod
    def create(
        cls,
        files: ExitStack,
        folder: Path,
        model: Model,
        maps: Sequence[str],
        data: Dataset,
        copies: int,
        sample: np.ndarray,
    ) -> "Features":
        """Empty caches: pooled features for all images, and `maps` for `sample` and the validation images."""
        images = len(data.labels)

        def cache(chosen: np.ndarray, shapes: Mapping[str, Sequence[int]]) -> Cache:
            return Cache(files, folder, np.concatenate([_rows(chosen, copies, images), data.val]), np.float16, shapes)

        shapes = model.shapes()
        channels_last = {name: (*shapes[name][1:], shapes[name][0]) for name in maps}
        return cls(
            images, copies, cache(data.train, {POOLED: shapes[POOLED]}), cache(sample, channels_last) if maps else None
        )

    @property
    def map_names(self) -> tuple[str, ...]:
        return (self.maps.record.names or ()) if self.maps else ()

    def all_copies(self, images: np.ndarray) -> np.ndarray:
        return _rows(images, self.copies, self.images)

    def fill(self, pixels: Rows, frozen: Frozen, batch: int, threads: int, progress: Progress) -> None:
        def work(rows: np.ndarray) -> int:
            images = pixels.read(rows % self.images)["image"]
            values = frozen(np.stack([self._copy(image, row) for image, row in zip(images, rows, strict=True)]))
            for cache in filter(None, (self.pooled, self.maps)):
                cache.write(rows, values)
            return len(rows)

        done = 0
        for count in in_parallel(work, batches(self.pooled.rows, batch), threads):
            done += count
            progress("Running the trunk", done, len(self.pooled.rows))

    def _copy(self, image: np.ndarray, row: int) -> np.ndarray:
        copy, (height, width) = row // self.images, image.shape[:2]
        if not copy:
            return image
        margin = min(height, width) // SHIFT
        top, left = np.random.default_rng(row).integers(0, 2 * margin + 1, 2)
        shifted = np.pad(image, ((margin, margin), (margin, margin), (0, 0)), "reflect")[
            top : top + height, left : left + width
        ]
        return shifted[:, ::-1] if copy % 2 else shifted


def _rows(chosen: np.ndarray, copies: int, images: int) -> np.ndarray:
    return (np.arange(copies)[:, None] * images + chosen).ravel()


def batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Of nearly equal length, and none longer than `size`: a last batch of one image would break BatchNorm."""
    return np.array_split(rows, max(1, -(-len(rows) // size)))


def frozen_in_onnxruntime(model: Model, maps: Sequence[str], providers: Sequence[Any] = CPU) -> Frozen:
    """On one thread: several calls side by side keep the cores busier than one call spread over them."""
    graph, packed = layer_graph(model), {POOLED: POOLED}
    for name in maps:
        filters, height, width = graph.types[name][1]
        half = graph.add("Cast", graph.add("Transpose", name, perm=[0, 2, 3, 1]), to=TensorProto.FLOAT16)
        packed[name] = graph.declare(half, (height, width, filters), TensorProto.FLOAT16)
    session = Session(graph.cut(["image"], list(packed.values())), providers=providers)
    if session.fell_back:
        raise RuntimeError("its CUDA provider is listed but does not load")
    return lambda images: dict(zip(packed, session({"image": images}).values(), strict=True))
