"""One block's finds in cached maps, by the nodes that will serve it, and how they compare with the true boxes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from edge_secl.core.framing import Size
from edge_secl.data.labels.boxes.marks import Marked
from edge_secl.kinds.objects import metrics
from edge_secl.kinds.objects.nodes import add_block
from edge_secl.kinds.objects.parameters import KEY_WIDTH, STRIDE, Block
from edge_secl.kinds.objects.windows import CLASS, EXACT
from edge_secl.model.graph import Graph
from edge_secl.model.session import Session

Maps = Mapping[str, np.ndarray]  # of one picture, as they are cached: [1, rows, columns, filters], finest first


class Found(NamedTuple):
    """The values of `nodes.Finds` for one picture."""

    scores: np.ndarray
    boxes: np.ndarray  # left, top, right, bottom and class, in the view's pixels
    cells: np.ndarray
    said: np.ndarray
    keys: np.ndarray


class Finding:
    def __init__(self, block: Block, like: Maps) -> None:
        graph, self.view = Graph(), view_of(like)
        for name, values in like.items():
            graph.declare(name, (values.shape[3], *values.shape[1:3]))
        finds = add_block(graph, block, list(like), list(map(bool, block.labels)))
        cells = self.view.width * self.view.height // STRIDE**2
        # Joined classes take the first one's id.
        self._ids = np.array([block.labels.index(name) for name in block.labels])
        shapes = [(finds.length,), (finds.length, 4), (finds.length,), (finds.length,), (cells, block.head.filters + 1)]
        types = [TensorProto.FLOAT] * 2 + [TensorProto.INT64] * 2 + [TensorProto.FLOAT] * 2
        shapes.append((cells, 2 * KEY_WIDTH))
        outputs = list(map(graph.declare, finds[:-1], shapes, types))
        self._session = Session(graph.cut(list(like), outputs), arena=False)

    def __call__(self, maps: Maps) -> Found:
        planes = {name: np.ascontiguousarray(x.transpose(0, 3, 1, 2), np.float32) for name, x in maps.items()}
        scores, boxes, classes, cells, said, keys = (batch[0] for batch in self._session(planes).values())
        corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) * np.tile(self.view, 2)
        return Found(scores, np.column_stack([corners, self._ids[classes]]), cells, said, keys)


def view_of(maps: Maps) -> Size:
    rows, columns = next(iter(maps.values())).shape[1:3]
    return Size(STRIDE * columns, STRIDE * rows)


def boxes_of(marks: Sequence[Marked], classes: Sequence[str | None], view: Size) -> np.ndarray:
    """The marks of these classes as rows, in the form that `windows.py` describes. Boxes of no size are dropped."""
    own = [
        (x.x, x.y, x.x + x.width, x.y + x.height, classes.index(x.label), EXACT) for x in marks if x.label in classes
    ]
    boxes = np.reshape(own, (-1, 6)) * [*view, *view, 1, 1]
    return boxes[(boxes[:, 2:CLASS] > boxes[:, :2]).all(1)]


def sized(boxes: np.ndarray) -> np.ndarray:
    """Boxes given by their corners, as x, y, width and height."""
    return np.hstack([boxes[:, :2], boxes[:, 2:CLASS] - boxes[:, :2]])


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return metrics.overlaps(sized(first), sized(second))


def matched(found: np.ndarray, true: np.ndarray) -> np.ndarray:
    """For each find, surest first, the index of the true box that it matches, or -1."""
    return metrics.matched(sized(true), true[:, CLASS], sized(found), found[:, CLASS])[0]
