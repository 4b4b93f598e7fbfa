"""What each phase of `learn` costs in memory and time, from the shapes of the model.

The constants were fitted to runs of `tools/profile_memory.py` on x86-64, and lean to the high side.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from edge_secl.device.builds import torch_build
from edge_secl.device.memory import MIB
from edge_secl.model.structure import POOLED, Layer, Model, weights
from edge_secl.tasks import gaussian
from edge_secl.trunks.blueprint import Blueprint

TORCH_IMPORT = {"cpu": 265 * MIB, "cuda": 560 * MIB}  # a process that has imported that build
TORCH_KERNELS = 60 * MIB  # what the first training step adds
CUDA_HOST = 700 * MIB  # allowed for CUDA's libraries once they are used; an allowance, not a measurement
ONNXRUNTIME_CUDA_HOST = 550 * MIB  # likewise, for a child that has onnxruntime with its CUDA provider, and no torch
CUDA_WORKSPACE = 128 * MIB
IMAGE_BYTES = 700  # of bookkeeping an image
CORE_MACS, TRAINING_MACS, GPU_MACS = 40e9, 25e9, 1e12  # multiply-adds a second; a Jetson's core does a third of this
DECODE_SECONDS, DECODE_BYTES_A_SECOND, TORCH_SECONDS = 3e-4, 4e8, 2.0


@dataclass(frozen=True)
class Load:
    """The size of a computation. Activations are counted in values an image."""

    weights: int  # bytes
    activations: int
    widest: int
    macs: int
    inputs: int = 0

    @classmethod
    def of(cls, model: Model, layers: Sequence[Layer]) -> "Load":
        shapes = model.shapes(pooling=False)
        sizes = [prod(shapes[layer.name]) for layer in layers]
        macs = sum(prod(t.shape) * prod(shapes[x.name][1:]) for x in layers for t in weights([x]))
        return cls(sum(t.nbytes for t in weights(layers)), sum(sizes), max(sizes, default=0), macs)

    @classmethod
    def training(cls, model: Model, blueprint: Blueprint) -> "Load":
        whole = replace(model, layers=model.layers + blueprint.layers)
        load, shapes = cls.of(whole, blueprint.layers), whole.shapes()
        head = sum(tap.weight.nbytes for tap in blueprint.head.taps)
        return replace(load, weights=load.weights + head, inputs=sum(prod(shapes[n]) for n in blueprint.sources))


def held(model: Model) -> int:
    """The weights that are in memory because no store has them yet."""
    return sum(tensor.nbytes for tensor in weights(model.layers) if isinstance(tensor, np.ndarray))


def session_building(load: Load) -> int:
    """The graph's bytes, its parsed form, and the weights before and after onnxruntime reorders them."""
    return 30 * MIB + int(4.9 * load.weights)


def session_running(load: Load, batch: int, threads: int) -> int:
    return 20 * MIB + int(1.2 * load.weights) + threads * batch * 16 * load.widest


def gaussian_fit(model: Model, classes: int) -> int:
    width = model.shapes()[POOLED][0]
    return 24 * MIB + 4 * width * (3 * (gaussian.CHUNK + gaussian.RANK) + 6 * classes)


def commit(model: Model) -> int:
    """Tensors are written one at a time, so only the largest counts."""
    return 18 * MIB + 7 * max(tensor.nbytes for tensor in weights(model.layers))


def torch_import() -> int:
    return 0 if "torch" in sys.modules else TORCH_IMPORT[torch_build() or "cpu"]


def training(load: Load, batch: int) -> int:
    """Weights with their gradients, moments and a checkpoint; activations with what autograd keeps."""
    return 10 * load.weights + batch * (13 * load.activations + 14 * load.inputs)


def frozen_on_gpu(load: Load, batch: int) -> int:
    return 2 * load.weights + batch * 12 * load.widest
