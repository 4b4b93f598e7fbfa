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
from edge_secl.tasks.classes import heads, merging, nodes, pass_mark, teaching
from edge_secl.tasks.defect import fitting, patches
from edge_secl.tasks.defect import merging as defect_merging
from edge_secl.tasks.defect import nodes as defect_nodes
from edge_secl.tasks.defect import teaching as defect_teaching
from edge_secl.tasks.defect.scoring import detector_of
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
    # After `add_outputs`: gives what is compared with `Task.pass_mark.value`, float [N, 1]. A higher score is worse.
    add_score: Callable[[Graph, Task], str]
    # For `tune`: the task that fails the images whose score is now above this one.
    with_pass_mark: Callable[[Task, float], Task]
    # The kind's own numbers and tensors that answers depend on, in lists, for the task's hash.
    parameters: Callable[[Task], list[Any]]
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
        add_score=pass_mark.add_score,
        with_pass_mark=pass_mark.with_pass_mark,
        parameters=nodes.parameters,
    ),
    "defect": Kind(
        fit=lambda task, _, features, data, progress: fitting.fit(task, features, data, progress),
        teach=defect_teaching.teach,
        merge=defect_merging.merge,
        add_outputs=defect_nodes.add_outputs,
        add_score=lambda _, task: defect_nodes.worst_cell(task),
        with_pass_mark=lambda task, score: defect_teaching.with_pass_mark(task, score * detector_of(task).pass_mark),
        parameters=defect_nodes.parameters,
        describe=defect_nodes.describe,
        maps=patches.patch_sources,
    ),
}
