"""Before anything is decoded: the best way to learn a task that fits the budget, and the ways below it."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from pathlib import Path

from edge_secl.core import guard
from edge_secl.core.threads import cores
from edge_secl.device import builds, memory
from edge_secl.device.memory import MIB
from edge_secl.errors import BudgetError, EdgeSeclError, InputError
from edge_secl.kinds.kind import kind_named
from edge_secl.learning import costs
from edge_secl.learning.plan import Plan, Runtime, Strategy, Workload
from edge_secl.model.structure import Trunk
from edge_secl.settings import METHODS, Settings
from edge_secl.store import Store
from edge_secl.trunks import capacity
from edge_secl.trunks.catalog import family_of

FEWEST_A_CLASS = 12  # images; with fewer, validation cannot tell whether a block helps
VIEWS_A_CLASS, QUICK_EPOCHS = 400, (5, 15)  # windows that a block on them is shown, and the bounds of its epochs
FROZEN_BATCH = {Runtime.CPU: 4, Runtime.CUDA: 16, Runtime.TORCH: 64}  # on a CPU, more is no faster
DISK_SHARE = 0.8  # of the free space, that caches may take
KEEP_PHOTOS = "Keep the photos: with more memory, `learn --replace` can make this task more accurate."


def make_plans(work: Workload, settings: Settings, store: Path) -> list[Plan]:
    """Every plan that fits, best first: the later ones are the steps down if memory runs short all the same."""
    base = memory.resident() + costs.IMAGE_BYTES * work.images
    given = settings.memory_budget
    budget = memory.default_budget() if given is None else memory.parse_size(given)
    free = int(DISK_SHARE * shutil.disk_usage(next(p for p in (store, *store.parents) if p.exists())).free)
    history = Store(store).manifest_path
    held = costs.Held(base, _peak_so_far(), history.stat().st_size if history.is_file() else 0)
    options = [_on_disk(plan, work, free) for plan in _options(work, settings, budget)]
    priced = [replace(plan, estimate=costs.estimate(plan, work, held)) for plan in options]
    fitting = [plan for plan in priced if plan.estimate.peak <= budget]
    if not fitting:
        has = f"the budget is {budget / MIB:.0f} MiB" if given else f"only {budget / MIB:.0f} MiB can be spared"
        least = min(priced, key=lambda plan: plan.estimate.peak)
        needs = _enough(least)
        on_gpu = " on CUDA" if settings.device == "cuda" else ""
        message = f"This task needs {needs} MiB{on_gpu}, and {has}. Pass --memory-budget {needs}MiB or more."
        if 2 * work.decode_bytes > least.estimate.peak - base:
            message += f" Or scale down {work.largest}, which alone takes {work.decode_bytes >> 20} MiB to decode."
        raise BudgetError(message)
    steps = [plan for plan in fitting if plan.threads == fitting[0].threads or plan is fitting[-1]]
    return [replace(plan, notes=(*plan.notes, *_given_up(plan, priced))) for plan in steps]


def _peak_so_far() -> int:
    """Reading a trunk's file or a long history may have taken more than is held now."""
    meter = guard.current.get()
    return int(meter.peak_mib * MIB) if meter else 0


def _enough(plan: Plan) -> int:
    """A budget in MiB that fits `plan` in the next run too, whose resident size will differ a little."""
    return ceil((plan.estimate.peak / MIB + 3) / 5) * 5


def _options(work: Workload, settings: Settings, budget: int) -> Iterator[Plan]:
    model, method, family = work.model, METHODS[work.model.method], family_of(work.model)
    strategy, notes = _best_strategy(work, settings)
    epochs = settings.epochs or _epochs(work, strategy, settings)
    copies = max(work.copies, family.copies if settings.flip else 1) if method.frozen else 0
    best = Plan(strategy, budget, settings.batch, epochs, cores(), copies, maps=work.maps, notes=notes)
    best = replace(best, twins=work.twins if method.frozen else 0, outline=work.outline)
    if work.outline:
        best = replace(best, batch=min(best.batch, work.outline.batch), filters=capacity.widths(model))
    frozen_batch = FROZEN_BATCH | ({Runtime.CPU: 1} if kind_named(work.kind).large_pictures else {})
    routes = [
        replace(best, frozen_on=runtime, device=device, frozen_batch=frozen_batch[runtime])
        for runtime, device in _routes(settings.device, strategy, model.trunk)
    ]

    def narrowed(route: Plan, divisor: int, share: float = 1.0) -> Plan:
        filters = capacity.block_filters(model, share) if strategy is Strategy.BLOCK else ()
        frozen_batch = max(1, route.frozen_batch // divisor)
        return replace(
            route, batch=max(2, route.batch // divisor), filters=route.filters or filters, frozen_batch=frozen_batch
        )

    options = []
    if strategy is not Strategy.GAUSSIAN:
        options += [narrowed(route, divisor) for route in routes for divisor in (1, 2, 4)]
    if strategy is Strategy.BLOCK and not work.outline:
        options += [narrowed(route, 4, share=0.5) for route in routes]
    if strategy is not Strategy.NETWORK and not work.outline:
        for route in {route.frozen_on: replace(route, strategy=Strategy.GAUSSIAN) for route in routes}.values():
            if route.frozen_on is Runtime.CPU:
                options += [replace(route, device="cpu"), replace(route, device="cpu", frozen_batch=1)]
            elif route.frozen_on is Runtime.CUDA:
                options.append(replace(route, device="cpu", frozen_batch=8))
            elif settings.device == "cuda":  # otherwise, loading torch would take longer than it saves
                options.append(replace(route, frozen_batch=8))
    # Fewer threads decode fewer large images at once, which costs time but no accuracy.
    threads = sorted({best.threads, max(1, best.threads // 2), 1}, reverse=True)
    return (replace(option, threads=count) for option in options for count in threads)


def _epochs(work: Workload, strategy: Strategy, settings: Settings) -> int:
    """A block on windows needs its steps by the class, not by the picture. Copies give it more to learn."""
    model, method, family = work.model, METHODS[work.model.method], family_of(work.model)
    usual = (family.epochs if method.frozen else None) or method.epochs
    if strategy is not Strategy.BLOCK or work.outline:
        return usual
    if not family.block(model, "planned", capacity.block_filters(model), work.classes).on_windows:
        return usual
    fewest = usual if settings.flip or work.copies > 1 else QUICK_EPOCHS[0]
    return min(max(ceil(VIEWS_A_CLASS * work.classes / work.images), fewest), QUICK_EPOCHS[1])


def _best_strategy(work: Workload, settings: Settings) -> tuple[Strategy, tuple[str, ...]]:
    """What would be trained given memory enough, and a note if that is less than was asked for."""
    model = work.model
    if not (METHODS[model.method].frozen and model.trunk.pooled):
        if settings.head == "gaussian":
            raise InputError(
                "--head gaussian needs a network that is trained already, and that stays fixed. Leave it out here."
            )
        if not builds.torch_build():
            raise EdgeSeclError(
                f"Training a {model.trunk.name} needs torch, which is not installed. Run `pip install torch`."
            )
        return Strategy.NETWORK, ()
    if work.outline:
        if not builds.torch_build():
            raise EdgeSeclError(
                f"Learning {work.kind} needs torch, which is not installed. Run `pip install torch`, or learn on "
                "another machine and `edge-secl merge` its store."
            )
        return Strategy.BLOCK, ()
    if not kind_named(work.kind).trains or work.lesson or settings.head == "gaussian":
        return Strategy.GAUSSIAN, ()
    if not builds.torch_build():
        reason = "torch is not installed"
    elif not model.trunk.outputs:
        reason = "the network of --trunk has no output with a width and a height"
    elif model.trunk.fingerprint and work.images < FEWEST_A_CLASS * work.classes:
        reason = f"with under {FEWEST_A_CLASS} images a class that is safer"
    elif model.trunk.fingerprint and not any(capacity.block_filters(model)):
        reason = "the model has no room for more, and --tau forbids it to grow"
    else:
        return Strategy.BLOCK, ()
    return Strategy.GAUSSIAN, (
        f"The task is learned the quick way, with no trained layers of its own, because {reason}.",
    )


def _routes(device: str, strategy: Strategy, trunk: Trunk) -> list[tuple[Runtime, str]]:
    """Where the frozen pass and the training can run, fastest first. torch can run only a trunk of layers.

    An int8 trunk runs on the CPU, since a GPU would only imitate its arithmetic.
    """
    whole, in_torch = strategy is Strategy.NETWORK, trunk.network is None
    gpu = None if device == "cpu" else builds.gpu_device()
    if trunk.int8 and (device != "cuda" or gpu or builds.onnxruntime_has_gpu()):
        trains_on = [gpu] if gpu and strategy is Strategy.BLOCK else []
        return [(Runtime.CPU, x) for x in (trains_on if trains_on and device == "cuda" else [*trains_on, "cpu"])]
    provider = device != "cpu" and not whole and builds.onnxruntime_has_gpu()
    routes = [(Runtime.CUDA, gpu)] if gpu and provider else []
    if gpu and in_torch:
        routes.append((Runtime.CPU if whole else Runtime.TORCH, gpu))
    if provider:
        routes.append((Runtime.CUDA, "cpu"))
    if gpu and not in_torch and strategy is Strategy.BLOCK:
        routes.append((Runtime.CPU, gpu))
    if device != "cuda":
        routes.append((Runtime.CPU, "cpu"))
    if not routes and not in_torch:
        raise InputError(
            "On a GPU this trunk needs a CUDA build of onnxruntime. `edge-secl doctor` says what is missing. Or leave "
            "--device out."
        )
    if not routes:
        raise InputError(
            "--device cuda needs a GPU, and a CUDA build of torch or onnxruntime. `edge-secl doctor` says which is "
            "missing."
        )
    return routes


def _given_up(plan: Plan, options: list[Plan]) -> Iterator[str]:
    rivals = [x for x in options if x.gpu_libraries and (x.strategy, x.filters) == (plan.strategy, plan.filters)]
    if plan.gpu_libraries:
        rivals = [x for x in rivals if plan.strategy is Strategy.BLOCK and plan.device == "cpu" and x.device != "cpu"]
    if rivals and all(x.estimate.peak > plan.budget for x in rivals):
        what = "Training runs" if plan.gpu_libraries else "Learning runs"
        yield f"{what} on the CPU: CUDA needs --memory-budget {min(map(_enough, rivals))}MiB."
    full = next(x for x in options if (x.device, x.frozen_on) == (plan.device, plan.frozen_on))
    if plan.strategy is not full.strategy:
        yield f"Memory is short, so the task gets no trained layers of its own; those need {_enough(full)} MiB."
        yield KEEP_PHOTOS
    elif plan.filters != full.filters:
        yield f"Memory is short, so the task's own layers are half as wide; the full width needs {_enough(full)} MiB."
        yield KEEP_PHOTOS
    elif plan.batch != full.batch:
        yield f"Memory is short, so batches have {plan.batch} images; {full.batch} need {_enough(full)} MiB."


def _on_disk(plan: Plan, work: Workload, free: int) -> Plan:
    """Short of disk, first stop caching pixels, then train the block on a balanced sample."""
    fixed, pixels, maps = costs.disk(plan, work)
    disk = fixed + work.images * (pixels + maps)
    if disk > free:
        disk, sample = fixed + work.images * maps, None
        note = "The disk is short, so images are decoded again instead of cached."
        if disk > free and maps:
            sample = max(FEWEST_A_CLASS * work.classes, (free - fixed) // maps)
            disk = fixed + sample * maps
            learner = "the task learns from a" if plan.maps else "its own layers train on a balanced"
            note = f"The disk is short, so {learner} sample of about {sample} images."
        plan = replace(plan, cache_pixels=False, sample=sample, notes=(*plan.notes, note))
    return replace(plan, estimate=replace(plan.estimate, disk=disk))
