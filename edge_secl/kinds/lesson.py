"""What a kind is given to make a lesson from, and to merge two copies of a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edge_secl.data.labels.listing import Sample
from edge_secl.features.frozen import Features
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.courses import Trained
from edge_secl.model.structure import Task


@dataclass(frozen=True)
class Given:
    """The pictures of one lesson."""

    samples: Sequence[Sample]
    images: np.ndarray  # the row of each in `features`
    features: Features  # with the maps that the kind's `lesson_maps` names
    was: Sequence[Prediction]  # the answer for each beforehand; none for a task that this lesson starts
    trained: Trained | None = None  # under `--extend`, by a kind's own `trainer`


@dataclass(frozen=True)
class Parted:
    """Where two copies of a task differ: the serials of the lessons that are folded into each."""

    ours: frozenset[int]
    theirs: frozenset[int]
    counts: Mapping[int, Mapping[str, int]]  # each lesson's `counts`, if either copy still lists it
    earlier: Sequence[tuple[Task, frozenset[int]]]  # other approved versions, each with its folded lessons
