"""Calibration: the least and the greatest activation of each channel of a trunk, on drawn pictures.

No picture of a user's takes part. So a first task cannot spoil a later one, and all stores of one trunk can be merged.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from edge_secl.model.graph import Graph
from edge_secl.model.nodes import layer_graph
from edge_secl.model.session import Session
from edge_secl.model.structure import Model, Trunk
from edge_secl.trunks.int8.pictures import drawn_pictures

PICTURES = 128
Ranges = Mapping[str, np.ndarray]  # [2, channels] for each value: the least, and the greatest


class Watched(NamedTuple):
    """A value of a trunk's graph whose range is wanted."""

    value: str
    channels: int
    places: tuple[int, ...]  # its axes, but for the batch's and the channels'


Watching = Callable[[Model, Graph], Mapping[str, Watched]]


def packaged_file(trunk: Trunk) -> Path:
    """The ranges of the default trunks come with the package, measured by `tools/calibrate.py`."""
    return Path(__file__).with_name(f"{trunk.name}-{trunk.fingerprint[:12]}.safetensors")


def ranges_of(model: Model, watching: Watching) -> Ranges:
    file = packaged_file(model.trunk)
    ranges = safetensors.numpy.load_file(file) if file.is_file() else measured(model, watching)
    return {name: values.astype(np.float32) for name, values in ranges.items()}


def measured(model: Model, watching: Watching, pictures: int = PICTURES) -> dict[str, np.ndarray]:
    graph, outputs = layer_graph(model), {}
    for name, (value, channels, places) in watching(model, graph).items():
        extremes = (graph.add(op, value, axes=places, keepdims=0) for op in ("ReduceMin", "ReduceMax"))
        outputs[name] = graph.declare(graph.add("Concat", *extremes, axis=1), (2 * channels,))
    session = Session(graph.cut(["image"], list(outputs.values())), compact=True)
    ranges: dict[str, np.ndarray] = {}
    for picture in drawn_pictures(pictures, model.view.framing.size):
        found = session({"image": picture[None]})
        for name, output in outputs.items():
            ends = found[output].reshape(2, -1)
            least, greatest = ranges.get(name, ends)
            ranges[name] = np.stack([np.minimum(least, ends[0]), np.maximum(greatest, ends[1])])
    return {name: values.astype(np.float16) for name, values in ranges.items()}
