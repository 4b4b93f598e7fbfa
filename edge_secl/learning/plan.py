"""Before anything is decoded: the best way to learn a task that fits the budget, and the ways below it."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from math import ceil, prod
from pathlib import Path
from typing import Any

from edge_secl.core.threads import cores
from edge_secl.device import builds, memory
from edge_secl.device.memory import MIB
from edge_secl.errors import BudgetError, EdgeSeclError, InputError
from edge_secl.learning import costs
from edge_secl.learning.costs import Load
from edge_secl.model.structure import POOLED, Model, weights
from edge_secl.settings import METHODS, Settings
from edge_secl.trunks import blueprint, capacity

FEWEST_A_CLASS = 12  # images; with fewer, validation cannot tell whether a block helps
CPU_BATCH = 4  # of the frozen pass; more makes onnxruntime no faster
DISK_SHARE = 0.8  # of the free space, that caches may take
KEEP_PHOTOS = "Keep the photos: with more memory, `learn --replace` can give this task a better head."


class Runtime(str, Enum):
    """Where the frozen pass runs."""

    CPU = "onnxruntime-cpu"
    CUDA = "onnxruntime-cuda"  # in a child with no torch
    TORCH = "torch-cuda"  # in the child that goes on to train


FROZEN_BATCH = {Runtime.CPU: CPU_BATCH, Runtime.CUDA: 16, Runtime.TORCH: 64}


@dataclass(frozen=True)
class Workload:
    """What is to be learned, as far as a listing tells."""

    model: Model
    images: int
    classes: int
    decode_bytes: int  # for the largest image
    largest: str  # its name


@dataclass(frozen=True)
class Plan:
    device: str  # torch's name for where training runs
    frozen_on: Runtime
    trains: bool  # a block or a whole network; if not, the Gaussian head answers
    filters: tuple[int, ...]  # of the block, by level; empty for a whole network
    batch: int
    epochs: int
    threads: int
    frozen_batch: int
    views: int
    budget: int = 0
    decode_bytes: int = 0  # that each thread may take for one image
    phases: dict[str, int] = field(default_factory=dict)  # the expected peak of each, in bytes
    device_bytes: dict[str, int] = field(default_factory=dict)  # by phase, the share of the budget that is the GPU's
    seconds: float = 0.0
    disk: int = 0
    cache_pixels: bool = True
    sample: int | None = None  # where the disk is short, the images that the block trains on
    notes: tuple[str, ...] = ()

    @property
    def peak(self) -> int:
        return max(self.phases.values())

    @property
    def on_gpu(self) -> set[str]:
        """The libraries that it needs CUDA to work in."""
        libraries = {"onnxruntime"} if self.frozen_on is Runtime.CUDA else set()
        return libraries | {"torch"} if self.device != "cpu" or self.frozen_on is Runtime.TORCH else libraries

    def summary(self) -> dict[str, Any]:
        return {
            "device": self.device,
            "frozen_on": self.frozen_on.value if self.views else None,
            "trains": "block" if self.filters and self.trains else "network" if self.trains else "nothing",
            "filters": list(self.filters),
            "batch": self.batch,
            "epochs": self.epochs,
            "threads": self.threads,
            "cached": ["pixels"] * self.cache_pixels + ["features"] * bool(self.views),
            "budget_mib": round(self.budget / MIB, 1),
            "peak_mib": ceil(self.peak / MIB),
            "phases": {name: ceil(peak / MIB) for name, peak in self.phases.items()},
            "seconds": round(self.seconds, 1),
            "disk_mib": ceil(self.disk / MIB),
            "notes": list(self.notes),
        }


def make_plans(work: Workload, settings: Settings, store: Path) -> list[Plan]:
    """Every plan that fits, best first: the later ones are the steps down if memory runs short all the same."""
    base = memory.resident() + costs.IMAGE_BYTES * work.images
    given = settings.memory_budget
    budget = base + int(memory.SAFE_SHARE * memory.available()) if given is None else memory.parse_size(given)
    options, notes = _options(work, settings)
    priced = [_priced(replace(plan, budget=budget), work, base) for plan in options]
    fitting = [plan for plan in priced if plan.peak <= budget]
    if not fitting:
        has = f"the budget is {budget / MIB:.0f} MiB" if given else f"only {budget / MIB:.0f} MiB can be spared"
        least = min(priced, key=lambda plan: plan.peak)
        needs = _enough(least)
        on_gpu = " on CUDA" if settings.device == "cuda" else ""
        message = f"This task needs {needs} MiB{on_gpu}, and {has}. Pass --memory-budget {needs}MiB or more."
        if least.phases["read"] == least.peak:
            message += f" Or scale down {work.largest}, which alone takes {work.decode_bytes >> 20} MiB to decode."
        raise BudgetError(message)
    free = int(DISK_SHARE * shutil.disk_usage(next(p for p in (store, *store.parents) if p.exists())).free)
    steps = [plan for plan in fitting if plan.threads == fitting[0].threads]
    return [_on_disk(replace(plan, notes=(*notes, *_given_up(plan, priced))), work, free) for plan in steps]


def _enough(plan: Plan) -> int:
    """A budget in MiB that fits `plan` in the next run too, whose resident size will differ a little."""
    return ceil((plan.peak / MIB + 3) / 5) * 5


def _options(work: Workload, settings: Settings) -> tuple[list[Plan], list[str]]:
    model, method, notes = work.model, METHODS[work.model.method], []
    whole = not (method.frozen and model.layers)
    if whole and settings.head == "gaussian":
        raise InputError(
            "--head gaussian needs a trunk that is frozen and already learned. Leave it out for this task."
        )
    if whole and not builds.torch_build():
        raise EdgeSeclError(f"Training a {model.trunk} needs torch, which is not installed. Run `pip install torch`.")
    trains = whole or not (settings.extend or settings.head == "gaussian")
    if trains and not whole and (reason := _why_no_block(work)):
        trains, notes = False, [f"No block is trained, because {reason}."]

    epochs = settings.epochs or (
        blueprint.CNN_EPOCHS if model.trunk in blueprint.CNNS and method.frozen else method.epochs
    )
    views = (blueprint.views(model) if settings.flip else 1) * method.frozen
    best = Plan("cpu", Runtime.CPU, trains, (), settings.batch, epochs, cores(), CPU_BATCH, views)
    routes = [
        replace(best, frozen_on=runtime, device=device, frozen_batch=FROZEN_BATCH[runtime])
        for runtime, device in _routes(settings.device, whole)
    ]

    def narrowed(start: Plan, divisor: int, share: float = 1.0) -> Plan:
        filters = () if whole else capacity.block_filters(model, share)
        frozen_batch = max(1, start.frozen_batch // divisor)
        return replace(start, batch=max(2, start.batch // divisor), filters=filters, frozen_batch=frozen_batch)

    options = [narrowed(route, divisor) for route in routes for divisor in (1, 2, 4)] if trains else []
    if trains and not whole:
        options += [narrowed(route, 4, share=0.5) for route in routes]
    for route in () if whole else {route.frozen_on: route for route in routes}.values():
        if route.frozen_on is Runtime.CPU:
            options += [replace(route, trains=False), replace(route, trains=False, frozen_batch=1)]
        elif route.frozen_on is Runtime.CUDA:
            options.append(replace(route, trains=False, device="cpu", frozen_batch=8))
        elif settings.device == "cuda":  # otherwise, loading torch would take longer than it saves
            options.append(replace(route, trains=False, frozen_batch=8))
    # Fewer threads decode fewer large images at once, which costs time but no accuracy.
    threads = sorted({best.threads, max(1, best.threads // 2), 1}, reverse=True)
    return [replace(option, threads=count) for option in options for count in threads], notes


def _routes(device: str, whole: bool) -> list[tuple[Runtime, str]]:
    """Where the frozen pass and the training can run, fastest first."""
    gpu = None if device == "cpu" else builds.gpu_device()
    provider = device != "cpu" and not whole and builds.onnxruntime_has_gpu()
    routes = [(Runtime.CUDA, gpu)] if gpu and provider else []
    if gpu:
        routes.append((Runtime.CPU if whole else Runtime.TORCH, gpu))
    if provider:
        routes.append((Runtime.CUDA, "cpu"))
    if device != "cuda":
        routes.append((Runtime.CPU, "cpu"))
    if not routes:
        raise InputError(
            "--device cuda needs a GPU, and a CUDA build of torch or onnxruntime. `edge-secl doctor` says which is "
            "missing."
        )
    return routes


def _why_no_block(work: Workload) -> str | None:
    if not builds.torch_build():
        return "torch is not installed"
    if work.images < FEWEST_A_CLASS * work.classes and work.model.fingerprint:
        return f"with under {FEWEST_A_CLASS} images a class the Gaussian head is the safer one"
    if not any(capacity.block_filters(work.model)) and work.model.fingerprint:
        return "no filter is free, and --tau rules out expansion"
    return None


def _loads(plan: Plan, work: Workload) -> tuple[Model, Load, Load]:
    """The model as the frozen pass will find it, that pass, and the training."""
    model = work.model
    if not model.layers:
        trunk = blueprint.cnn_trunk(model, work.classes)
        whole = replace(model, layers=trunk.layers, pooled=tuple(layer.name for layer in trunk.layers))
        return whole, Load.of(whole, trunk.layers), Load.training(model, trunk)
    if not METHODS[model.method].frozen:
        load = Load.of(model, model.layers)
        return model, load, load
    block = blueprint.block(model, "planned", plan.filters or capacity.block_filters(model), work.classes)
    frozen = Load.of(model, model.needed([POOLED, *(block.sources if plan.trains else ())]))
    return model, frozen, Load.training(model, block)


def _priced(plan: Plan, work: Workload, base: int) -> Plan:
    model, frozen, trained = _loads(plan, work)
    cuda = plan.device == "cuda"
    child = plan.trains or plan.frozen_on is Runtime.TORCH
    held = costs.held(work.model) * child  # weights that go to the child and come back as copies
    after = base + 10 * MIB + held
    phases = {"read": base + plan.threads * (work.decode_bytes + MIB) + 2 * MIB}
    if plan.trains and not plan.filters:
        phases["validate"] = after + costs.session_building(frozen) + 4 * trained.weights
    device_bytes = {}
    if plan.frozen_on is Runtime.CUDA:
        on_gpu = builds.ONNXRUNTIME_CONTEXT_BYTES + costs.CUDA_WORKSPACE
        on_gpu += costs.frozen_on_gpu(frozen, plan.frozen_batch)
        host = costs.ONNXRUNTIME_CUDA_HOST + 2 * costs.held(work.model) + costs.session_building(frozen)
        phases["extract"] = base + host + on_gpu
        device_bytes["extract"] = on_gpu + min(on_gpu, max(0, plan.budget - phases["extract"]) // 2)
    elif plan.views and plan.frozen_on is Runtime.CPU:
        running = costs.session_running(frozen, min(plan.frozen_batch, CPU_BATCH), plan.threads)
        running += costs.torch_import() * bool(plan.trains and plan.filters)
        phases["extract"] = base + max(costs.session_building(frozen), running)
    if child:
        computing = max(
            costs.training(trained, plan.batch) * plan.trains,
            costs.frozen_on_gpu(frozen, plan.frozen_batch) if plan.frozen_on is Runtime.TORCH else 0,
        )
        outside = cuda * (builds.CONTEXT_BYTES + costs.CUDA_WORKSPACE)
        phases["train"] = after + held + costs.torch_import() + costs.TORCH_KERNELS + computing
        phases["train"] += outside + cuda * costs.CUDA_HOST
        device_bytes["train"] = cuda * (outside + computing + max(0, plan.budget - phases["train"]) // 2)
    if plan.views:
        phases["fit"] = after + costs.gaussian_fit(model, work.classes)
    phases["commit"] = after + costs.commit(model)

    pace = costs.CORE_MACS * plan.threads if plan.frozen_on is Runtime.CPU else costs.GPU_MACS
    an_image = (costs.DECODE_SECONDS + work.decode_bytes / costs.DECODE_BYTES_A_SECOND) / plan.threads
    an_image += plan.views * frozen.macs / pace
    an_image += (
        plan.trains * plan.epochs * 3 * trained.macs / (costs.GPU_MACS if cuda else costs.TRAINING_MACS * cores())
    )
    seconds = 1 + costs.TORCH_SECONDS * ("train" in phases) + work.images * an_image
    allowance = max(work.decode_bytes, (plan.budget - base) // plan.threads - MIB)
    return replace(plan, phases=phases, device_bytes=device_bytes, seconds=seconds, decode_bytes=allowance)


def _given_up(plan: Plan, options: list[Plan]) -> Iterator[str]:
    rivals = [x for x in options if x.on_gpu and (x.trains, x.filters) == (plan.trains, plan.filters)]
    if plan.on_gpu:
        rivals = [other for other in rivals if plan.trains and plan.device == "cpu" and other.device != "cpu"]
    if rivals and all(other.peak > plan.budget for other in rivals):
        what = "The block trains" if plan.on_gpu else "Learning"
        yield f"{what} on the CPU: CUDA needs --memory-budget {min(map(_enough, rivals))}MiB."
    full = next(p for p in options if (p.device, p.frozen_on) == (plan.device, plan.frozen_on))
    if full.trains and not plan.trains:
        yield f"Memory is too short for a block, so the Gaussian head answers; a block needs {_enough(full)} MiB."
        yield KEEP_PHOTOS
    elif plan.trains and plan.filters != full.filters:
        yield f"Memory is short, so the block has half its width; all of it needs {_enough(full)} MiB."
        yield KEEP_PHOTOS
    elif plan.trains and plan.batch != full.batch:
        yield f"Memory is short, so batches have {plan.batch} images; {full.batch} need {_enough(full)} MiB."


def _on_disk(plan: Plan, work: Workload, free: int) -> Plan:
    """Short of disk, first stop caching pixels, then train the block on a balanced sample."""
    model, _, trained = _loads(plan, work)
    pixels = work.images * 3 * model.size**2
    pooled = work.images * plan.views * 2 * prod(model.shapes()[POOLED]) if plan.views else 0
    an_image = plan.views * 2 * trained.inputs if plan.trains and plan.filters else 0
    fixed = pooled + costs.held(model) + sum(tensor.nbytes for tensor in weights(model.layers))  # and model.onnx
    if fixed + pixels + work.images * an_image <= free:
        return replace(plan, disk=fixed + pixels + work.images * an_image)
    plan = replace(plan, cache_pixels=False, disk=fixed + work.images * an_image)
    if plan.disk <= free or not an_image:
        return replace(plan, notes=(*plan.notes, "The disk is short, so images are decoded again instead of cached."))
    sample = max(FEWEST_A_CLASS * work.classes, (free - fixed) // an_image)
    note = f"The disk is short, so the block trains on a balanced sample of about {sample} images."
    return replace(plan, sample=sample, disk=fixed + sample * an_image, notes=(*plan.notes, note))
