"""Types for a kind that trains a block with its own `trainer`. A course is the data that this block trains on."""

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
    """The size of the training, known from the listing alone, for the memory plan.

    It uses square windows of pictures.
    """

    classes: tuple[str, ...]
    side: int
    windows: int
    batch: int
    weights: int  # the bytes of the block's weights
    activations: int  # the values that one window produces in the block
    macs: int
    held: int  # further bytes that the trainer holds


@dataclass(frozen=True)
class Preparing:
    """The input of `Kind.course`. A picture is known by its index, which is the same in `samples` and in `pixels`."""

    outline: Outline
    samples: Sequence[Sample]  # with their boxes cut to the region that the task sees
    data: Dataset
    pixels: Rows
    view: Size
    shapes: np.ndarray  # the aspect ratio of the part of each picture that is seen
    seed: int


@dataclass(frozen=True)
class Trained:
    # What `Kind.course` returned. It has `windows` to train on, and the pictures `held` back to test the block.
    course: Any
    filters: tuple[int, ...]  # the filters in a layer, for each stage
    result: Any  # what the trainer's `learn` returned
