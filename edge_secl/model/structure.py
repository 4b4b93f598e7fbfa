"""A model: layers of filters with BatchNorm folded in, and the tasks that read them.

Everything here is immutable; a change makes a new `Model` that shares the unchanged tensors.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_secl.core.framing import Framing, Region
from edge_secl.core.names import task_index
from edge_secl.core.variation import Variation
from edge_secl.model.gaussian import Gaussian
from edge_secl.model.ledger import Ledger
from edge_secl.model.pass_mark import PassMark
from edge_secl.model.record import Record
from edge_secl.model.statistics import Chooser, Statistics
from edge_secl.model.tensors import Tensor

if TYPE_CHECKING:
    from edge_secl.model.network import Network

INPUT = "input"  # the image once normalised: float, [N, 3, H, W]
POOLED = "pooled"  # all of `Trunk.pooled` side by side: [N, D]
PATCHES = "patches"  # a map that a trunk may make for comparing surfaces
TRUNK = "trunk"  # the block name of the shared layers
FIRST_FILE = "model.onnx"  # of a store's first view
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PIXEL_MEAN = np.array(IMAGENET_MEAN, np.float32) * 255
PIXEL_STD = np.array(IMAGENET_STD, np.float32) * 255


@dataclass(frozen=True, eq=False)
class Link:
    """A convolution of one source, [out, in, k, k]. With no weight, the source itself (a residual connection)."""

    source: str
    weight: Tensor | None = None
    stride: int = 1
    padding: int = 0


@dataclass(frozen=True, eq=False)
class Layer:
    """pool(relu(sum of links + bias)). A dense layer is one whose kernel covers its whole source."""

    name: str
    links: tuple[Link, ...]
    bias: Tensor
    pool: tuple[int, int, int] | None = None  # max pooling: kernel, stride, padding
    block: str = TRUNK
    stage: int | None = None  # the entry of `Model.capacity` that these filters count against
    extras: Mapping[str, Tensor] = field(default_factory=dict)  # a method's own state; never exported
    statistics: Statistics | None = None  # if there are several sets; residual links are added after it
    chooser: Chooser | None = None  # of the first layer, for all layers

    @property
    def filters(self) -> int:
        return self.bias.shape[0]


@dataclass(frozen=True, eq=False)
class Tap:
    """A head's weights, [classes, n], on one source reduced to a vector: by "mean", "max" or "flat"."""

    source: str
    reduce: str
    weight: Tensor


@dataclass(frozen=True, eq=False)
class Head:
    """logits = scale * (sum of taps + bias). The scale is the inverse of the calibrated temperature."""

    taps: tuple[Tap, ...]
    bias: Tensor
    scale: float = 1.0
    extras: Mapping[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Task:
    """What all kinds of task have. The rest is in `parameters`, whose type belongs to the kind."""

    name: str
    output: str  # its output's name in the graph, which `rename` and `--replace` do not change
    kind: str  # a key of `KINDS`
    classes: tuple[str, ...] = ()
    parameters: Any = None  # None until it is fitted
    block: str | None = None  # the name of the block that it trained, even if it no longer reads it
    reads: tuple[str, ...] = ()  # earlier tasks' blocks that this one reads
    # SECL's Eq. 1 for this task: a vector for each layer.
    importance: Mapping[str, Tensor] = field(default_factory=dict)
    gaussian: Gaussian | None = None  # used to pick the task for a picture, and to notice an unknown one
    threshold: float = 1.0  # an image is unknown when its novelty, distance / novelty_scale, is above this
    record: Record = field(default_factory=Record)
    region: Region | None = None  # the part of the picture that it looks at
    variation: Variation | None = None  # the changes from `--vary`, which later lessons get too
    pass_mark: PassMark | None = None  # without one, its answers have no verdict
    ledger: Ledger | None = None  # None until it is first taught or edited
    learned_in: int = 3  # the store format when it was learned, which decides what its hash covers
    nudged: bool = True  # it allows for small changes of light and place, in later lessons too

    @property
    def sources(self) -> list[str]:
        """The maps and features that it reads."""
        return sorted(self.parameters.sources) if self.parameters else []

    def with_parameters(self, **changes: Any) -> "Task":
        return replace(self, parameters=replace(self.parameters, **changes))


@dataclass(frozen=True)
class Int8:
    """A trunk's weights rounded to whole numbers, with the scales that give them their meaning."""

    digest: str  # of the tensors
    tensors: Mapping[str, Tensor] = field(compare=False)  # they do not depend on the view's size


@dataclass(frozen=True)
class Trunk:
    """A frozen network, and what tasks may read of it. It is `network`, or else the layers of the block `TRUNK`."""

    name: str
    family: str  # a key of `FAMILIES`
    fingerprint: str = ""  # SHA-256 of its weights file; empty unless it is pretrained
    outputs: tuple[str, ...] = ()  # the maps that blocks and heads may read; `Model.shapes` has their sizes
    # What the pooled features are made of: a network's vectors, or layers, whose filters each give the root of their
    # mean.
    pooled: tuple[str, ...] = ()
    mean: tuple[float, ...] = IMAGENET_MEAN  # of red, green and blue, as shares of white; only a network has its own
    std: tuple[float, ...] = IMAGENET_STD
    network: "Network | None" = field(default=None, compare=False)  # follows from the rest and the view's size
    tiles: int = 1  # a transformer cuts the picture into this many pieces each way, and joins their maps again
    # If it is set, the trunk runs on these weights. Its own are kept for a later view in single precision.
    int8: Int8 | None = None

    @property
    def precision(self) -> str:
        return "int8" if self.int8 else "fp32"


@dataclass(frozen=True)
class View:
    """A trunk at an input size and a pixel range."""

    trunk: Trunk
    framing: Framing  # with no region, which is each task's own

    def __str__(self) -> str:
        black, white = self.framing.pixel_min, self.framing.pixel_max
        levels = "" if (black, white) == (0, 65535) else f", pixel values {black} to {white}"
        tiles = f" in {self.trunk.tiles} × {self.trunk.tiles} tiles" if self.trunk.tiles > 1 else ""
        precision = ", int8" if self.trunk.int8 else ""
        return f"{self.trunk.name} at {self.framing.size} px{tiles}{levels}{precision}"

    def is_like(self, other: "View") -> bool:
        """Whether both are the same view. A trunk that is not pretrained is compared by its name."""
        same_trunk = self.trunk == other.trunk if self.trunk.fingerprint else self.trunk.name == other.trunk.name
        return same_trunk and self.framing == other.framing


@dataclass(frozen=True, eq=False)
class Model:
    """A view, and the tasks learned in it. Layers are in an order in which they can be run."""

    view: View
    method: str = "secl"
    layers: tuple[Layer, ...] = ()
    tasks: tuple[Task, ...] = ()
    capacity: tuple[int, ...] = ()
    version: int = 0  # of the store, when this last changed; 0 for a change that is not committed yet
    file: str = ""  # in the store; the commit of a new view names it

    @property
    def trunk(self) -> Trunk:
        return self.view.trunk

    @property
    def trunk_alone(self) -> "Model":
        """What a new view of the same trunk starts from."""
        return Model(self.view, self.method, self.layers_of(TRUNK))

    def with_trunk(self, **changes: Any) -> "Model":
        return replace(self, view=replace(self.view, trunk=replace(self.trunk, **changes)))

    def layers_of(self, block: str | None) -> tuple[Layer, ...]:
        return tuple(layer for layer in self.layers if layer.block == block)

    def layer(self, name: str) -> Layer:
        return next(layer for layer in self.layers if layer.name == name)

    def task(self, name: str) -> Task:
        return self.tasks[task_index([task.name for task in self.tasks], name)]

    def with_task(self, task: Task) -> "Model":
        """Put `task` in the place of the one with its name, or at the end."""
        if all(old.name != task.name for old in self.tasks):
            return replace(self, tasks=(*self.tasks, task))
        return replace(self, tasks=tuple(task if old.name == task.name else old for old in self.tasks))

    def needed(self, names: Iterable[str], given: Iterable[str] = ()) -> list[Layer]:
        """The layers that must run to get `names` when `given` are known."""
        wanted, known, found = set(names), set(given), []
        if POOLED in wanted - known:
            wanted |= set(self.trunk.pooled)
        for layer in reversed(self.layers):
            if layer.name in wanted and layer.name not in known:
                found.append(layer)
                wanted |= {link.source for link in layer.links}
        return found[::-1]

    def drop_unused_layers(self) -> "Model":
        """Without the layers that no task reads. A pretrained trunk always stays."""
        live = {layer.name for layer in self.needed(s for task in self.tasks for s in task.sources)}
        kept = tuple(x for x in self.layers if x.name in live or (x.block == TRUNK and self.trunk.fingerprint))
        if not kept and not self.trunk.fingerprint:
            return replace(self, layers=(), capacity=()).with_trunk(pooled=(), outputs=())
        return replace(self, layers=kept)

    def shapes(self, pooling: bool = True) -> dict[str, tuple[int, ...]]:
        """Each layer's [filters, height, width] for one image, after its max pooling or before it."""
        after: dict[str, tuple[int, ...]] = {INPUT: (3, *self.view.framing.shape[:2])}
        after |= self.trunk.network.shapes if self.trunk.network else {}
        before = dict(after)
        for layer in self.layers:
            link = layer.links[0]
            kernel = (1, 1) if link.weight is None else link.weight.shape[2:]
            sides = [
                _side(*pair, link.stride, link.padding) for pair in zip(after[link.source][1:], kernel, strict=True)
            ]
            before[layer.name] = (layer.filters, *sides)
            after[layer.name] = (layer.filters, *(_side(side, *layer.pool) if layer.pool else side for side in sides))
        if self.trunk.pooled:
            before[POOLED] = after[POOLED] = (sum(after[name][0] for name in self.trunk.pooled),)
        return after if pooling else before

    def importance(self, layer: str, gamma: float) -> np.ndarray:
        """Ω of Eq. 2: each task's importance, the older ones weighed down by γ. Filters added later count from 0."""
        omega = np.zeros(self.layer(layer).filters, np.float32)
        for task in self.tasks:
            omega *= gamma
            if layer in task.importance:
                latest = np.asarray(task.importance[layer])
                omega[: len(latest)] += latest
        return omega


def _side(side: int, kernel: int, stride: int, padding: int) -> int:
    return (side + 2 * padding - kernel) // stride + 1


def weights(layers: Iterable[Layer]) -> list[Tensor]:
    """The tensors that running `layers` takes."""
    return [t for layer in layers for t in (layer.bias, *(link.weight for link in layer.links)) if t is not None]


def choosing_tensors(layers: Iterable[Layer]) -> list[Tensor]:
    """The further tensors that are needed if each picture chooses among several sets of statistics."""
    found: list[Tensor] = []
    for layer in layers:
        if layer.statistics:
            found += [layer.statistics.scale, layer.statistics.shift, *(layer.chooser.tensors if layer.chooser else ())]
    return found
