"""The Open Inference Protocol's messages, with Triton's binary tensors."""

import json
import math
import re
from itertools import islice
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, StrictInt, ValidationError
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
NUMBERS = "(numbers)"
_DATA = re.compile(rb'"data"\s*:\s*(\[[0-9,\[\] \t\r\n]*\])')
_COMMA = re.compile(b",")
_NO_BRACKETS = bytes.maketrans(b"[]", b"  ")


class Output(BaseModel):
    name: str
    parameters: dict[str, Any] = {}


class Input(Output):
    shape: list[StrictInt] = Field(max_length=16)
    datatype: str
    data: Any = None


class Inference(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] = {}
    inputs: list[Input] = Field(max_length=16)
    outputs: list[Output] | None = Field(None, max_length=4096)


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
        request, numbers, binary = _parse(body, json_length)
        pixels = _pixels(request, numbers, binary, view.framing.shape, most)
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
    head = json.dumps({**served, **echoed, "outputs": outputs})
    if not tails:
        return Response(head, media_type="application/json")
    return Response(b"".join([head.encode(), *tails]), 200, {JSON_LENGTH: str(len(head))}, "application/octet-stream")


def _tensor(graph: Graph, name: str, count: int) -> dict[str, Any]:
    element, shape = graph.types[name]
    return {"name": name, "datatype": DATATYPES[element], "shape": [count, *shape]}


def _parse(body: bytes, json_length: str | None) -> tuple[Inference, memoryview | None, memoryview]:
    """The request, the text of its tensor's `data`, and the bytes after the JSON.

    As Python's objects that text would take up to 30 times its size, so `NUMBERS` is parsed in its place.
    """
    try:
        length = len(body) if json_length is None else int(json_length)
    except ValueError:
        length = -1
    if not 0 <= length <= len(body):
        raise InputError(f"{JSON_LENGTH} must be the number of bytes of JSON that the body begins with.")
    whole, start, end = memoryview(body), length, length
    for found in islice(_DATA.finditer(body, 0, length), MOST_JSON):
        if found.end(1) - found.start(1) > end - start:
            start, end = found.span(1)
    if length - (end - start) > MOST_JSON:
        raise InputError(
            f"The JSON is over {MOST_JSON // 1024} KiB besides one `data` of whole numbers from 0 to 255. "
            f"Send only that, or binary tensors with {JSON_LENGTH}."
        )
    numbers = whole[start:end] if end > start else None
    try:
        rest = b"".join([whole[:start], json.dumps(NUMBERS).encode() if numbers else b"", whole[end:length]])
        return Inference.model_validate(json.loads(rest)), numbers, whole[length:]
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "the body"
        raise InputError(f"Not an inference request: {place}: {fault['msg']}.") from error
    except (ValueError, RecursionError) as error:
        remedy = f"Send it uncompressed, and with {JSON_LENGTH} if binary tensors follow it."
        raise InputError(f"The request is not JSON. {remedy}") from error


def _pixels(
    request: Inference, numbers: memoryview | None, binary: memoryview, shape: tuple[int, ...], most: int
) -> np.ndarray:
    found = [(tensor.name, tensor.datatype, tensor.shape[1:]) for tensor in request.inputs]
    if found != [("image", "UINT8", list(shape))] or request.inputs[0].shape[0] < 1:
        raise InputError(
            f"Send one input, 'image', as UINT8 of shape [N, {shape[0]}, {shape[1]}, 3], with N at least 1."
        )
    image = request.inputs[0]
    if image.shape[0] > most:
        raise HTTPException(413, f"A request may hold {most} images. Send them in several.")
    count = math.prod(image.shape)
    if "binary_data_size" in image.parameters:
        if not image.parameters["binary_data_size"] == len(binary) == count:
            raise InputError(f"That shape takes {count} bytes after the JSON, and as binary_data_size.")
        return np.frombuffer(binary, np.uint8).reshape(image.shape)
    remedy = f"That shape takes {count} whole numbers from 0 to 255 as `data`."
    if not numbers or image.data != NUMBERS:
        raise InputError(remedy)
    try:
        return np.frombuffer(_as_bytes(numbers), np.uint8).reshape(image.shape)
    except ValueError as error:
        raise InputError(remedy) from error


def _as_bytes(numbers: memoryview) -> bytearray:
    """The numbers of a JSON array, however it is nested, read a piece at a time."""
    values, depth, start = bytearray(), 0, 0
    while start < len(numbers):
        comma = _COMMA.search(numbers, start + PIECE)
        end = comma.start() if comma else len(numbers)
        if end - start > 2 * PIECE:
            raise ValueError("a long stretch has no comma")
        piece = bytes(numbers[start:end])
        depth += piece.count(b"[") - piece.count(b"]")
        values.extend(json.loads(b"[" + piece.translate(_NO_BRACKETS) + b"]"))
        start = end + 1
    if depth:
        raise ValueError("the brackets do not match")
    return values
