"""Fails a picture that is too dark. A covered lens shows no objects, and would pass a task that expects none."""

import numpy as np
from onnx import TensorProto

from edge_secl.features.cache import Rows
from edge_secl.kinds.objects.parameters import finder_of
from edge_secl.model.graph import Graph
from edge_secl.model.nodes import add_reduced
from edge_secl.model.structure import INPUT, PIXEL_MEAN, PIXEL_STD, Task

BLACK = 16.0  # a picture whose mean level, of 255, is above this is never too dark
LEAST_SHARE = 0.25  # too dark is below this share of the darkest training picture, so dark scenes still pass


def least_light(pixels: Rows, images: np.ndarray) -> float:
    """The mean level below which a picture is too dark for a task that learned from these."""
    darkest = min(float(pixels.read(np.array([image]))["image"].mean()) for image in images)
    return min(BLACK, LEAST_SHARE * darkest)


def add_too_dark(graph: Graph, task: Task) -> str:
    """Add a value that is 1 for a picture that is too dark and otherwise 0, as float [N, 1]."""
    weights, bias = graph.constant(PIXEL_STD[None] / 3), graph.constant(PIXEL_MEAN.mean(keepdims=True))
    light = graph.add("Gemm", add_reduced(graph, INPUT, "mean"), weights, bias, transB=1)
    dark = graph.add("Less", light, graph.constant(np.float32(finder_of(task).least_light)))
    return graph.add("Cast", dark, to=TensorProto.FLOAT)
