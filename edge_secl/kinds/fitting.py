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
    """The input of `Kind.fit`. A picture is known by its index, which is the same in `samples` and in `features`."""

    samples: Sequence[Sample]
    data: Dataset
    pixels: Rows
    trunk: Trunk
    features: Features
    trained: np.ndarray | None  # the trained filters' logits for the validation pictures, if any were trained
    progress: Progress
    replaced: Task | None = None  # the task that `--replace` replaces
    trained_twins: np.ndarray | None = None  # the same for the nudged copies of the pictures in `features.twinned`
    course: Trained | None = None  # for a kind with a `trainer`. `features` then has only the pictures held out


@dataclass(frozen=True)
class Fitted:
    task: Task
    notes: tuple[str, ...] = ()  # what the user should know
    suspects: Mapping[int, float] = field(default_factory=dict)  # the score of each picture left out, worst first
    kept_mark: bool = False  # whether it kept the pass mark that lessons had given the replaced task
    lesson: dict[str, Any] | None = None  # what `--extend` says of its lesson
