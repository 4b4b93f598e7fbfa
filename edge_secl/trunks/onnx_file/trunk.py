"""A user's network as a trunk: the outputs that are read, their pooling, and any batch size."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from edge_secl.core.framing import Size
from edge_secl.device.faults import first_line
from edge_secl.device.memory import release
from edge_secl.errors import EdgeSeclError, InputError
from edge_secl.model.graph import Graph, Node
from edge_secl.model.network import PREFIX, Network
from edge_secl.model.nodes import add_columns, add_reduced, add_reshaped, layer_graph
from edge_secl.model.structure import INPUT, POOLED, Model, Trunk, View
from edge_secl.settings import per_channel
from edge_secl.trunks.family import Family, Request, with_same_layers
from edge_secl.trunks.onnx_file import source as file
from edge_secl.trunks.onnx_file.probe import Output, Probe, quiet_session
from edge_secl.trunks.onnx_file.scaling import own_scaling
from edge_secl.trunks.onnx_file.source import THEIRS, Source, refusal

NAME = "onnx"
SOURCE = f"{PREFIX}source"  # among a network's weights, the nodes of the whole file
WIDTHS = (48, 64, 64)  # of a block, on up to three maps
REMEDY = "Export it in evaluation mode, with a batch of 1 and opset 17, and give the --size that it was made for."


def create(request: Request) -> Model:
    assert request.file is not None
    source = file.read(request.file)
    return _model(Trunk(source.name, NAME, file.fingerprint(request.file)), source, request)


def reframed(stored: Model, request: Request) -> Model:
    """Options that are left out stay as they were."""
    assert stored.trunk.network is not None
    same_size = request.size_given and request.framing.size == stored.view.framing.size
    if same_size and not request.settings.shapes_trunk:
        return with_same_layers(stored, request)
    weights = dict(stored.trunk.network.weights)
    return _model(stored.trunk, Source(stored.trunk.name, weights.pop(SOURCE), weights), request)


def outputs_read(model: Model) -> list[dict[str, Any]]:
    """For `view.outputs` in `learn --json`. Other families have no choice of them."""
    if model.trunk.family != NAME:
        return []
    shapes = model.shapes()
    return [
        {
            "name": name,
            "shape": list(shapes.get(f"{name}.map", shapes[f"{name}.pooled"])),
            "block": f"{name}.map" in model.trunk.outputs,
        }
        for name in _names(model.trunk)
    ]


def _names(trunk: Trunk) -> list[str]:
    return [name.removesuffix(".pooled") for name in trunk.pooled]


def _model(trunk: Trunk, source: Source, request: Request) -> Model:
    """Most convolutional networks take any size, whatever their file says. The rest keep their own."""
    own = source.size or request.framing.size
    if request.size_given and request.framing.size != own:
        with suppress(InputError):
            return _at(request.framing.size, trunk, source, request)
    return _at(own, trunk, source, request)


def _at(size: Size, trunk: Trunk, source: Source, request: Request) -> Model:
    settings = request.settings
    try:
        probe = Probe(source, size)
        if trunk.network is None and settings.trunk_mean is None and settings.trunk_std is None:
            mean, std = own_scaling(probe, source.name)
            trunk = replace(trunk, mean=mean, std=std)
    except EdgeSeclError:
        raise
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise refusal(source.name, _cannot_run(size, error), REMEDY) from error
    names = settings.trunk_outputs or _names(trunk)
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",") if name.strip()]
    outputs = probe.named(names) if names else probe.chosen()
    if not outputs:
        raise refusal(source.name, "it gives no map, tokens or vector for an image", "Export its backbone alone.")
    trunk = replace(
        trunk,
        outputs=tuple(f"{x.name}.map" for x in _for_blocks(outputs)),
        pooled=tuple(f"{x.name}.pooled" for x in outputs),
        mean=trunk.mean if settings.trunk_mean is None else per_channel(settings.trunk_mean, "--trunk-mean"),
        std=trunk.std if settings.trunk_std is None else per_channel(settings.trunk_std, "--trunk-std"),
    )
    for singly in (False, True):
        graph = _graph(source, outputs, singly)
        network = Network.of(graph, {**source.weights, SOURCE: source.skeleton}, probe.macs, probe.widest)
        model = Model(View(replace(trunk, network=network), replace(request.framing, size=size)))
        fault = _fault(model)
        release()
        if not fault:
            return model
    raise refusal(source.name, fault, REMEDY)


def _cannot_run(size: Size, error: Exception) -> str:
    """onnxruntime's message, without the codes and the place in its own source that come first."""
    why = re.split(r" : |Status Message: |\.(?:cc|h):\d+ .*?\) ", first_line(error))[-1].replace(THEIRS, "")
    return f"onnxruntime cannot run it at {size} px ({why[:300]})"


def _for_blocks(outputs: Sequence[Output]) -> list[Output]:
    """The last map of each of the three smallest sizes or, where all have one size, three spread over the depth."""
    maps = [x for x in outputs if x.grid]
    last = list({x.grid: x for x in maps}.values())
    return last[-3:] if len(last) > 1 else maps[:: -max(1, len(maps) // 3)][:3][::-1]


def _graph(source: Source, outputs: Sequence[Output], singly: bool) -> Graph:
    """`singly` runs the user's nodes in a loop over the batch, for a network that only works on one image."""
    graph, image = source.graph(), INPUT
    theirs, graph.nodes = graph.between((), [THEIRS + x.name for x in outputs]), []
    if source.channels == 1:
        image = graph.add("Conv", image, graph.constant(np.full((1, 3, 1, 1), 1 / 3, np.float32)), kernel_shape=[1, 1])
    if source.channels_last:
        image = graph.add("Transpose", image, perm=[0, 2, 3, 1])
    element = source.input.type.tensor_type.elem_type
    if singly:
        values = _in_loop(graph, image, source, theirs, [THEIRS + x.name for x in outputs])
    else:
        graph.add("Cast", image, to=element, name=source.input.name)
        graph.nodes += theirs
        values = [graph.add("Cast", THEIRS + x.name, to=TensorProto.FLOAT) for x in outputs]
    for output, value in zip(outputs, values, strict=True):
        (_add_tokens if output.tokens else _add_planes)(graph, output, value)
    return graph


def _in_loop(graph: Graph, images: str, source: Source, nodes: list[Node], names: list[str]) -> list[str]:
    body, first = Graph(prefix=f"{PREFIX}loop/"), graph.constant(np.array([0], np.int64))
    image = helper.make_tensor_value_info(f"{body.prefix}image", TensorProto.FLOAT, None)
    element = source.input.type.tensor_type.elem_type
    body.add("Cast", body.add("Unsqueeze", image.name, first), to=element, name=source.input.name)
    body.nodes += nodes
    ends = [body.add("Squeeze", body.add("Cast", name, to=TensorProto.FLOAT), first) for name in names]
    results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ends]
    step = helper.make_graph([node.proto() for node in body.nodes], "one image", [image], results)
    values = [f"{PREFIX}stacked:{i}" for i in range(len(names))]
    graph.nodes.append(Node("Scan", (images,), values[0], {"body": step, "num_scan_inputs": 1}, tuple(values[1:])))
    return values


def _add_planes(graph: Graph, output: Output, value: str) -> None:
    """A map gives the signed root of each channel's mean, as a ResNet's layer does. A vector is taken as it is."""
    pooled = graph.declare(f"{output.name}.pooled", (output.channels,))
    if not output.grid:
        graph.add("Flatten", value, name=pooled)
        return
    planes = graph.declare(graph.add("Identity", value, name=f"{output.name}.map"), (output.channels, *output.grid))
    means = add_reduced(graph, planes, "mean")
    graph.add("Mul", graph.add("Sign", means), graph.add("Sqrt", graph.add("Abs", means)), name=pooled)


def _add_tokens(graph: Graph, output: Output, value: str) -> None:
    """Add a transformer's pooled features: the mean of its layer-normed tokens, and its class token if it has one."""
    channels, extra = output.channels, output.extra_tokens
    plain = (graph.constant(np.full(channels, x, np.float32)) for x in (1, 0))
    tokens = graph.add("LayerNormalization", add_reshaped(graph, value, output.tokens, channels), *plain, axis=2)
    planes = graph.add("Transpose", add_columns(graph, tokens, extra, output.tokens), perm=[0, 2, 1])
    if output.grid:
        shape = (channels, *output.grid)
        planes = graph.declare(add_reshaped(graph, planes, *shape, name=f"{output.name}.map"), shape)
    parts = [graph.add("Flatten", add_columns(graph, tokens, 0, 1))] if extra else []
    parts.append(add_reduced(graph, planes, "mean"))
    graph.declare(graph.add("Concat", *parts, axis=1, name=f"{output.name}.pooled"), (channels * len(parts),))


def _fault(model: Model) -> str:
    """Why its features are of no use, if they are. An image must give the same alone as in a batch."""
    images = np.random.default_rng(0).integers(0, 256, (2, *model.view.framing.shape), np.uint8)
    images[1] //= 3
    try:
        session = quiet_session(layer_graph(model).cut(["image"], [POOLED]))
        together, *alone = (session.run(None, {"image": x})[0] for x in (images, images[:1], images[1:]))
    except EdgeSeclError:
        raise
    except Exception as error:  # onnxruntime's errors share no narrower base
        return _cannot_run(model.view.framing.size, error)
    if not np.isfinite(together).all():
        return "its outputs are not finite"
    if together.shape != (2, *model.shapes()[POOLED]):
        return "it does not give one output for each image"
    if np.linalg.norm(together - np.concatenate(alone)) > 0.01 * np.linalg.norm(together):
        return "it gives different outputs for the same image"
    return "its outputs are the same for every image" if np.array_equal(*together) else ""


FAMILY = Family(
    create=create,
    size=224,
    widths=lambda trunk: WIDTHS[: len(trunk.outputs)],
    reads=lambda path: path.suffix.lower() == ".onnx",
    fingerprint=file.fingerprint,
    reframed=reframed,
)
