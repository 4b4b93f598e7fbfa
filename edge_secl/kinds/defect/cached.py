"""The pictures of a `learn` or a lesson, as a defect task reads them from the cache and scores them by its nodes."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from edge_secl.features.frozen import Features, batches
from edge_secl.kinds import gaussian
from edge_secl.kinds.defect import nodes
from edge_secl.kinds.defect.parameters import Detector, Scoring
from edge_secl.kinds.defect.patches import add_patches, patch_shape
from edge_secl.model.graph import Graph
from edge_secl.model.session import Session
from edge_secl.model.structure import POOLED

Function = Callable[[np.ndarray], np.ndarray]


class CachedImages:
    """The patches and pooled features of the rows of a `Features`."""

    def __init__(self, features: Features, scoring: Scoring) -> None:
        assert features.maps is not None
        self._features, self._maps, self.sources = features, features.maps, features.map_names
        cached = {name: features.maps.record[name].shape for name in self.sources}
        shapes = {name: (channels, rows, columns) for name, (rows, columns, channels) in cached.items()}
        self.shape, graph = patch_shape(shapes, scoring), Graph()
        sources = [graph.declare(name, shape) for name, shape in shapes.items()]
        self._patches = Session(graph.cut(sources, [graph.declare(add_patches(graph, sources, scoring), self.shape)]))
        self._grid = grid = self.shape[:2]
        # From cells to cells, each [N, 1, rows, columns].
        self.heat = _run((1, *grid), (1, *grid), lambda graph, x: nodes.add_heat(graph, x, scoring, grid))
        self.blurred = _run((1, *grid), (1, *grid), lambda graph, x: nodes.add_blurred(graph, x, scoring, grid))

    def rows(self, images: np.ndarray) -> np.ndarray:
        """Every copy of `images` whose maps are cached."""
        return self._maps.rows[np.isin(self._maps.rows % self._features.images, images)]

    def patches(self, row: int) -> np.ndarray:
        """[rows, columns, width]"""
        maps = self._maps.read(np.array([row]))
        planes = {name: np.ascontiguousarray(x.transpose(0, 3, 1, 2), np.float32) for name, x in maps.items()}
        return self._patches(planes)[self._patches.outputs[0]][0]

    def pooled(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for chunk in batches(rows, gaussian.CHUNK):
            yield self._features.pooled.read(chunk)[POOLED].astype(np.float32)

    def cells(self, detector: Detector, rows: np.ndarray) -> Iterator[np.ndarray]:
        """For each row, its patches' distances from the nearest centres: [1, 1, rows, columns]."""
        run = _run(self.shape, (1, *self._grid), lambda graph, x: nodes.add_distances(graph, x, detector, self._grid))
        return (run(self.patches(row)[None]) for row in rows)

    def distances(self, detector: Detector, rows: np.ndarray) -> np.ndarray:
        """Each row's score, times the pass mark."""
        return np.array([float(self.heat(cells).max()) for cells in self.cells(detector, rows)])


def _run(given: Sequence[int], made: Sequence[int], add: Callable[[Graph, str], str]) -> Function:
    """Nodes as a function of one batch. The shapes are those of one picture."""
    graph = Graph()
    result = graph.declare(add(graph, graph.declare("given", given)), made)
    session = Session(graph.cut(["given"], [result]), arena=False)
    return lambda values: session({"given": np.ascontiguousarray(values, np.float32)})[result]
