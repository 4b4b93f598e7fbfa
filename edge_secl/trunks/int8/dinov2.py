"""A transformer's linear layers in int8. Its tokens, norms and attention stay in single precision.

The tensors take the place of the weights of the same names. A layer that has a `scale` reads levels.
"""

import numpy as np

from edge_secl.model.graph import Graph
from edge_secl.model.int8 import MIDDLE
from edge_secl.model.network import PREFIX
from edge_secl.model.structure import Model
from edge_secl.trunks.int8.ranges import Ranges, Watched
from edge_secl.trunks.int8.rounding import rounded

SENSITIVE = ("1.mix", "1.up", "1.down", "2.mix")  # these stay in fp32: they would nearly double the squared error
HEADROOM = 1.1  # what the levels span, over the range that drawn pictures gave
GELU_LEAST, GELU_ZERO = -0.17, 24  # the least that a GELU gives, and the level that stands for 0 after one
READERS = {"value": ("mix",), "norm1": ("query", "key", "value"), "norm2": ("up",)}  # attention only averages values


def watching(model: Model, graph: Graph) -> dict[str, Watched]:
    """The input of each linear layer. Keys and values read what the queries do."""
    assert model.trunk.network is not None
    weights, found = model.trunk.network.weights, {}
    for source, weight in (node.inputs for node in graph.nodes if node.op == "MatMul" and node.inputs[1] in weights):
        name = weight.removeprefix(PREFIX).removesuffix(".weight")
        if not name.endswith(("key", "value")):
            found[name] = Watched(source, weights[weight].shape[0], (1,))
    return found


def tensors(model: Model, ranges: Ranges) -> dict[str, np.ndarray]:
    assert model.trunk.network is not None
    weights, made = model.trunk.network.weights, dict[str, np.ndarray]()

    def read(name: str) -> np.ndarray:
        return made[name] if name in made else np.asarray(weights[PREFIX + name])

    def give_levels(name: str, middle: np.ndarray, steps: np.ndarray) -> None:
        made[f"{name}.weight"] = read(f"{name}.weight") / steps
        made[f"{name}.bias"] = (read(f"{name}.bias") - middle) / steps

    def read_levels(name: str, middle: np.ndarray, steps: np.ndarray) -> None:
        weight = read(f"{name}.weight")
        made[f"{name}.bias"] = read(f"{name}.bias") + (weight * middle[:, None]).sum(0, np.float64).astype(np.float32)
        made[f"{name}.weight"], made[f"{name}.scale"] = rounded(weight.T, steps)
        made[f"{name}.weight"] = np.ascontiguousarray(made[f"{name}.weight"].T)

    for i in range(1, 1 + sum(name.endswith(".query") for name in ranges)):
        for giver, readers in READERS.items():
            if (name := f"{i}.{readers[0]}") not in SENSITIVE:
                least, greatest = ranges[name]
                middle, steps = (least + greatest) / 2, _steps((greatest - least) / 2, MIDDLE - 1)
                give_levels(f"{i}.{giver}", middle, steps)
                for reader in readers:
                    read_levels(f"{i}.{reader}", middle, steps)
        if (name := f"{i}.down") not in SENSITIVE:
            steps = np.maximum(_steps(ranges[name][1], 255 - GELU_ZERO), np.float32(-GELU_LEAST / GELU_ZERO))
            made[f"{name}.gain"] = 1 / steps  # nothing can be folded through a GELU
            read_levels(name, np.zeros_like(steps), steps)
    return made


def _steps(reach: np.ndarray, levels: int) -> np.ndarray:
    """What one level of each channel is worth.

    None is finer than the median, since photographs may move a channel that drawings hardly do.
    """
    return (np.maximum(reach, max(np.median(reach), 1e-3)) * (HEADROOM / levels)).astype(np.float32)
