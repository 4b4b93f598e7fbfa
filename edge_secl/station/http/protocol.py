"""The Open Inference Protocol's messages, with Triton's binary tensors."""

import math
from codecs import BOM_UTF8
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response

from edge_secl.api.exporting import DATATYPES, protocol_name
from edge_secl.errors import ImageTooLargeError, InputError
from edge_secl.inference.runner import Runner, Values
from edge_secl.model.graph import Graph
from edge_secl.station.budget import Budget

JSON_LENGTH = "Inference-Header-Content-Length"
MOST_JSON = 1 << 18  # bytes, without the tensor's numbers
PARSED_BYTES = 100  # the most that a byte of JSON, or a number on its way to JSON, takes as Python's objects
PIECE = 1 << 16


class Output(Struct):
    name: str
    parameters: dict[str, Any] = {}


class Data(Struct, kw_only=True):
    data: Raw = Raw()  # left as text: pydantic and `json` would take up to 30 times its size


class Input(Data):
    name: str
    shape: list[int]
    datatype: str
    parameters: dict[str, Any] = {}


class Outline(Struct):
    """What can be read of a request of any size, since all else in it is skipped."""

    inputs: tuple[Data]


class Inference(Struct):
    inputs: tuple[Input]
    outputs: list[Output] | None = None
    id: str | None = None
    parameters: dict[str, Any] = {}


def describe(view: Runner) -> dict[str, Any]:
    graph = view.graph
    return {
        "name": protocol_name(view.file),
        "versions": [str(view.version)],
        "platform": "onnxruntime_onnx",
        "inputs": [_tensor(graph, "image", -1)],
        "outputs": [_tensor(graph, name, -1) for name in graph.outputs],
    }


def infer(view: Runner, body: bytes, json_length: str | None, most: int, batch: int, budget: Budget) -> Response:
    """Answer one request of at most `most` images, `batch` at a time."""
    parsing = PARSED_BYTES * min(len(body), MOST_JSON) + len(body) // 2
    with budget.taking(parsing, "Reading the request", ImageTooLargeError):
        request, binary = _parse(body, json_length)
        pixels = _pixels(request.inputs[0], binary, view.framing.shape, most)
    wanted = request.outputs or [Output(name=name) for name in view.graph.outputs]
    for output in wanted:
        if output.name not in view.graph.outputs:
            raise InputError(f"There is no output {output.name!r}. Ask for: {', '.join(view.graph.outputs)}.")
        if output.parameters.keys() & {"classification", "shared_memory_region"}:
            raise InputError("Classification and shared memory are not supported. For labels, use POST /predict.")
    by_name = {output.name: output for output in wanted}
    runs = [view.run(pixels[i : i + batch], list(by_name)) for i in range(0, len(pixels), batch)]
    values = sum(value.size for run in runs for value in run.values())
    with budget.taking(PARSED_BYTES * values, "Writing the answer", ImageTooLargeError):
        return _response(view, request, by_name, runs)


def _response(view: Runner, request: Inference, by_name: dict[str, Output], runs: list[Values]) -> Response:
    outputs, tails = [], []
    for name, output in by_name.items():
        values = np.concatenate([run[name] for run in runs])
        outputs.append(_tensor(view.graph, name, len(values)))
        if output.parameters.get("binary_data", request.parameters.get("binary_data_output")):
            tails.append(values.tobytes())
            outputs[-1]["parameters"] = {"binary_data_size": values.nbytes}
        else:
            outputs[-1]["data"] = values.ravel().tolist()
    echoed = {} if request.id is None else {"id": request.id}
    models = {"model_" + entry["output"].removeprefix("logits_"): entry["model"] for entry in view.entries.values()}
    served = {"model_name": protocol_name(view.file), "model_version": str(view.version), "parameters": models}
    head = msgspec.json.encode({**served, **echoed, "outputs": outputs})
    if not tails:
        return Response(head, media_type="application/json")
    return Response(b"".join([head, *tails]), 200, {JSON_LENGTH: str(len(head))}, "application/octet-stream")


def _tensor(graph: Graph, name: str, count: int) -> dict[str, Any]:
    element, shape = graph.types[name]
    return {"name": name, "datatype": DATATYPES[element], "shape": [count, *shape]}


def _parse(body: bytes, json_length: str | None) -> tuple[Inference, memoryview]:
    """The request, and the bytes after its JSON."""
    try:
        length = len(body) if json_length is None else int(json_length)
        if not 0 <= length <= len(body):
            raise ValueError(f"it has {len(body)} bytes, not {length}")
        text = memoryview(body)[len(BOM_UTF8) if body.startswith(BOM_UTF8) else 0 : length]
        if length - len(msgspec.json.decode(text, type=Outline).inputs[0].data) <= MOST_JSON:
            return msgspec.json.decode(text, type=Inference), memoryview(body)[length:]
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        remedy = f"Send uncompressed JSON with one input. If binary tensors follow, {JSON_LENGTH} is the JSON's size."
        raise InputError(f"Not an inference request: {error}. {remedy}") from error
    raise InputError(f"The JSON is over {MOST_JSON // 1024} KiB besides the input's `data`. Leave the rest out.")


def _pixels(image: Input, binary: memoryview, shape: tuple[int, ...], most: int) -> np.ndarray:
    if (image.name, image.datatype, image.shape[1:]) != ("image", "UINT8", list(shape)) or image.shape[0] < 1:
        raise InputError(f"Send the input 'image' as UINT8 of shape [N, {shape[0]}, {shape[1]}, 3], with N at least 1.")
    if image.shape[0] > most:
        raise HTTPException(413, f"A request may hold {most} images. Send them in several.")
    count = math.prod(image.shape)
    if "binary_data_size" in image.parameters:
        if not image.parameters["binary_data_size"] == len(binary) == count:
            raise InputError(f"That shape takes {count} bytes after the JSON, and as binary_data_size.")
        return np.frombuffer(binary, np.uint8).reshape(image.shape)
    try:
        return np.frombuffer(_as_bytes(memoryview(image.data)), np.uint8).reshape(image.shape)
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"That shape takes {count} whole numbers from 0 to 255 as `data`.") from error


def _as_bytes(array: memoryview) -> bytearray:
    """The numbers of a JSON array, however it is nested, read a piece at a time."""
    values, last = bytearray(), b""
    for start in range(0, len(array), PIECE):
        numbers, _, last = (last + array[start : start + PIECE]).translate(None, b"[] \t\r\n").rpartition(b",")
        values.extend(msgspec.json.decode(b"[%s]" % numbers, type=list[int]))
        if len(last) > len("255"):
            raise ValueError("not a byte")
    values.append(int(last))
    return values
