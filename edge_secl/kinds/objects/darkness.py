"""A covered lens or a dead lamp shows no objects, which a task that expects none would take for a good part."""

import numpy as np
from onnx import TensorProto

from edge_secl.features.cache import Rows
from edge_secl.kinds.objects.parameters import finder_of
from edge_secl.model.graph import Graph
from edge_secl.model.nodes import add_reduced
from edge_secl.model.structure import INPUT, PIXEL_MEAN, PIXEL_STD, Task

BLACK = 16.0  # a picture whose mean level, of 255, is above this is never too dark
LEAST_SHARE = 0.25  # of the darkest training picture's light, so that scenes which are dark by design still pass


def least_light(pixels: Rows, images: np.ndarray) -> float:
    """The mean level below which a picture is too dark for a task that learned from these."""
    darkest = min(float(pixels.read(np.array([image]))["image"].mean()) for image in images)
    return min(BLACK, LEAST_SHARE * darkest)


def add_too_dark(graph: Graph, task: Task) -> str:
    """1 or 0, float [N, 1]."""
    weights, bias = graph.constant(PIXEL_STD[None] / 3), graph.constant(PIXEL_MEAN.mean(keepdims=True))
    light = graph.add("Gemm", add_reduced(graph, INPUT, "mean"), weights, bias, transB=1)
    dark = graph.add("Less", light, graph.constant(np.float32(finder_of(task).least_light)))
    return graph.add("Cast", dark, to=TensorProto.FLOAT)
