"""The kinds of task. A kind owns how its parameters are fitted and updated, and its nodes in the graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_secl.core.progress import Progress
from edge_secl.data.scan import Dataset
from edge_secl.features.cache import Rows
from edge_secl.features.frozen import Features
from edge_secl.model.graph import Graph
from edge_secl.model.structure import Model, Task
from edge_secl.tasks.classes import extension, heads, nodes
from edge_secl.tasks.defect import fitting, patches
from edge_secl.tasks.defect import nodes as defect_nodes
from edge_secl.tasks.fitted import Fitted


@dataclass(frozen=True)
class Kind:
    # Gives a new task its parameters. The array is the logits of its trained filters for the validation images.
    fit: Callable[[Task, np.ndarray | None, Features, Dataset, Progress], Fitted]
    # Takes in more images, whose pixels are the `Rows`. Also returns what the user should know.
    extend: Callable[[Model, Task, Features, Dataset, Rows], tuple[Task, tuple[str, ...]]]
    # Adds and declares the task's values in the graph, and returns those that are outputs of the file.
    add_outputs: Callable[[Graph, Task], list[str]]
    # Further keys of the task's entry in the file's metadata.
    describe: Callable[[Task], dict[str, Any]] = lambda _: {}
    # The trunk's maps that `fit` reads, beside the pooled features.
    maps: Callable[[Model], tuple[str, ...]] = lambda _: ()


KINDS = {
    "classes": Kind(
        fit=lambda task, logits, features, data, _: Fitted(heads.with_gaussian(task, logits, features, data)),
        extend=extension.extend,
        add_outputs=nodes.add_outputs,
    ),
    "defect": Kind(
        fit=lambda task, _, features, data, progress: fitting.fit(task, features, data, progress),
        extend=fitting.extend,
        add_outputs=defect_nodes.add_outputs,
        describe=defect_nodes.describe,
        maps=patches.patch_sources,
    ),
}
