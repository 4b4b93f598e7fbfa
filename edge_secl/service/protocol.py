"""The Open Inference Protocol's messages, with Triton's binary tensors."""

import json
import math
from typing import Any

import numpy as np
from pydantic import BaseModel, StrictInt, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from edge_secl.api.exporting import DATATYPES, protocol_name
from edge_secl.errors import InputError
from edge_secl.inference.runner import Runner
from edge_secl.model.graph import Graph

JSON_LENGTH = "Inference-Header-Content-Length"


class Output(BaseModel):
    name: str
    parameters: dict[str, Any] = {}


class Input(Output):
    shape: list[StrictInt]
    datatype: str
    data: Any = None  # up to millions of numbers, which numpy checks


class Inference(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] = {}
    inputs: list[Input]
    outputs: list[Output] | None = None


def describe(view: Runner) -> dict[str, Any]:
    graph = view.graph
    return {
        "name": protocol_name(view.file),
        "versions": [str(view.version)],
        "platform": "onnxruntime_onnx",
        "inputs": [_tensor(graph, "image", -1)],
        "outputs": [_tensor(graph, name, -1) for name in graph.outputs],
    }


def infer(view: Runner, body: bytes, json_length: str | None, most: int, batch: int) -> Response:
    """Answer one request of at most `most` images, `batch` at a time."""
    request, binary = _parse(body, json_length)
    pixels = _pixels(request, binary, view.framing.shape, most)
    wanted = request.outputs or [Output(name=name) for name in view.graph.outputs]
    for output in wanted:
        if output.name not in view.graph.outputs:
            raise InputError(f"There is no output {output.name!r}. Ask for: {', '.join(view.graph.outputs)}.")
        if output.parameters.keys() & {"classification", "shared_memory_region"}:
            raise InputError("Classification and shared memory are not supported. For labels, use POST /predict.")
    by_name = {output.name: output for output in wanted}
    runs = [view.run(pixels[i : i + batch], list(by_name)) for i in range(0, len(pixels), batch)]

    outputs, tails = [], []
    for name, output in by_name.items():
        values = np.concatenate([run[name] for run in runs])
        outputs.append(_tensor(view.graph, name, len(pixels)))
        if output.parameters.get("binary_data", request.parameters.get("binary_data_output")):
            tails.append(values.tobytes())
            outputs[-1]["parameters"] = {"binary_data_size": values.nbytes}
        else:
            outputs[-1]["data"] = values.ravel().tolist()
    echoed = {} if request.id is None else {"id": request.id}
    head = json.dumps(
        {"model_name": protocol_name(view.file), "model_version": str(view.version), **echoed, "outputs": outputs}
    )
    if not tails:
        return Response(head, media_type="application/json")
    return Response(b"".join([head.encode(), *tails]), 200, {JSON_LENGTH: str(len(head))}, "application/octet-stream")


def _tensor(graph: Graph, name: str, count: int) -> dict[str, Any]:
    element, shape = graph.types[name]
    return {"name": name, "datatype": DATATYPES[element], "shape": [count, *shape]}


def _parse(body: bytes, json_length: str | None) -> tuple[Inference, memoryview]:
    try:
        length = len(body) if json_length is None else int(json_length)
    except ValueError:
        length = -1
    if not 0 <= length <= len(body):
        raise InputError(f"{JSON_LENGTH} must be the number of bytes of JSON that the body begins with.")
    try:
        return Inference.model_validate(json.loads(body[:length])), memoryview(body)[length:]
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"])) or "the body"
        raise InputError(f"Not an inference request: {place}: {fault['msg']}.") from error
    except (ValueError, RecursionError) as error:
        remedy = f"Send it uncompressed, and with {JSON_LENGTH} if binary tensors follow it."
        raise InputError(f"The request is not JSON. {remedy}") from error


def _pixels(request: Inference, binary: memoryview, shape: tuple[int, ...], most: int) -> np.ndarray:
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
    try:
        values = np.array(image.data)
    except ValueError as error:
        raise InputError(remedy) from error
    if values.size != count or values.dtype.kind != "i" or values.min() < 0 or values.max() > 255:
        raise InputError(remedy)
    return values.astype(np.uint8).reshape(image.shape)
