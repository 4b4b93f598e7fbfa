"""What each phase of `learn` costs in memory and time, from the shapes of the model.

The constants were fitted to runs of `tools/profile_memory.py` on x86-64, and lean to the high side.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from edge_secl.core.threads import cores
from edge_secl.device import builds
from edge_secl.device.memory import MIB, Meter
from edge_secl.features.frozen import MAPS_AT_ONCE
from edge_secl.kinds import gaussian
from edge_secl.kinds.kind import kind_named
from edge_secl.learning.plan import Estimate, Plan, Runtime, Strategy, Workload
from edge_secl.model.structure import POOLED, Layer, Model, Task, Tensor, weights
from edge_secl.settings import METHODS
from edge_secl.store.tensors import tensors_in
from edge_secl.trunks import capacity, cnn
from edge_secl.trunks.blueprint import Blueprint
from edge_secl.trunks.catalog import family_of

TORCH_IMPORT = {"cpu": 245 * MIB, "cuda": 560 * MIB}  # a process that has imported that build
TORCH_KERNELS = 60 * MIB  # what the first training step adds
CUDA_HOST = 700 * MIB  # allowed for CUDA's libraries once they are used; an allowance, not a measurement
ONNXRUNTIME_CUDA_HOST = 550 * MIB  # likewise, for a child that has onnxruntime with its CUDA provider, and no torch
CUDA_WORKSPACE = 128 * MIB
READING = 8 * MIB  # decoders' libraries, and the search for duplicates
PIXEL_BYTES = 60  # an input pixel on its way into a trunk: copied, varied, widened, normalised and reordered
HISTORY_COPIES = 30  # a commit parses store.json, and writes it again
OPEN_COPIES = 6  # a task's open lessons are read, widened and centred as they are applied
AFTER_WINDOWS = 25 * MIB  # what the windows' pass and their layout leave held
IMAGE_BYTES = 800  # of bookkeeping an image
CORE_MACS, TRAINING_MACS, GPU_MACS = 40e9, 25e9, 1e12  # multiply-adds a second; a Jetson's core does a third of this
INT8_GAIN = 2.5  # times as many, on a processor with dot-product instructions
INT8_GAIN_OF_A_NETWORK = 1.7  # a transformer's attention stays in single precision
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
    def frozen(cls, model: Model, names: Sequence[str]) -> "Load":
        """Of computing the pooled features, and the maps `names`."""
        network, int8 = model.trunk.network, model.trunk.int8
        if network is None:
            load = cls.of(model, model.needed([POOLED, *names]))
            return replace(load, weights=load.weights // 4, macs=int(load.macs / INT8_GAIN)) if int8 else load
        run = sum(tensor.nbytes for tensor in network.weights_for([*model.trunk.pooled, *names]))
        whole = sum(tensor.nbytes for tensor in network.weights_for(network.shapes))
        macs = network.macs * run / max(1, whole) / (INT8_GAIN_OF_A_NETWORK if int8 else 1)
        return cls(run, network.widest, network.widest, int(macs))

    @classmethod
    def training(cls, model: Model, blueprint: Blueprint) -> "Load":
        whole = replace(model, layers=model.layers + blueprint.layers)
        load, shapes = cls.of(whole, blueprint.layers), whole.shapes()
        head = sum(tap.weight.nbytes for tap in blueprint.head.taps)
        return replace(load, weights=load.weights + head, inputs=sum(prod(shapes[n]) for n in blueprint.sources))


class Held(NamedTuple):
    """What this process has before a plan is followed, in bytes."""

    now: int
    peak: int
    history: int  # the size of store.json


def estimate(plan: Plan, work: Workload, held: Held) -> Estimate:
    model, frozen, trained = _loads(plan, work)
    base, shapes = held.now, model.shapes()
    decoding = 0 if plan.cache_pixels else work.decode_bytes  # by each thread that reads pixels
    trains = plan.strategy is not Strategy.GAUSSIAN
    sent = plan.strategy is Strategy.NETWORK or plan.frozen_on is Runtime.TORCH
    copied = _held(work.model) if sent else 0  # to the child, and back
    after = base + 10 * MIB + copied
    phases = {"plan": held.peak, "read": base + plan.threads * (work.decode_bytes + MIB) + READING}
    gpu_bytes = {}
    # The graph's bytes, its parsed form, and the weights before and after onnxruntime reorders them.
    building = 30 * MIB + int(4.9 * frozen.weights)
    maps = sum(prod(shapes[name]) for name in plan.maps) or trained.inputs * (plan.strategy is Strategy.BLOCK)
    an_image = family_of(model).pass_bytes * frozen.widest + PIXEL_BYTES * prod(model.view.framing.size) + 8 * maps
    frozen_on_gpu = 2 * frozen.weights + plan.frozen_batch * 12 * frozen.widest

    def in_torch(phase: str, computing: int) -> None:
        phases[phase] = after + copied + torch_import() + TORCH_KERNELS + computing + decoding + Meter.MARGIN
        if plan.device == "cuda":
            outside = builds.CONTEXT_BYTES + CUDA_WORKSPACE
            phases[phase] += outside + CUDA_HOST
            gpu_bytes[phase] = outside + computing + max(0, plan.budget - phases[phase]) // 2

    if plan.strategy is Strategy.NETWORK:
        phases["validate"] = after + building + 4 * trained.weights + decoding + 2 * an_image
    if plan.frozen_on is Runtime.TORCH:
        in_torch("extract", frozen_on_gpu)
    elif plan.frozen_on is Runtime.CUDA:
        on_gpu = builds.ONNXRUNTIME_CONTEXT_BYTES + CUDA_WORKSPACE + frozen_on_gpu
        phases["extract"] = base + ONNXRUNTIME_CUDA_HOST + 2 * _held(work.model) + building + on_gpu + decoding
        gpu_bytes["extract"] = on_gpu + min(on_gpu, max(0, plan.budget - phases["extract"]) // 2)
    elif plan.copies:
        running = 20 * MIB + int(1.2 * frozen.weights) + plan.threads * (plan.frozen_batch * an_image + decoding)
        preloaded = torch_import() + Meter.MARGIN if plan.strategy is Strategy.BLOCK else 0
        beside_torch = running
        if work.outline:  # torch is there only while the windows pass
            share = work.outline.side**2 / prod(model.view.framing.size)
            beside_torch -= int((1 - share) * plan.threads * plan.frozen_batch * an_image)
            running += AFTER_WINDOWS
        phases["extract"] = base + max(building, running, beside_torch + preloaded)
        if work.loaded:
            phases["extract"] = base + plan.threads * (plan.frozen_batch * an_image + decoding)
    if trains:
        kept_by_autograd = plan.batch * (13 * trained.activations + 14 * trained.inputs)
        kept_by_autograd += work.outline.held if work.outline else 0
        in_torch("train", METHODS[model.method].weight_copies * trained.weights + kept_by_autograd)
    if plan.copies:
        phases["fit"] = after + _fitting(plan, work, shapes[POOLED][0], maps)
        open_bytes = max((_open_bytes(task) for task in model.tasks), default=0) if work.lesson else 0
        phases["fit"] += OPEN_COPIES * open_bytes
        own = kind_named(work.kind).fitting_bytes(model, _rows(plan, work), work.lesson)
        phases["fit"] = max(phases["fit"], after + own)
    phases["commit"] = after + _committing(model, work) + HISTORY_COPIES * held.history
    torch_first = False
    if plan.strategy is Strategy.BLOCK and plan.frozen_on is Runtime.CPU and not work.outline:
        read, built = (x + torch_import() + Meter.MARGIN for x in (phases["read"], base + building))
        torch_first = max(read, built) <= max(phases.values())  # so the early start never raises the peak
        if torch_first:
            phases |= {"read": read, "extract": max(built, phases["extract"])}
    decodes_in = ("read",) if plan.cache_pixels else ("read", "extract", "train", "validate")
    spare = plan.budget - max(phases.get(name, 0) for name in decodes_in)
    allowance = work.decode_bytes + max(0, spare // plan.threads)
    seconds = _seconds(plan, work, frozen, trained)
    return Estimate(phases, gpu_bytes, allowance, seconds, plan.estimate.disk, torch_first)


def _rows(plan: Plan, work: Workload) -> int:
    """The images that the frozen pass sees, with their copies and twins."""
    return work.images * plan.copies + plan.twins


def _classes(work: Workload) -> int:
    """The rows that the task's Gaussian may come to have."""
    return work.classes + (_most_classes(work.model) if work.lesson else 0)


def _most_classes(model: Model) -> int:
    return max((task.gaussian.counts.shape[0] for task in model.tasks if task.gaussian), default=0)


def _fitting(plan: Plan, work: Workload, width: int, maps: int) -> int:
    """A chunk of features and the Gaussian, each several times over; and logits for validation, or a lesson's maps."""
    rows = 4 * (gaussian.CHUNK + gaussian.RANK) + (14 if work.lesson else 6) * _classes(work)
    logits = 32 * _classes(work) * (gaussian.CHUNK if work.lesson else work.images * plan.copies // 2)
    return 24 * MIB + 4 * width * rows + logits + (8 * min(work.images, MAPS_AT_ONCE) * maps if work.lesson else 0)


def _open_bytes(task: Task) -> int:
    return sum(tensor.nbytes for tensor in tensors_in(task.ledger.open)) if task.ledger else 0


def _committing(model: Model, work: Workload) -> int:
    """Tensors are written one at a time, so only the largest counts. A task's scorer is made from its class means."""
    row = 4 * model.shapes().get(POOLED, (0,))[0]
    scorer = 9 * row * max(_classes(work), _most_classes(model))
    return 18 * MIB + 3 * row * _classes(work) + max(scorer, 7 * max(tensor.nbytes for tensor in _weights(model)))


def disk(plan: Plan, work: Workload) -> tuple[int, int, int]:
    """The bytes that are written in any case, and those for each image's cached pixels and maps."""
    model, _, trained = _loads(plan, work)
    pooled = _rows(plan, work) * 2 * prod(model.shapes()[POOLED]) if plan.copies else 0
    fixed = pooled + _held(model) + sum(tensor.nbytes for tensor in _weights(model))  # and model.onnx
    if work.outline:  # the windows' maps are gone before the pictures' are made
        maps = 2 * sum(prod(model.shapes()[name]) for name in plan.maps)
        whole = maps * (work.images if work.lesson else min(work.images, MAPS_AT_ONCE))
        return fixed + max(whole, 2 * trained.inputs * work.outline.windows), prod(model.view.framing.shape), 0
    maps = 2 * trained.inputs if plan.strategy is Strategy.BLOCK else 0
    maps += 2 * sum(prod(model.shapes()[name]) for name in plan.maps)
    return fixed, prod(model.view.framing.shape), maps * _rows(plan, work) // max(work.images, 1)


def torch_import() -> int:
    return 0 if builds.torch_loaded() else TORCH_IMPORT[builds.torch_build() or "cpu"]


def _seconds(plan: Plan, work: Workload, frozen: Load, trained: Load) -> float:
    start, an_image = 1.0, (DECODE_SECONDS + work.decode_bytes / DECODE_BYTES_A_SECOND) / plan.threads
    speed = CORE_MACS * plan.threads if plan.frozen_on is Runtime.CPU else GPU_MACS
    passes, examples = float(_rows(plan, work)), work.images
    if work.outline:
        examples = work.outline.windows
        passes = examples * work.outline.side**2 / prod(work.model.view.framing.size) + min(passes, MAPS_AT_ONCE)
    start += passes * frozen.macs / speed
    if plan.strategy is not Strategy.GAUSSIAN:
        speed = GPU_MACS if plan.device == "cuda" else TRAINING_MACS * cores()
        start += TORCH_SECONDS + examples * plan.epochs * 3 * trained.macs / speed
    return start + work.images * an_image


def _held(model: Model) -> int:
    """The weights that are in memory because no store has them yet."""
    return sum(tensor.nbytes for tensor in _weights(model) if isinstance(tensor, np.ndarray))


def _weights(model: Model) -> list[Tensor]:
    if network := model.trunk.network:
        return [*weights(model.layers), network.skeleton, *network.weights.values()]
    return [*weights(model.layers), *(model.trunk.int8.tensors.values() if model.trunk.int8 else ())]


def _loads(plan: Plan, work: Workload) -> tuple[Model, Load, Load]:
    """The model as the frozen pass will find it, that pass, and the training."""
    model = work.model
    if own := work.outline:
        inputs = sum(prod(model.shapes()[name]) for name in plan.maps) * own.side**2 // prod(model.view.framing.size)
        return model, Load.frozen(model, plan.maps), Load(own.weights, own.activations, 0, own.macs, inputs)
    if plan.strategy is not Strategy.NETWORK:
        block = family_of(model).block(model, "planned", plan.filters or capacity.block_filters(model), work.classes)
        sources = block.sources if plan.strategy is Strategy.BLOCK else []
        return model, Load.frozen(model, sources), Load.training(model, block)
    if model.layers:
        now, grown = Load.of(model, model.layers), 1 + work.growth
        return model, now, replace(now, weights=int(now.weights * grown), activations=int(now.activations * grown**0.5))
    network = cnn.whole_network(model, work.classes)
    whole = replace(model, layers=network.layers).with_trunk(pooled=tuple(layer.name for layer in network.layers))
    return whole, Load.of(whole, network.layers), Load.training(model, network)
