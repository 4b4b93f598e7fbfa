"""A task's answers for pictures whose features are cached, by the graph that will serve it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edge_secl.core.framing import Box
from edge_secl.features.frozen import Features, batches
from edge_secl.inference.runner import Runner
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.graph import build_graph
from edge_secl.model.session import CPU
from edge_secl.model.structure import INPUT, POOLED, Model, Task

AT_ONCE = 4  # so few pictures, since a task may work on every cell of their maps


def answers(model: Model, task: Task, features: Features, images: np.ndarray) -> Iterator[Prediction]:
    """`features` has the maps that the task reads."""
    graph = build_graph(replace(model, tasks=(task,)))
    # A task that does not cache its input reads it only to fail a black picture. Here it is given a grey one.
    grey = [INPUT] if INPUT in graph.metadata["cuts"] and INPUT not in features.map_names else []
    graph.metadata["cuts"] = [POOLED, *features.map_names, *grey]
    view, whole = Runner(graph, model.file, model.version, 1, CPU), Box(0, 0, *model.view.framing.size)
    for rows in batches(images, AT_ONCE):
        maps = features.maps.read(rows) if features.maps else {}
        cached = features.pooled.read(rows) | {name: values.transpose(0, 3, 1, 2) for name, values in maps.items()}
        shared = {name: np.ascontiguousarray(values, np.float32) for name, values in cached.items()}
        shared |= {name: np.zeros((len(rows), *graph.types[name][1]), np.float32) for name in grey}
        yield from (answer.without_heatmap() for answer in view.answers(shared, [whole] * len(rows), task.name))
