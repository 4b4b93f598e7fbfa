"""ResNets (He et al., 2016) as layers, from weights named as torchvision and timm name them."""

from collections.abc import Callable, Collection
from itertools import count, takewhile

import numpy as np

from edge_secl.model.structure import INPUT, Layer, Link

BATCH_NORM_EPSILON = 1e-5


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
