"""For a kind that has a `trainer` of its own: what its block is trained on, and what comes of that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_secl.core.framing import Size
from edge_secl.data.labels.samples import Sample
from edge_secl.data.splits.scan import Dataset
from edge_secl.features.cache import Rows


@dataclass(frozen=True)
class Outline:
    """What a listing tells of the training, for the plan. The block learns from square windows of the pictures."""

    classes: tuple[str, ...]
    side: int
    windows: int
    batch: int
    weights: int  # the block's bytes
    activations: int  # values a window
    macs: int
    held: int  # further bytes that the trainer holds


@dataclass(frozen=True)
class Preparing:
    """What `Kind.course` takes. Pictures are numbers: places in `samples`, and rows of `pixels`."""

    outline: Outline
    samples: Sequence[Sample]  # as they are seen
    data: Dataset
    pixels: Rows
    view: Size
    shapes: np.ndarray  # the width over the height of what is seen of each picture
    seed: int


@dataclass(frozen=True)
class Trained:
    course: Any  # the kind's own. Its `windows` are `Rows` with a length, and the pictures `held` are to test the block
    filters: tuple[int, ...]  # of a layer, by stage
    result: Any  # of the trainer's `learn`
