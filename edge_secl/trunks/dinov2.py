"""DINOv2 (Oquab et al., 2023), a vision transformer, as an ONNX graph, from weights named as `transformers` names them.

Each layer's tokens are read after a layer norm with no scale or shift. `layer3` is the map of that layer's patch
tokens, and `layer3.pooled` its class token beside their mean.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import count, takewhile
from math import isqrt
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from edge_secl.core.files import file_digest
from edge_secl.core.framing import Size
from edge_secl.core.names import some
from edge_secl.errors import InputError
from edge_secl.model.graph import Graph
from edge_secl.model.int8 import MIDDLE, add_dequantised, add_quantised
from edge_secl.model.network import PREFIX, Network
from edge_secl.model.nodes import add_columns, add_reduced, add_reshaped, add_sum
from edge_secl.model.structure import INPUT, PATCHES, Int8, Model, Tensor, Trunk, View
from edge_secl.trunks.family import Family, Quantiser, Request
from edge_secl.trunks.int8 import dinov2 as quantising

NAME = "dinov2"
PATCH = 14  # pixels a side
HEAD_WIDTH = 64  # in every size of DINOv2; the weights do not say
NORM_EPSILON = 1e-6
WIDTHS = (48, 48, 48, 48)  # a block's filters on the last layer of each quarter of the depth
REPLACED = "fp32."  # put before the name of a weight that an int8 one has replaced
INT8_ONLY = (".scale", ".gain")
PROJECTION = "embeddings.patch_embeddings.projection"


def reads(path: Path) -> bool:
    try:
        with safe_open(path, "numpy") as file:
            return "embeddings.cls_token" in set(file.keys())
    except (SafetensorError, OSError):
        return False


def create(request: Request) -> Model:
    assert request.file is not None
    return _model(Trunk(NAME, NAME, file_digest(request.file)), _read(request.file), request)


def reframed(stored: Model, request: Request) -> Model:
    return _model(stored.trunk, _own_weights(stored.trunk), request)


def in_int8(model: Model, int8: Int8) -> Model:
    own, tiles = _own_weights(model.trunk), model.trunk.tiles
    weights = {**own, **int8.tensors, **{REPLACED + name: own[name] for name in int8.tensors if name in own}}
    tile = Size(*(side // tiles for side in model.view.framing.size))
    return model.with_trunk(int8=int8, network=_network(weights, tile, tiles))


def _own_weights(trunk: Trunk) -> dict[str, Tensor]:
    """In single precision, whatever `trunk` runs in."""
    assert trunk.network is not None
    weights = {name.removeprefix(PREFIX): tensor for name, tensor in trunk.network.weights.items()}
    weights |= {name.removeprefix(REPLACED): tensor for name, tensor in weights.items() if name.startswith(REPLACED)}
    return {name: x for name, x in weights.items() if not name.startswith(REPLACED) and not name.endswith(INT8_ONLY)}


def for_patches(model: Model) -> Model:
    """The trunk stops three quarters of the way up: later layers say what a thing is, more than how it looks."""
    return model.with_trunk(outputs=(PATCHES,), pooled=_pooled(int(model.trunk.outputs[2].removeprefix("layer"))))


def widths(trunk: Trunk) -> tuple[int, ...]:
    """The filters of a block on each stage. A view for patches has none, since no block is trained there."""
    return (0,) if trunk.outputs == (PATCHES,) else WIDTHS


def _model(trunk: Trunk, weights: Mapping[str, Tensor], request: Request) -> Model:
    framing, tiles = request.framing, request.settings.tiles or 1
    tile = Size(*(PATCH * max(2, (side // tiles + PATCH // 2) // PATCH) for side in framing.size))
    quarters, network = _quarters(weights), _network(weights, tile, tiles)
    outputs = tuple(f"layer{i}" for i in quarters)
    trunk = replace(trunk, outputs=outputs, pooled=_pooled(quarters[-1]), network=network, tiles=tiles)
    return Model(View(trunk, replace(framing, size=Size(tile.width * tiles, tile.height * tiles))))


def _quarters(weights: Mapping[str, Tensor]) -> list[int]:
    """The layer that ends each quarter of the depth."""
    depth = sum(name.endswith(".query.weight") and not name.startswith(REPLACED) for name in weights)
    return [-(-depth * quarter // 4) for quarter in (1, 2, 3, 4)]


def _pooled(depth: int) -> tuple[str, ...]:
    return tuple(f"layer{i}.pooled" for i in range(1, depth + 1))


def _read(path: Path) -> dict[str, np.ndarray]:
    with safe_open(path, "numpy") as file:
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    unread = set(shapes) - {"embeddings.mask_token", "layernorm.weight", "layernorm.bias"}

    def read(name: str, *shape: int) -> np.ndarray:
        if name not in shapes:
            raise ValueError(f"it lacks {name}")
        if shapes[name] != shape:
            raise ValueError(f"its {name} has the shape {list(shapes[name])}, not {list(shape)}")
        unread.discard(name)
        with safe_open(path, "numpy") as file:  # opened anew each time, since its mapped pages count as memory
            return file.get_tensor(name).astype(np.float32, copy=False)

    try:
        weights = _folded(shapes, read)
        if unread:
            raise ValueError(f"it also has {some(sorted(unread), 3)}")
    except (SafetensorError, ValueError, TypeError, IndexError) as error:
        raise InputError(
            f"{path} is not a plain DINOv2: {error}. Make one with `edge-secl fetch-trunk FILE --trunk dinov2`, or "
            "export your network to ONNX and give that file."
        ) from error
    return weights


def _folded(shapes: Mapping[str, tuple[int, ...]], read: Callable[..., np.ndarray]) -> dict[str, np.ndarray]:
    """Matrices as [in, out], with the layer scales and attention's own scale folded in."""
    width = shapes["embeddings.cls_token"][-1]
    side = isqrt(shapes.get("embeddings.position_embeddings", (1, 1))[1] - 1)
    table = read("embeddings.position_embeddings", 1, 1 + side**2, width)[0]
    weights = {
        "class": read("embeddings.cls_token", 1, 1, width)[0] + table[:1],
        "grid": table[1:].reshape(side, side, width),
        "patch.weight": read(f"{PROJECTION}.weight", width, 3, PATCH, PATCH),
        "patch.bias": read(f"{PROJECTION}.bias", width),
        "plain.weight": np.ones(width, np.float32),
        "plain.bias": np.zeros(width, np.float32),
    }

    def norm(name: str, theirs: str) -> None:
        for part in ("weight", "bias"):
            weights[f"{name}.{part}"] = read(f"{theirs}.{part}", width)

    def linear(name: str, theirs: str, inputs: int, outputs: int, scale: np.ndarray | float = 1.0) -> None:
        weights[f"{name}.weight"] = np.ascontiguousarray(read(f"{theirs}.weight", outputs, inputs).T * scale)
        weights[f"{name}.bias"] = read(f"{theirs}.bias", outputs) * scale

    for i in takewhile(lambda i: i <= 4 or f"encoder.layer.{i - 1}.norm1.weight" in shapes, count(1)):
        theirs = f"encoder.layer.{i - 1}"
        gains = [read(f"{theirs}.layer_scale{half}.lambda1", width) for half in (1, 2)]
        hidden = shapes.get(f"{theirs}.mlp.fc1.bias", (0,))[0]
        norm(f"{i}.norm1", f"{theirs}.norm1")
        for part, scale in (("query", (width // _heads(width)) ** -0.5), ("key", 1.0), ("value", 1.0)):
            linear(f"{i}.{part}", f"{theirs}.attention.attention.{part}", width, width, scale)
        linear(f"{i}.mix", f"{theirs}.attention.output.dense", width, width, gains[0])
        norm(f"{i}.norm2", f"{theirs}.norm2")
        linear(f"{i}.up", f"{theirs}.mlp.fc1", width, hidden)
        linear(f"{i}.down", f"{theirs}.mlp.fc2", hidden, width, gains[1])
    return weights


def _heads(width: int) -> int:
    return 1 if width % HEAD_WIDTH else width // HEAD_WIDTH


def _network(weights: Mapping[str, Tensor], size: Size, tiles: int) -> Network:
    """`size` is a tile's. Attention costs the square of the cells, so each tile is a picture of its own."""
    (width,), rows, columns = weights["patch.bias"].shape, size.height // PATCH, size.width // PATCH
    length, whole = 1 + rows * columns, (width, tiles * rows, tiles * columns)
    first, _, last, depth = _quarters(weights)
    graph, patch_layers = Graph(prefix=PREFIX), range(first, last + 1)

    embedded = graph.add("Conv", INPUT, *_pair("patch"), kernel_shape=[PATCH] * 2, strides=[PATCH] * 2)
    if tiles > 1:
        split = add_reshaped(graph, embedded, width, tiles, rows, tiles, columns)
        embedded = graph.add("Transpose", split, perm=[0, 2, 4, 1, 3, 5])
    patches = graph.add("Transpose", add_reshaped(graph, embedded, width, rows * columns), perm=[0, 2, 1])
    # The class token is the first row of the position table, added to a row of zeros: that suits any batch.
    padded = graph.add("Pad", patches, graph.constant(np.array([0, 1, 0, 0, 0, 0], np.int64)))
    tokens = graph.add("Add", padded, f"{PREFIX}positions")
    for i in range(1, depth + 1):
        attended = _attention(graph, weights, _normed(graph, tokens, f"{i}.norm1"), i, length, width)
        tokens = graph.add("Add", tokens, attended)
        tokens = graph.add("Add", tokens, _perceptron(graph, weights, _normed(graph, tokens, f"{i}.norm2"), i))

        normed = _normed(graph, tokens, "plain")
        planes = graph.add("Transpose", add_columns(graph, normed, 1, length), perm=[0, 2, 1])
        if tiles > 1:
            split = add_reshaped(graph, planes, tiles, tiles, width, rows, columns)
            planes = graph.add("Transpose", split, perm=[0, 3, 1, 4, 2, 5])
        grid = graph.declare(add_reshaped(graph, planes, *whole, name=f"layer{i}"), whole)
        token = add_columns(graph, normed, 0, 1)
        if tiles > 1:
            token = graph.add("ReduceMean", add_reshaped(graph, token, tiles**2, width), axes=[1])
        summary = graph.add("Flatten", token), add_reduced(graph, grid, "mean")
        graph.declare(graph.add("Concat", *summary, axis=1, name=f"layer{i}.pooled"), (2 * width,))
    total, share = add_sum(graph, [f"layer{i}" for i in patch_layers]), np.float32(1 / len(patch_layers))
    graph.declare(graph.add("Mul", total, graph.constant(share), name=PATCHES), whole)

    grid_table = _resized(np.asarray(weights["grid"]), rows, columns).reshape(-1, width)
    weights = {**weights, "positions": np.concatenate([np.asarray(weights["class"]), grid_table])[None]}
    hidden_width = weights["1.up.bias"].shape[0]
    macs = tiles**2 * length * width * (3 * PATCH**2 + depth * (4 * width + 2 * hidden_width + 2 * length))
    widest = tiles**2 * length * max(hidden_width, _heads(width) * length)
    return Network.of(graph, {PREFIX + name: tensor for name, tensor in weights.items()}, macs, widest)


def _attention(graph: Graph, weights: Mapping[str, Tensor], tokens: str, layer: int, length: int, width: int) -> str:
    def by_head(value: str, order: list[int]) -> str:
        return graph.add("Transpose", add_reshaped(graph, value, length, heads, width // heads), perm=order)

    heads = _heads(width)
    queries, keys, values = _linear(graph, weights, tokens, *(f"{layer}.{part}" for part in ("query", "key", "value")))
    scores = graph.add("MatMul", by_head(queries, [0, 2, 1, 3]), by_head(keys, [0, 2, 3, 1]))
    gathered = graph.add("MatMul", graph.add("Softmax", scores, axis=3), by_head(values, [0, 2, 1, 3]))
    joined = add_reshaped(graph, graph.add("Transpose", gathered, perm=[0, 2, 1, 3]), length, width)
    return _linear(graph, weights, joined, f"{layer}.mix")[0]


def _perceptron(graph: Graph, weights: Mapping[str, Tensor], tokens: str, layer: int) -> str:
    hidden, down = _gelu(graph, *_linear(graph, weights, tokens, f"{layer}.up")), f"{layer}.down"
    if f"{down}.gain" in weights:
        hidden = graph.add("Mul", hidden, f"{PREFIX}{down}.gain")
    return _linear(graph, weights, hidden, down, zero=quantising.GELU_ZERO)[0]


def _gelu(graph: Graph, x: str) -> str:
    """In the order that runtimes know, and fuse into one step."""
    erf = graph.add("Erf", graph.add("Div", x, graph.constant(np.float32(2**0.5))))
    gated = graph.add("Mul", x, graph.add("Add", erf, graph.constant(np.float32(1))))
    return graph.add("Mul", gated, graph.constant(np.float32(0.5)))


def _linear(graph: Graph, weights: Mapping[str, Tensor], x: str, *names: str, zero: int = MIDDLE) -> list[str]:
    """Layers that all read `x`. In int8, `zero` is the level that stands for 0."""
    levels, outputs = f"{names[0]}.scale" in weights and add_quantised(graph, x, 1, zero), []
    for name in names:
        weight, bias = _pair(name)
        if levels:
            zeros = graph.constant(np.zeros(weights[f"{name}.scale"].shape, np.int8))
            weight = graph.add("DequantizeLinear", weight, f"{PREFIX}{name}.scale", zeros, axis=1)
            x = add_dequantised(graph, levels, 1, zero)
        outputs.append(graph.add("Add", graph.add("MatMul", x, weight), bias))
    return outputs


def _normed(graph: Graph, x: str, name: str) -> str:
    return graph.add("LayerNormalization", x, *_pair(name), axis=2, epsilon=NORM_EPSILON)


def _pair(name: str) -> tuple[str, str]:
    return f"{PREFIX}{name}.weight", f"{PREFIX}{name}.bias"


def _resized(grid: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """[H, W, C] at another size, by torch's bicubic rule, with which the network was trained."""

    def shares(old: int, new: int) -> np.ndarray:
        centres = (np.arange(new) + 0.5) * old / new - 0.5
        taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
        d = np.abs(taps - centres[:, None])
        kernel = np.where(d <= 1, (1.25 * d - 2.25) * d**2 + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
        matrix = np.zeros((new, old))
        np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), kernel)
        return matrix

    shorter = np.tensordot(shares(len(grid), rows), grid, 1)
    return (shares(grid.shape[1], columns) @ shorter).astype(np.float32)


FAMILY = Family(
    create=create,
    size=224,
    widths=widths,
    pretrained={NAME: ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056")},
    reads=reads,
    reframed=reframed,
    for_patches=for_patches,
    quantiser=Quantiser(quantising.watching, quantising.tensors, in_int8),
    pass_bytes=22,  # at a large size, it holds five times a layer's attention scores
)
