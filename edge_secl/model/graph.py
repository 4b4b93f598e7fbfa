"""An ONNX graph that can be cut between any of its values, and written without holding all its weights."""

import json
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from edge_secl.errors import InputError, StoreError

OPSET, IR_VERSION = 17, 8  # the newest that every JetPack's onnxruntime loads
METADATA_KEY, CHECKSUM_KEY = "edge_secl", "edge_secl_crc32"
FORMAT = 1


class Node(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]
    further: tuple[str, ...] = ()  # outputs after the first, which only a user's trunk has

    @classmethod
    def of(cls, node: onnx.NodeProto) -> "Node":
        attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        return cls(node.op_type, tuple(node.input), node.output[0], attributes, tuple(node.output[1:]))

    def proto(self) -> onnx.NodeProto:
        return helper.make_node(self.op, self.inputs, self.outputs, **self.attributes)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.output, *self.further)

    @property
    def reads(self) -> tuple[str, ...]:
        """Its inputs, and what a loop's body or a branch reads from outside."""
        if not self.attributes:
            return self.inputs
        outer: list[str] = []
        for body in (value for value in self.attributes.values() if isinstance(value, onnx.GraphProto)):
            own = {x.name for x in (*body.input, *body.initializer)} | {x for node in body.node for x in node.output}
            outer += [name for node in body.node for name in Node.of(node).reads if name not in own]
        return (*self.inputs, *outer)


@dataclass
class Graph:
    nodes: list[Node] = field(default_factory=list)
    tensors: dict[str, Callable[[], np.ndarray]] = field(default_factory=dict)  # called only when written
    # Each value's element type, and its shape for one image.
    types: dict[str, tuple[int, tuple[int, ...]]] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    prefix: str = ""  # put before the names that the graph makes up
    opset: int = OPSET  # newer only where a user's trunk is

    def add(self, op: str, *inputs: str, name: str | None = None, **attributes: Any) -> str:
        """Append a node; returns the name of its value."""
        self.nodes.append(Node(op, inputs, name or f"{self.prefix}{op}:{len(self.nodes)}", attributes))
        return self.nodes[-1].output

    def constant(self, value: Any) -> str:
        """An array, a stored tensor, or a function that makes one."""
        name = f"{self.prefix}tensor:{len(self.tensors)}"
        self.tensors[name] = value if callable(value) else partial(np.asarray, value)
        return name

    def declare(self, name: str, shape: Sequence[int], element: int = onnx.TensorProto.FLOAT) -> str:
        """Let a cut begin or end at `name`."""
        self.types[name] = (element, tuple(shape))
        return name

    def between(self, inputs: Collection[str], outputs: Iterable[str]) -> list[Node]:
        """The nodes that must run to get `outputs` when `inputs` are known."""
        wanted, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if any(name and name in wanted and name not in inputs for name in node.outputs):
                nodes.append(node)
                wanted.update(node.reads)
        return nodes[::-1]

    def chunks(self, inputs: Sequence[str], outputs: Sequence[str], described: bool = True) -> Iterator[bytes]:
        """The part of the graph between `inputs` and `outputs`, as an ONNX file in pieces.

        Serialised messages merge when joined, so each tensor is a message of its own and is in memory alone.
        """
        needed = self.between(inputs, outputs)
        nodes = [part.proto() for node in needed for part in _in_opset(node, self.opset)]
        wanted = {*outputs, *(name for node in needed for name in node.reads)}
        inner = [name for name in self.types if name in wanted and name not in (*inputs, *outputs)]
        used = [name for name in inputs if name in wanted]
        skeleton = helper.make_graph(
            nodes, METADATA_KEY, self._values(used), self._values(outputs), value_info=self._values(inner)
        )
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(skeleton, ir_version=IR_VERSION, opset_imports=opsets, producer_name="edge-secl")
        if described:
            helper.set_model_props(model, {METADATA_KEY: json.dumps(self.metadata)})
        yield model.SerializeToString()
        checksum = _checksum(model)
        for name, values in self.tensors.items():
            if name in wanted:
                piece = onnx.ModelProto()
                piece.graph.initializer.append(numpy_helper.from_array(values(), name))
                checksum = _checksum(piece, checksum)
                yield piece.SerializeToString()
        seal = onnx.ModelProto()
        helper.set_model_props(seal, {CHECKSUM_KEY: str(checksum)})
        yield seal.SerializeToString()

    def cut(self, inputs: Sequence[str], outputs: Sequence[str]) -> bytes:
        """The same part as bytes, for a session.

        It has no metadata, so an unchanged trunk always gives the same bytes.
        """
        return b"".join(self.chunks(inputs, outputs, described=False))

    def _values(self, names: Sequence[str]) -> list[onnx.ValueInfoProto]:
        return [helper.make_tensor_value_info(n, self.types[n][0], ["N", *self.types[n][1]]) for n in names]

    @classmethod
    def read(cls, path: Path) -> "Graph":
        """Open a `model.onnx` that edge-secl wrote."""
        remedy = "Give the model.onnx from a store, and copy it again if it was cut short."
        try:
            model = onnx.load_model_from_string(path.read_bytes())
            notes = {p.key: p.value for p in model.metadata_props}
            metadata = json.loads(notes[METADATA_KEY])
            if CHECKSUM_KEY in notes and int(notes[CHECKSUM_KEY]) != _checksum(model):
                raise InputError(f"{path} is damaged: its content does not match its checksum. {remedy}")
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. {remedy}") from error
        except (DecodeError, KeyError, ValueError) as error:
            raise InputError(f"{path} is not a whole edge-secl model. {remedy}") from error
        if metadata["format"] > FORMAT:
            raise StoreError(f"{path} was written by a newer edge-secl. Upgrade edge-secl to use it.")
        graph = cls(outputs=[value.name for value in model.graph.output], metadata=metadata)
        graph.opset = model.opset_import[0].version
        graph.tensors = {t.name: partial(numpy_helper.to_array, t) for t in model.graph.initializer}
        graph.nodes = [Node.of(node) for node in model.graph.node]
        for value in (*model.graph.input, *model.graph.value_info, *model.graph.output):
            kind = value.type.tensor_type
            graph.declare(value.name, [dim.dim_value for dim in kind.shape.dim[1:]], kind.elem_type)
        made = {"", "image", *graph.tensors, *(x for node in graph.nodes for x in node.outputs)}  # "": omitted
        if any(name not in made for node in graph.nodes for name in node.reads):
            raise InputError(f"{path} lacks some of its weights. {remedy}")
        return graph


def _in_opset(node: Node, opset: int) -> list[Node]:
    """From opset 18, a reduction takes its axes as an input. Nothing else that tasks use has changed."""
    if opset < 18 or not node.op.startswith("Reduce") or "axes" not in node.attributes:
        return [node]
    attributes, axes = dict(node.attributes), f"{node.output}:axes"
    constant = Node("Constant", (), axes, {"value_ints": attributes.pop("axes")})
    return [constant, node._replace(inputs=(*node.inputs, axes), attributes=attributes)]


def _checksum(model: onnx.ModelProto, running: int = 0) -> int:
    """A checksum of the weights and nodes. One of the file would not do, since saving it again reorders its bytes."""
    graph = model.graph
    described = (note for note in model.metadata_props if note.key == METADATA_KEY)
    for part in (*described, *graph.node, *graph.input, *graph.value_info, *graph.output, *graph.initializer):
        running = zlib.crc32(part.SerializeToString(), running)
    return running
