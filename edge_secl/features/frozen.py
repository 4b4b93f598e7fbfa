"""The frozen part of the model, run once for each view of each image, and its outputs cached for all epochs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from edge_secl.core.progress import Progress
from edge_secl.core.threads import in_parallel
from edge_secl.features.cache import Cache, Rows
from edge_secl.model.session import CPU, Session
from edge_secl.model.structure import POOLED, Model
from edge_secl.tasks.graph import build_graph

SHIFT = 8  # a view moves by up to one part in this of the image's side
Frozen = Callable[[np.ndarray], Mapping[str, np.ndarray]]  # pixels → pooled features, and maps as fp16 [N, H, W, C]


@dataclass(frozen=True)
class Features:
    """Row `view * images + i` is a view of image `i`. View 0 is the image as it is; validation has no other."""

    images: int
    views: int
    pooled: Cache
    maps: Cache | None  # what a block reads

    @classmethod
    def create(
        cls,
        files: ExitStack,
        folder: Path,
        model: Model,
        maps: Sequence[str],
        *,
        images: int,
        views: int,
        train: np.ndarray,
        sample: np.ndarray,
        val: np.ndarray,
    ) -> "Features":
        """Empty caches: pooled features for all images, and `maps` for `sample` and `val`."""

        def cache(chosen: np.ndarray, shapes: Mapping[str, Sequence[int]]) -> Cache:
            return Cache(files, folder, np.concatenate([_rows(chosen, views, images), val]), np.float16, shapes)

        shapes = model.shapes()
        channels_last = {name: (*shapes[name][1:], shapes[name][0]) for name in maps}
        return cls(
            images, views, cache(train, {POOLED: shapes[POOLED]}), cache(sample, channels_last) if maps else None
        )

    @property
    def map_names(self) -> tuple[str, ...]:
        return (self.maps.record.names or ()) if self.maps else ()

    def all_copies(self, images: np.ndarray) -> np.ndarray:
        return _rows(images, self.views, self.images)

    def fill(self, pixels: Rows, frozen: Frozen, batch: int, threads: int, progress: Progress) -> None:
        def work(rows: np.ndarray) -> int:
            images = pixels.read(rows % self.images)["image"]
            values = frozen(np.stack([self._view(image, row) for image, row in zip(images, rows, strict=True)]))
            for cache in filter(None, (self.pooled, self.maps)):
                cache.write(rows, values)
            return len(rows)

        done = 0
        for count in in_parallel(work, batches(self.pooled.rows, batch), threads):
            done += count
            progress("Running the trunk", done, len(self.pooled.rows))

    def _view(self, image: np.ndarray, row: int) -> np.ndarray:
        view, side = row // self.images, len(image)
        if not view:
            return image
        reach = side // SHIFT
        top, left = np.random.default_rng(row).integers(0, 2 * reach + 1, 2)
        shifted = np.pad(image, ((reach, reach), (reach, reach), (0, 0)), "reflect")[
            top : top + side, left : left + side
        ]
        return shifted[:, ::-1] if view % 2 else shifted


def _rows(chosen: np.ndarray, views: int, images: int) -> np.ndarray:
    return (np.arange(views)[:, None] * images + chosen).ravel()


def batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Of nearly equal length, and none longer than `size`: a last batch of one image would break BatchNorm."""
    return np.array_split(rows, max(1, -(-len(rows) // size)))


def frozen_in_onnxruntime(model: Model, maps: Sequence[str], providers: Sequence[Any] = CPU) -> Frozen:
    """On one thread: several calls side by side keep the cores busier than one call spread over them."""
    graph, packed = build_graph(replace(model, tasks=())), {POOLED: POOLED}
    for name in maps:
        filters, height, width = graph.types[name][1]
        half = graph.add("Cast", graph.add("Transpose", name, perm=[0, 2, 3, 1]), to=TensorProto.FLOAT16)
        packed[name] = graph.declare(half, (height, width, filters), TensorProto.FLOAT16)
    session = Session(graph.cut(["image"], list(packed.values())), providers=providers)
    if session.fell_back:
        raise RuntimeError("its CUDA provider is listed but does not load")
    return lambda images: dict(zip(packed, session({"image": images}).values(), strict=True))


def task_logits(model: Model, name: str, source: Rows, rows: np.ndarray) -> np.ndarray:
    """A task's logits from pixels or from cached maps, by the graph that will serve it."""
    graph = build_graph(replace(model, tasks=(model.task(name),)))
    session = Session(graph.cut(list(source.read(rows[:1])), graph.outputs[:1]))
    found: list[np.ndarray] = []
    for chosen in batches(rows, 2):
        values = {
            key: np.ascontiguousarray(value if key == "image" else value.transpose(0, 3, 1, 2).astype(np.float32))
            for key, value in source.read(chosen).items()
        }
        found += session(values).values()
    return np.concatenate(found)
