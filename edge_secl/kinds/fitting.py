"""What fitting a task takes and gives, whatever its kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge_secl.core.progress import Progress
from edge_secl.data.labels.listing import Sample
from edge_secl.data.splits.scan import Dataset
from edge_secl.features.cache import Rows
from edge_secl.features.frozen import Features
from edge_secl.kinds.courses import Trained
from edge_secl.model.structure import Task, Trunk


@dataclass(frozen=True)
class Fitting:
    """Pictures are numbers: places in `samples`, and rows of `features`."""

    samples: Sequence[Sample]
    data: Dataset
    pixels: Rows
    trunk: Trunk
    features: Features
    trained: np.ndarray | None  # what the filters that a method trained make of the validation pictures
    progress: Progress
    replaced: Task | None = None  # under `--replace`
    trained_twins: np.ndarray | None = None  # what a block makes of the twins of `features.twinned`
    course: Trained | None = None  # for a kind with a `trainer`. `features` then has only the pictures held out


@dataclass(frozen=True)
class Fitted:
    task: Task
    notes: tuple[str, ...] = ()  # what the user should know
    suspects: Mapping[int, float] = field(default_factory=dict)  # pictures that were left out → score, worst first
    kept_mark: bool = False  # it has the pass mark that lessons gave the task that it replaces
    lesson: dict[str, Any] | None = None  # what `--extend` says of its lesson
