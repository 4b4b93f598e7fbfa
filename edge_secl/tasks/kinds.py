"""The kinds of task. A kind owns how its parameters are fitted and updated, and its nodes in the graph."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edge_secl.data.scan import Dataset
from edge_secl.features.cache import Rows
from edge_secl.features.frozen import Features
from edge_secl.model.graph import Graph
from edge_secl.model.structure import Model, Task
from edge_secl.tasks.classes import extension, heads, nodes


@dataclass(frozen=True)
class Kind:
    # Gives a new task its parameters. The array is the logits of its trained filters for the validation images.
    fit: Callable[[Task, np.ndarray | None, Features, Dataset], Task]
    # Takes in more images, whose pixels are the `Rows`. Also returns what the user should know.
    extend: Callable[[Model, Task, Features, Dataset, Rows], tuple[Task, tuple[str, ...]]]
    # Adds and declares the task's values in the graph, and returns those that are outputs of the file.
    add_outputs: Callable[[Graph, Task], list[str]]


KINDS = {"classes": Kind(heads.with_gaussian, extension.extend, nodes.add_outputs)}
