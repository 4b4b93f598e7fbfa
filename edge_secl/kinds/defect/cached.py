"""Reads the pictures of a `learn` or a lesson from the cache of features, and scores them with the task's own nodes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edge_secl.features.frozen import Features, batches
from edge_secl.kinds import gaussian
from edge_secl.kinds.defect import nodes
from edge_secl.kinds.defect.parameters import Evidence, Scoring
from edge_secl.kinds.defect.patches import Cells, add_cells, patch_shape
from edge_secl.model.graph import Graph
from edge_secl.model.nodes import add_reshaped
from edge_secl.model.session import Session
from edge_secl.model.structure import POOLED

Function = Callable[[np.ndarray], np.ndarray]


class Sight(NamedTuple):
    """The values that `nodes.Seen` names, computed for N pictures."""

    whitened: np.ndarray  # [N, vectors, width]
    distances: np.ndarray  # the rest are [N, 1, rows, columns]
    raised: np.ndarray
    heat: np.ndarray


class CachedImages:
    """The patches and pooled features of the rows of a `Features`."""

    def __init__(self, features: Features, scoring: Scoring) -> None:
        assert features.maps is not None
        self._features, self._maps, self.sources, self.scoring = features, features.maps, features.map_names, scoring
        cached = {name: features.maps.record[name].shape for name in self.sources}
        self._shapes = {name: (channels, rows, columns) for name, (rows, columns, channels) in cached.items()}
        self.shape = patch_shape(self._shapes, scoring)
        self.grid = self.shape[:2]

    def rows(self, images: np.ndarray) -> np.ndarray:
        """The cached rows of `images`: first the images themselves, then their changed copies."""
        return self._maps.rows[np.isin(self._maps.rows % self._features.images, images)]

    def pooled(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for chunk in batches(rows, gaussian.CHUNK):
            yield self._features.pooled.read(chunk)[POOLED].astype(np.float32)

    def each(self, add: Callable[[Graph, Cells], list[str]], rows: np.ndarray) -> Iterator[list[np.ndarray]]:
        """For each row, yield the values of the nodes that `add` puts into a graph and declares."""
        graph = Graph()
        sources = [graph.declare(name, shape) for name, shape in self._shapes.items()]
        outputs = add(graph, add_cells(graph, sources, self.scoring))
        session = Session(graph.cut(sources, outputs), arena=False)
        for row in rows:
            maps = self._maps.read(np.array([row]))
            found = session({x: maps[x].transpose(0, 3, 1, 2).astype(np.float32, order="C") for x in session.inputs})
            yield [found[name][0] for name in outputs]

    def through(self, add: Callable[[Graph, Cells], str], shape: Sequence[int], rows: np.ndarray) -> np.ndarray:
        """Run the nodes that `add` makes on each row, and stack the results. `shape` is that of one result."""
        found = np.empty((len(rows), *shape), np.float32)
        made = self.each(lambda graph, cells: [graph.declare(add(graph, cells), shape)], rows)
        for target, (values,) in zip(found, made, strict=False):  # with no row, no session is built
            target[:] = values
        return found

    def each_distance(self, evidence: Sequence[Evidence], rows: np.ndarray) -> np.ndarray:
        """Each row's distance under each evidence, as [rows, evidence]. Divided by the pass mark, these are scores."""

        def add(graph: Graph, cells: Cells) -> str:
            heats = [nodes.add_seen(graph, cells, x, self.scoring).heat for x in evidence]
            return graph.add("Concat", *(nodes.add_highest(graph, heat) for heat in heats), axis=1)

        return self.through(add, [len(evidence)], rows)

    def distances(self, evidence: Sequence[Evidence], rows: np.ndarray) -> np.ndarray:
        return self.each_distance(evidence, rows).max(1).astype(float)

    def sight(self, evidence: Evidence, rows: np.ndarray) -> Sight:
        grid = nodes.grid_of(evidence, self.grid)

        def add(graph: Graph, cells: Cells) -> list[str]:
            seen, shape = (
                nodes.add_seen(graph, cells, evidence, self.scoring),
                (grid[0] * grid[1], evidence.mean.shape[0]),
            )
            whitened = graph.declare(add_reshaped(graph, seen.whitened, *shape), shape)
            return [whitened, *(graph.declare(x, (1, *grid)) for x in (seen.distances, seen.heat, seen.raised) if x)]

        whitened, distances, heat, *raised = map(np.stack, zip(*self.each(add, rows), strict=True))
        return Sight(whitened, distances, raised[0] if raised else np.ones_like(heat), heat)


def as_function(given: Sequence[int], made: Sequence[int], add: Callable[[Graph, str], str]) -> Function:
    """Turn the nodes that `add` makes into a function of a batch. `given` and `made` are shapes for one picture."""
    graph = Graph()
    result = graph.declare(add(graph, graph.declare("given", given)), made)
    session = Session(graph.cut(["given"], [result]), arena=False)
    return lambda values: session({"given": np.ascontiguousarray(values, np.float32)})[result]
