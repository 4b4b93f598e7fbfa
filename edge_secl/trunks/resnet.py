"""ResNets (He et al., 2016) as layers, from weights named as torchvision and timm name them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from edge_secl.core.files import file_digest
from edge_secl.core.names import some
from edge_secl.errors import InputError
from edge_secl.model.structure import INPUT, Layer, Link, Model, Trunk, View
from edge_secl.trunks.blueprint import Blueprint, block_on_maps
from edge_secl.trunks.family import Family, Quantiser, Request
from edge_secl.trunks.int8 import resnet as int8

SCRATCH = "resnet18-scratch"
WIDTHS = (48, 64, 64)  # of a block, on stages 2, 3 and 4
BATCH_NORM_EPSILON = 1e-5


def create(request: Request) -> Model:
    if request.file is None:
        state = random_resnet18(np.random.default_rng(request.settings.seed))
        layers = resnet_layers(state, state.__getitem__)
        return Model(View(Trunk(request.name, "resnet"), request.framing), layers=tuple(layers))
    layers = _read(request.file)
    name = "resnet50" if layers[2].name.endswith("conv2") else "resnet18"
    model = Model(View(Trunk(name, "resnet", file_digest(request.file)), request.framing), layers=tuple(layers))
    return _for_blocks(model) if request.frozen else model


def _read(path: Path) -> list[Layer]:
    unread: set[str] = set()

    def read(name: str) -> np.ndarray:
        unread.discard(name)
        with safe_open(path, "numpy") as file:  # opened anew each time, since its mapped pages count as memory
            return file.get_tensor(name)

    try:
        with safe_open(path, "numpy") as file:
            unread.update(file.keys())
        layers = resnet_layers(set(unread), read)
    except (SafetensorError, OSError, ValueError, TypeError):
        layers = []
    if not {f"layer{stage}.0" for stage in range(1, 5)} <= {layer.name for layer in layers}:
        raise InputError(
            f"{path} is not a whole ResNet in safetensors form, with torchvision's names. Make one with "
            "`edge-secl fetch-trunk FILE`, or save your own with `safetensors.torch.save_file(net.state_dict(), FILE)`."
            " Any other network can be given as FILE.onnx."
        )
    remedy = "Give the weights of a plain ResNet."
    inner = (name for name in unread if name.startswith(("layer", "conv1.", "bn1.", "maxpool.")))
    if extra := sorted(name for name in inner if not name.endswith("num_batches_tracked")):
        raise InputError(f"{path} has layers that a plain ResNet lacks: {some(extra, 3)}. {remedy}")
    widths = {INPUT: 3} | {layer.name: layer.filters for layer in layers}
    for layer in layers:
        if any(link.weight is not None and link.weight.shape[1] != widths[link.source] for link in layer.links):
            raise InputError(f"{path} has a grouped convolution, or one for other inputs, in {layer.name}. {remedy}")
    return layers


def _for_blocks(model: Model) -> Model:
    """End the trunk at the first unit of its last stage, and choose what blocks and Gaussian heads read.

    The units after that are specific to ImageNet: they hold two fifths of the weights, and lowered accuracy.
    """
    layers = model.needed(["layer4.0"])
    outputs = tuple([x.name for x in layers if x.name.startswith(f"layer{stage}")][-1] for stage in (2, 3, 4))
    pooled = [layer.name for layer in layers]
    if model.trunk.name == "resnet50":  # all of its layers would make 17,000 features
        pooled = [name for name in pooled if name == "stem" or name.endswith("conv2") or name in outputs]
    return replace(model, layers=tuple(layers)).with_trunk(outputs=outputs, pooled=tuple(pooled))


def block(model: Model, name: str, filters: Sequence[int], classes: int) -> Blueprint:
    return replace(block_on_maps(model, name, filters, classes), on_windows=True)


def resnet_layers(names: Collection[str], read: Callable[[str], np.ndarray]) -> list[Layer]:
    """Each unit ends in a layer named after it, `layer3.1`; its inner layers are `layer3.1.conv1` and so on."""

    def folded(conv: str, norm: str, source: str, stride: int) -> tuple[Link, np.ndarray]:
        gain = read(f"{norm}.weight") / np.sqrt(read(f"{norm}.running_var").astype(np.float32) + BATCH_NORM_EPSILON)
        weight = read(f"{conv}.weight") * gain[:, None, None, None]
        bias = read(f"{norm}.bias") - gain * read(f"{norm}.running_mean")
        return Link(source, weight, stride, weight.shape[2] // 2), bias

    link, bias = folded("conv1", "bn1", INPUT, 2)
    layers = [Layer("stem", (link,), bias, pool=(3, 2, 1))]
    for stage in range(1, 5):
        for unit in takewhile(lambda u: f"{u}.conv1.weight" in names, (f"layer{stage}.{i}" for i in count())):
            entry, stride = layers[-1].name, 2 if stage > 1 and unit.endswith(".0") else 1
            depth = 3 if f"{unit}.conv3.weight" in names else 2
            for i in range(1, depth):
                link, bias = folded(
                    f"{unit}.conv{i}", f"{unit}.bn{i}", layers[-1].name, stride if i == depth - 1 else 1
                )
                layers.append(Layer(f"{unit}.conv{i}", (link,), bias))
            link, bias = folded(f"{unit}.conv{depth}", f"{unit}.bn{depth}", layers[-1].name, 1)
            shortcut = Link(entry)
            if f"{unit}.downsample.0.weight" in names:
                shortcut, shift = folded(f"{unit}.downsample.0", f"{unit}.downsample.1", entry, stride)
                bias = bias + shift
            layers.append(Layer(unit, (link, shortcut), bias))
    return layers


# The annotation is quoted so that predicting does not import numpy.random.
def random_resnet18(rng: "np.random.Generator", width: int = 64) -> dict[str, np.ndarray]:
    """The weights of an untrained ResNet-18 whose first stage has `width` filters."""
    state = {}

    def add(conv: str, norm: str, filters: int, inputs: int, kernel: int, gain: float = 1.0) -> None:
        spread = np.sqrt(2 / (inputs * kernel**2))
        state[f"{conv}.weight"] = rng.normal(0, spread, (filters, inputs, kernel, kernel)).astype(np.float32)
        for name, value in {"weight": gain, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            state[f"{norm}.{name}"] = np.full(filters, value, np.float32)

    add("conv1", "bn1", width, 3, 7)
    inputs = width
    for stage in range(1, 5):
        filters = width << (stage - 1)
        for unit in (f"layer{stage}.0", f"layer{stage}.1"):
            add(f"{unit}.conv1", f"{unit}.bn1", filters, inputs, 3)
            add(f"{unit}.conv2", f"{unit}.bn2", filters, filters, 3, gain=0.25)  # keeps the sums from growing
            if inputs != filters:
                add(f"{unit}.downsample.0", f"{unit}.downsample.1", filters, inputs, 1)
            inputs = filters
    return state


FAMILY = Family(
    create=create,
    size=128,
    widths=lambda _: WIDTHS,
    block=block,
    pretrained={
        "resnet18": ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
        "resnet50": ("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
    },
    untrained=(SCRATCH,),
    quantiser=Quantiser(int8.watching, int8.tensors),
)
