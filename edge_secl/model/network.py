"""A trunk that comes as a ready ONNX graph instead of as layers of filters. It can be run, and never trained."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import onnx
from onnx import numpy_helper

from edge_secl.model.graph import Graph, Node
from edge_secl.model.tensors import Tensor

PREFIX = "trunk/"  # put before a network's inner names, so that they differ from those of the graph that it joins


@dataclass(frozen=True, eq=False)
class Network:
    """Leads from the normalised image to the values in `shapes`, at one input size. Only the needed nodes are run."""

    skeleton: Tensor  # the bytes of a GraphProto: the nodes, and the constants that are no weights
    weights: Mapping[str, Tensor]  # kept apart from the nodes, so that the views of a trunk share them in the store
    shapes: Mapping[str, tuple[int, ...]]  # of each map, [C, H, W], and vector, [C], that may be read
    macs: int  # multiply-adds for an image
    widest: int  # the most values that one node gives for an image
    opset: int

    @classmethod
    def of(cls, graph: Graph, weights: Mapping[str, Tensor], macs: int, widest: int) -> "Network":
        """What `graph` declares may be read. Its nodes name the `weights`; its own tensors should be small."""
        constants = [numpy_helper.from_array(values(), name) for name, values in graph.tensors.items()]
        skeleton = onnx.GraphProto(node=[node.proto() for node in graph.nodes], initializer=constants)
        shapes = {name: shape for name, (_, shape) in graph.types.items()}
        return cls(np.frombuffer(skeleton.SerializeToString(), np.uint8), weights, shapes, macs, widest, graph.opset)

    @cached_property
    def _own(self) -> Graph:
        skeleton = onnx.GraphProto.FromString(np.asarray(self.skeleton).tobytes())
        graph = Graph(nodes=[Node.of(node) for node in skeleton.node])
        graph.tensors = {t.name: partial(np.asarray, numpy_helper.to_array(t)) for t in skeleton.initializer}
        return graph

    @cached_property
    def _reads(self) -> dict[frozenset[str], set[str]]:
        """What computing some values reads. The planner asks for the same ones many times."""
        return {}

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key not in ("_own", "_reads")}

    def add_to(self, graph: Graph) -> None:
        graph.opset = self.opset
        graph.nodes += self._own.nodes
        graph.tensors |= self._own.tensors | {name: partial(np.asarray, x) for name, x in self.weights.items()}

    def weights_for(self, names: Iterable[str]) -> Sequence[Tensor]:
        """The weights that computing `names` takes."""
        if (wanted := frozenset(names)) not in self._reads:
            self._reads[wanted] = {name for node in self._own.between((), wanted) for name in node.reads}
        return [tensor for name, tensor in self.weights.items() if name in self._reads[wanted]]
