"""A user's ONNX file, taken apart into its nodes and its weights, or refused with the reason."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, compose, helper, inliner, numpy_helper, version_converter
from onnx.checker import ValidationError

from edge_secl.core.files import file_digest
from edge_secl.core.framing import SIDES, Size
from edge_secl.core.names import some
from edge_secl.device.faults import first_line
from edge_secl.errors import InputError
from edge_secl.model.graph import METADATA_KEY, OPSET, Graph, Node
from edge_secl.model.network import PREFIX
from edge_secl.model.structure import Tensor

THEIRS = f"{PREFIX}file/"  # before each name that the file has
LARGEST = 2**30  # the most bytes of weights. ONNX cannot hold twice that in one file
SMALL = 256  # values; a tensor with fewer stays among the nodes
FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)


@dataclass(frozen=True, eq=False)
class Source:
    """The store keeps this whole, so that a later view can read other outputs, or take another size."""

    name: str
    skeleton: Tensor  # the bytes of the file's model, without `weights`
    weights: Mapping[str, Tensor]

    @cached_property
    def model(self) -> onnx.ModelProto:
        return onnx.load_model_from_string(np.asarray(self.skeleton).tobytes())

    @property
    def opset(self) -> int:
        return _opset(self.model)

    @property
    def input(self) -> onnx.ValueInfoProto:
        return self.model.graph.input[0]

    @property
    def channels_last(self) -> bool:
        return _dims(self.input)[1] not in (1, 3) and _dims(self.input)[3] in (1, 3)

    @property
    def channels(self) -> int:
        return _dims(self.input)[3 if self.channels_last else 1] or 3

    @property
    def size(self) -> Size | None:
        """The size at which it was exported, unless that was left open."""
        height, width = _dims(self.input)[1:3] if self.channels_last else _dims(self.input)[2:]
        return Size(width, height) if all(SIDES[0] <= side <= SIDES[1] for side in (width, height)) else None

    def graph(self) -> Graph:
        """Its nodes and small tensors."""
        theirs = self.model.graph
        graph = Graph([Node.of(node) for node in theirs.node], prefix=PREFIX, opset=self.opset)
        graph.tensors = {t.name: partial(numpy_helper.to_array, t) for t in theirs.initializer}
        return graph


def refusal(name: str, reason: str, remedy: str) -> InputError:
    return InputError(f"{name} cannot be a trunk: {reason}. {remedy}")


def fingerprint(path: Path) -> str:
    """A hash of the file, and of any separate files that hold its weights."""
    with _reading(path):
        digests = [file_digest(file) for file in _files(path, onnx.load(path, "protobuf", load_external_data=False))]
    return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()


def read(path: Path) -> Source:
    with _reading(path):
        model = onnx.load(path, "protobuf", load_external_data=False)
        _check_size(path, sum(file.stat().st_size for file in _files(path, model)))
        onnx.load_external_data_for_model(model, str(path.parent))
        if model.functions:
            model = inliner.inline_local_functions(model)
        _check(path.name, model)
        weights = _take_weights(model.graph)
    if _opset(model) < OPSET:
        model = _converted(path.name, model)
    graph = compose.add_prefix_graph(model.graph, THEIRS, inplace=True)
    del graph.value_info[:]
    # The weights were inputs until now, so that converting and renaming knew them.
    del graph.input[1:]
    skeleton = np.frombuffer(model.SerializeToString(), np.uint8)
    return Source(path.name, skeleton, {THEIRS + name: values for name, values in weights.items()})


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        _check_size(path, path.stat().st_size)
        yield
    except OSError as error:
        remedy = "If the exporter wrote the weights to a second file, copy that beside it."
        raise refusal(path.name, f"{error.filename} cannot be read ({error.strerror})", remedy) from error
    except (DecodeError, ValidationError, ValueError, TypeError) as error:
        reason = f"it is not a whole ONNX model ({first_line(error)})"
        raise refusal(path.name, reason, "Export it again, or copy it again if it was cut short.") from error


def _check_size(path: Path, size: int) -> None:
    if size > LARGEST:
        raise refusal(path.name, f"it has {size >> 20} MiB, and the limit is {LARGEST >> 20}", "Take a smaller one.")


def _files(path: Path, model: onnx.ModelProto) -> list[Path]:
    apart = {x.value for tensor in model.graph.initializer for x in tensor.external_data if x.key == "location"}
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in apart):
        raise ValueError("its weights lie outside its folder")
    return [path, *(path.parent / name for name in sorted(apart))]


def _check(name: str, model: onnx.ModelProto) -> None:
    if not model.graph.node or not _opset(model):
        raise ValueError("it has no graph")
    if any(note.key == METADATA_KEY for note in model.metadata_props):
        raise refusal(name, "edge-secl wrote it", "Give the trunk that it was learned with, or `merge` its task.")
    if foreign := sorted({f"{x.domain}.{x.op_type}" for x in model.graph.node if x.domain not in ("", "ai.onnx")}):
        remedy = "Give the file as it was exported, before any runtime optimised it."
        raise refusal(name, f"it has operators that are not ONNX's own: {some(foreign, 3)}", remedy)
    given = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in given]
    remedy = "Export a network whose one input is a batch of images, as float [N, 3, H, W]."
    if len(inputs) != 1:
        raise refusal(name, f"it has {len(inputs)} inputs ({some(value.name for value in inputs)})", remedy)
    dims, element = _dims(inputs[0]), inputs[0].type.tensor_type.elem_type
    if element not in FLOATS or len(dims) != 4 or (dims[1] not in (0, 1, 3) and dims[3] not in (1, 3)):
        shape = ", ".join(str(dim or "?") for dim in dims)
        raise refusal(name, f"its input is {TensorProto.DataType.Name(element).lower()} [{shape}]", remedy)


def _take_weights(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    """Turn the large tensors into inputs that follow the image, and return their values."""
    for i in reversed(range(len(graph.node))):
        node = graph.node[i]
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[i]
    given, weights = {tensor.name for tensor in graph.initializer}, {}
    for i in reversed(range(len(graph.input))):
        if graph.input[i].name in given:
            del graph.input[i]
    for i in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[i]
        if prod(tensor.dims) >= SMALL:
            weights[tensor.name] = numpy_helper.to_array(tensor)
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            del graph.initializer[i]
    return weights


def _converted(name: str, model: onnx.ModelProto) -> onnx.ModelProto:
    model.ir_version = max(model.ir_version, 4)  # before that, every tensor had to be an input too
    try:
        return version_converter.convert_version(model, OPSET)
    except Exception as error:  # the converter's errors share no narrower base
        reason = f"its opset {_opset(model)} cannot be converted ({first_line(error)})"
        raise refusal(name, reason, f"Export it with opset {OPSET}.") from error


def _opset(model: onnx.ModelProto) -> int:
    return max((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0)


def _dims(value: onnx.ValueInfoProto) -> list[int]:
    """0 where one is left open."""
    return [max(0, dim.dim_value) for dim in value.type.tensor_type.shape.dim]
