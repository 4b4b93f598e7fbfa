"""The kinds of task. A kind owns how its parameters are fitted and updated, and its nodes in the graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_secl.core.progress import Progress
from edge_secl.data.scan import Dataset
from edge_secl.features.frozen import Features
from edge_secl.model.graph import Graph
from edge_secl.model.structure import Model, Task
from edge_secl.tasks.classes import heads, merging, nodes, teaching
from edge_secl.tasks.defect import fitting, patches
from edge_secl.tasks.defect import nodes as defect_nodes
from edge_secl.tasks.defect import teaching as defect_teaching
from edge_secl.tasks.fitted import Fitted
from edge_secl.tasks.lesson import Lesson, Outcome


@dataclass(frozen=True)
class Kind:
    # Gives a new task its parameters. The array is the logits of its trained filters for the validation images.
    fit: Callable[[Task, np.ndarray | None, Features, Dataset, Progress], Fitted]
    # Takes in labelled images, for `teach` and `--extend`. A task that `teach` starts has no parameters yet.
    teach: Callable[[Task, Lesson], Outcome]
    # Our copy with the lessons that only theirs holds, or ours itself if there are none. Last come earlier versions.
    merge: Callable[[Task, Task, Sequence[Task]], Task]
    # Adds and declares the task's values in the graph, and returns those that are outputs of the file.
    add_outputs: Callable[[Graph, Task], list[str]]
    # Further keys of the task's entry in the file's metadata.
    describe: Callable[[Task], dict[str, Any]] = lambda _: {}
    # The trunk's maps that `fit` reads, beside the pooled features.
    maps: Callable[[Model], tuple[str, ...]] = lambda _: ()
    # Whether its classes can be added to, renamed, joined and forgotten.
    open_classes: bool = False


KINDS = {
    "classes": Kind(
        fit=lambda task, logits, features, data, _: Fitted(heads.with_gaussian(task, logits, features, data)),
        teach=teaching.teach,
        merge=merging.merge,
        open_classes=True,
        add_outputs=nodes.add_outputs,
    ),
    "defect": Kind(
        fit=lambda task, _, features, data, progress: fitting.fit(task, features, data, progress),
        teach=fitting.teach,
        merge=lambda ours, theirs, _: defect_teaching.merged(ours, theirs),
        add_outputs=defect_nodes.add_outputs,
        describe=defect_nodes.describe,
        maps=patches.patch_sources,
    ),
}
