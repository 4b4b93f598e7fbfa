"""What the rest of the product needs to know of a family of trunks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edge_secl.core.files import file_digest
from edge_secl.core.framing import Framing
from edge_secl.model.structure import Int8, Model, Trunk
from edge_secl.settings import Settings
from edge_secl.trunks.blueprint import Blueprint, block_on_maps

if TYPE_CHECKING:
    from edge_secl.trunks.int8.ranges import Ranges, Watching


@dataclass(frozen=True)
class Request:
    """A trunk as the user asked for it."""

    name: str
    file: Path | None  # its weights, if it is pretrained
    framing: Framing  # its size is the family's default unless the options or the store give one
    frozen: bool  # whether the method leaves its weights unchanged
    settings: Settings
    size_given: bool = True


def with_same_layers(stored: Model, request: Request) -> Model:
    return replace(stored.trunk_alone, view=replace(stored.view, framing=request.framing))


@dataclass(frozen=True)
class Quantiser:
    """How a pretrained trunk is turned into 8-bit arithmetic."""

    watching: "Watching"  # the values whose ranges are measured
    tensors: "Callable[[Model, Ranges], Mapping[str, np.ndarray]]"  # those of its `Int8`
    applied: Callable[[Model, Int8], Model] = lambda model, int8: model.with_trunk(int8=int8)


@dataclass(frozen=True)
class Family:
    create: Callable[[Request], Model]  # with no task yet
    size: int  # the default side of the input
    widths: Callable[[Trunk], tuple[int, ...]]  # the filters that a task trains on each stage, when enough are free
    capacity: Callable[[Trunk], tuple[int, ...]] | None = None  # of each stage at first, where it is not two widths
    block: Callable[[Model, str, Sequence[int], int], Blueprint] = block_on_maps  # from its name, filters and classes
    pretrained: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # name → repository on the hub, commit
    untrained: tuple[str, ...] = ()
    reads: Callable[[Path], bool] = lambda _: False  # whether a file that the user gives is for this family
    fingerprint: Callable[[Path], str] = file_digest  # of such a file
    reframed: Callable[[Model, Request], Model] = with_same_layers  # a new view of a trunk that a store has
    for_patches: Callable[[Model], Model] = lambda model: model  # a new view, for comparing surfaces
    copies: int = 2  # how many copies of each training image, itself included, are cached under --flip
    epochs: int | None = None  # for a block, where the method's own number does not suit
    quantiser: Quantiser | None = None
    pass_bytes: int = 16  # that onnxruntime holds in a pass, for each value of the largest map
