"""The shapes of a user's network at one input size, and the values in it that are worth reading."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from math import prod

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from edge_secl.core.framing import Size
from edge_secl.core.names import some
from edge_secl.errors import InputError
from edge_secl.model.graph import IR_VERSION, Node
from edge_secl.model.session import CPU
from edge_secl.trunks.onnx_file.source import THEIRS, Source

MOST_FEATURES = 6144  # the most that are read by default. A task's size grows with them
EXTRA_TOKENS = 5  # a transformer may put this many before its patches: a class token, and registers


@dataclass(frozen=True)
class Output:
    """A value of the user's network that can be read."""

    name: str  # as the file has it
    channels: int
    grid: tuple[int, ...] = ()  # rows and columns, if it can be read as a map
    tokens: int = 0  # how many, if its channels come last

    @property
    def extra_tokens(self) -> int:
        return self.tokens - prod(self.grid) if self.tokens and self.grid else 0


def quiet_session(graph: bytes) -> onnxruntime.InferenceSession:
    """A session that logs nothing, for a graph that may well fail."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level, options.enable_cpu_mem_arena = 1, 4, False
    return onnxruntime.InferenceSession(graph, options, providers=list(CPU))


class Probe:
    """Runs the network once, on one image. Raises onnxruntime's error if it cannot."""

    def __init__(self, source: Source, size: Size) -> None:
        self._source, self.size = source, size
        self._nodes = _on_the_image(source)
        self._shapes = self._measured()

    @property
    def widest(self) -> int:
        return max(map(prod, self._shapes.values()))

    @property
    def macs(self) -> int:
        shapes = self._shapes | {name: tensor.shape for name, tensor in self._source.weights.items()}
        total = 0
        for node in self._nodes:
            if node.op == "Conv":
                total += prod(shapes[node.output]) * prod(shapes.get(node.inputs[1], ())[1:])
            elif node.op in ("MatMul", "Gemm"):
                total += prod(shapes[node.output]) * shapes.get(node.inputs[0], (1,))[-1]
        return total

    def named(self, names: Sequence[str]) -> list[Output]:
        """In the network's order."""
        readable = {x.name: x for x in map(self._output, self._shapes) if x}
        for name in names:
            if name not in readable:
                near = get_close_matches(name, readable) or [x.name for x in self.chosen()]
                raise InputError(
                    f"{self._source.name} has no map, tokens or vector called {name!r}. Give --trunk-outputs names "
                    f"such as {some(near)}; a dry run without it lists the usual choice."
                )
        return [output for name, output in readable.items() if name in names]

    def chosen(self) -> list[Output]:
        """What each convolution reads, what each residual step of a transformer gives, and the last map."""
        names = {node.inputs[0] for node in self._nodes if node.op == "Conv"}
        narrows = [(node, self._output(node.output)) for node in self._narrows()]
        names |= {node.output for node, x in narrows if x and x.tokens and node.op == "Add"}
        names |= set([node.output for node, x in narrows if x and x.grid and not x.tokens][-1:])
        ends = [value.name for value in self._source.model.graph.output]
        outputs = [x for x in self._outputs({*names, *ends}) if (x.grid or x.tokens) and x.channels > 3]
        if len(outputs) < 2:  # too little to go by, so take the network's own answer as well
            outputs = self._outputs({*ends, *(THEIRS + x.name for x in outputs)})
        for step in range(1, len(outputs)):
            thinned = outputs[::-step][::-1]
            if sum(x.channels * (2 if x.extra_tokens else 1) for x in thinned) <= MOST_FEATURES:
                return thinned
        return outputs[-1:]

    def first_layer(self) -> Callable[[np.ndarray], list[np.ndarray]] | None:
        """From an input as [H, W, 3], to what the first layer with more than a picture's channels reads and gives."""
        for node in self._nodes:
            if node.op in ("Conv", "MatMul", "Gemm") and self._shapes[node.output][1 if node.op == "Conv" else -1] > 3:
                names = (node.inputs[0], node.output)
                casts = [helper.make_node("Cast", [x], [f"values of {x}"], to=TensorProto.FLOAT) for x in names]
                before = [x.proto() for x in self._source.graph().between((), names)]
                return self._runner(before, casts, TensorProto.FLOAT)
        return None

    def _outputs(self, names: Iterable[str]) -> list[Output]:
        return [x for x in (self._output(name) for name in self._shapes if name in names) if x]

    def _output(self, name: str) -> Output | None:
        shape, (width, height), bare = self._shapes[name], self.size, name.removeprefix(THEIRS)

        def is_grid(rows: int, columns: int) -> bool:
            return rows * columns > 1 and abs(rows * width - columns * height) <= max(width, height) * 1.5

        match shape:
            case (1, channels) | (1, channels, 1, 1):
                return Output(bare, channels)
            case (1, channels, rows, columns) if is_grid(rows, columns):
                return Output(bare, channels, (rows, columns))
            case (1, rows, columns, channels) if is_grid(rows, columns):
                return Output(bare, channels, (rows, columns), rows * columns)
            case (1, tokens, channels) if tokens > 1:
                grids = ((height // patch, width // patch) for patch in range(2, min(width, height) // 2 + 1))
                return Output(
                    bare, channels, next((g for g in grids if 0 <= tokens - prod(g) <= EXTRA_TOKENS), ()), tokens
                )
        return None

    def _narrows(self) -> list[Node]:
        """The bottlenecks: nodes through which everything that the rest of the network knows of the image passes."""
        last_read = {name: i for i, node in enumerate(self._nodes) for name in node.reads}
        found, needed_until = [], last_read.get(self._source.input.name, 0)
        for i, node in enumerate(self._nodes):
            if needed_until <= i and not node.further:
                found.append(node)
            needed_until = max(needed_until, *(last_read.get(name, 0) for name in node.outputs))
        return found

    def _measured(self) -> dict[str, tuple[int, ...]]:
        names = [x for node in self._nodes if not node.op.endswith("ToSequence") for x in node.outputs if x]
        ends = [helper.make_node("Shape", [name], [f"shape of {name}"]) for name in names]
        run = self._runner(self._source.model.graph.node, ends, TensorProto.INT64)
        shapes = run(np.zeros((self.size.height, self.size.width, 3)))
        return {name: tuple(found.tolist()) for name, found in zip(names, shapes, strict=True)}

    def _runner(
        self, nodes: Iterable[onnx.NodeProto], ends: Sequence[onnx.NodeProto], gives: int
    ) -> Callable[[np.ndarray], list[np.ndarray]]:
        """From an input as [H, W, 3], through `nodes`, to the values of `ends`, whose element type is `gives`."""
        source, (width, height) = self._source, self.size
        shape = (1, height, width, source.channels) if source.channels_last else (1, source.channels, height, width)
        element = source.input.type.tensor_type.elem_type
        graph = helper.make_graph(
            [*nodes, *ends],
            source.name,
            [helper.make_tensor_value_info(source.input.name, element, shape)],
            [helper.make_tensor_value_info(end.output[0], gives, None) for end in ends],
            source.model.graph.initializer,
        )
        model = helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", source.opset)])
        weights = (numpy_helper.from_array(np.asarray(values), name) for name, values in source.weights.items())
        pieces = (onnx.ModelProto(graph=onnx.GraphProto(initializer=[x])).SerializeToString() for x in weights)
        session = quiet_session(b"".join([model.SerializeToString(), *pieces]))

        def run(picture: np.ndarray) -> list[np.ndarray]:
            image = picture.mean(2, keepdims=True) if source.channels == 1 else picture
            image = image if source.channels_last else image.transpose(2, 0, 1)
            return session.run(None, {source.input.name: image[None].astype(helper.tensor_dtype_to_np_dtype(element))})

        return run


def _on_the_image(source: Source) -> list[Node]:
    """The nodes whose values depend on the pixels."""
    known, nodes = {source.input.name}, []
    for node in source.graph().nodes:
        if node.op not in ("Shape", "Size") and not known.isdisjoint(node.reads):
            known.update(filter(None, node.outputs))
            nodes.append(node)
    return nodes
