"""A plan: one way to learn a task, and what that is expected to cost."""

from dataclasses import dataclass, field
from enum import Enum
from math import ceil
from typing import Any

from edge_secl.device.memory import MIB
from edge_secl.kinds.courses import Outline
from edge_secl.model.structure import Model


class Strategy(str, Enum):
    """What is trained. The values are those of `plan.trains` in `learn --json`."""

    BLOCK = "block"  # free filters, on the cached outputs of a frozen trunk
    NETWORK = "network"  # a whole network, on pixels
    GAUSSIAN = "nothing"  # no filter: the Gaussian head answers, or the task is of another kind


class Runtime(str, Enum):
    """Where the frozen pass runs."""

    CPU = "onnxruntime-cpu"
    CUDA = "onnxruntime-cuda"  # in a child with no torch
    TORCH = "torch-cuda"  # in the child that goes on to train

    @property
    def library(self) -> str:
        return "torch" if self is Runtime.TORCH else "onnxruntime"


@dataclass(frozen=True)
class Workload:
    """What is to be learned, as far as a listing tells."""

    model: Model
    images: int
    classes: int
    decode_bytes: int  # for the largest image
    largest: str  # its name
    kind: str | None = None
    maps: tuple[str, ...] = ()  # of the trunk, that the task's kind fits itself to; then no filter is trained
    copies: int = 1  # of each image, itself included, that `--vary` asks for
    lesson: bool = False  # the task is there already, and takes these images in
    loaded: bool = False  # the frozen pass is in memory already
    twins: int = 0  # images that are also seen nudged
    outline: Outline | None = None  # of a block that the kind's own trainer is to train
    growth: float = 0.0  # the share of parameters that a whole network gains before it trains


@dataclass(frozen=True)
class Estimate:
    phases: dict[str, int] = field(default_factory=dict)  # the expected peak of each, in bytes
    gpu_bytes: dict[str, int] = field(default_factory=dict)  # by phase, the share of the budget that is the GPU's
    decode_bytes: int = 0  # that each thread may take for one image
    seconds: float = 0.0
    disk: int = 0
    torch_first: bool = False  # there is room to load torch while the pictures are read

    @property
    def peak(self) -> int:
        return max(self.phases.values())


@dataclass(frozen=True)
class Plan:
    strategy: Strategy
    budget: int
    batch: int
    epochs: int
    threads: int
    copies: int  # of each training image, whose features are cached; 0 under a method that has no frozen pass
    device: str = "cpu"  # torch's name for where training runs
    frozen_on: Runtime = Runtime.CPU
    frozen_batch: int = 1
    filters: tuple[int, ...] = ()  # of the block, by stage
    maps: tuple[str, ...] = ()  # as in `Workload`
    twins: int = 0  # likewise
    outline: Outline | None = None  # likewise
    cache_pixels: bool = True
    sample: int | None = None  # where the disk is short, the images that the block trains on
    notes: tuple[str, ...] = ()
    estimate: Estimate = field(default_factory=Estimate)

    @property
    def gpu_libraries(self) -> set[str]:
        """Those in which it needs CUDA to work."""
        libraries = set() if self.frozen_on is Runtime.CPU else {self.frozen_on.library}
        return libraries if self.device == "cpu" else libraries | {"torch"}

    def summary(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "frozen_on": self.frozen_on.value if self.copies else None,
            "trains": self.strategy.value,
            "filters": list(self.filters),
            "batch": self.batch,
            "epochs": self.epochs,
            "threads": self.threads,
            "cached": [name for name, kept in (("pixels", self.cache_pixels), ("features", self.copies)) if kept],
            "budget_mib": round(self.budget / MIB, 1),
            "peak_mib": ceil(self.estimate.peak / MIB),
            "phases": {name: ceil(peak / MIB) for name, peak in self.estimate.phases.items()},
            "seconds": round(self.estimate.seconds, 1),
            "disk_mib": ceil(self.estimate.disk / MIB),
            "notes": list(self.notes),
        }
