"""Where the trunk runs, and how many images it should be given at once."""

import logging
import time
from collections.abc import Callable

import numpy as np
import onnxruntime

from edge_secl.errors import InputError
from edge_secl.inference.runner import Runner
from edge_secl.model.graph import Graph
from edge_secl.model.half import FP16
from edge_secl.model.session import CPU, CUDA, TENSORRT, Session

# With no CPU listed, a fall-back is an error.
PROVIDERS: dict[str, tuple[str, ...]] = {"cpu": CPU, "cuda": CUDA[:-1], "tensorrt": TENSORRT[:-1]}
PROVIDERS |= {f"{name}-{FP16}": (*PROVIDERS[name], FP16) for name in ("cuda", "tensorrt")}
TRIED_BATCH = 8
WORTHWHILE = 1.25  # a batch makes its first image wait and takes memory, so it must gain this much
log = logging.getLogger(__name__)


def choose_providers(choice: str) -> tuple[str, ...]:
    """For auto, CUDA if it works, else the CPU. One that is asked for by name must work."""
    providers = CUDA if choice == "auto" else PROVIDERS[choice]
    listed = providers[0] in onnxruntime.get_available_providers()
    fault = _fault(providers) if listed else "this build of onnxruntime does not have it"
    if fault is None:
        return providers
    if choice != "auto":
        raise InputError(f"Cannot use {providers[0]}: {fault}. Run `edge-secl doctor`, or give --provider cpu.")
    if listed:
        log.warning("Using the CPU, not CUDA: %s. `edge-secl doctor` says more.", fault)
    return CPU


def _fault(providers: tuple[str, ...]) -> str | None:
    """Why these providers do not work, or None. One can be listed and not load, or fail at its first kernel."""
    graph, ones = Graph(), np.ones((1, 1, 3, 3), np.float32)
    graph.declare(graph.add("Conv", graph.declare("ones", (1, 3, 3)), graph.constant(ones), name="sum"), (1, 1, 1))
    try:
        session = Session(graph.cut(["ones"], ["sum"]), providers=[x for x in providers if x != FP16])
        session({"ones": ones})
    except Exception as error:  # onnxruntime's errors share no narrower base
        return f"it fails to run ({error})"
    return None if session.provider == providers[0] else "it is listed but does not load"


def batch_gain(run: Callable[[np.ndarray], object], shape: tuple[int, ...]) -> float:
    """How many times faster an image goes through `run` in a batch than alone."""

    def seconds_an_image(count: int) -> float:
        started = time.perf_counter()
        run(np.zeros((count, *shape), np.uint8))
        return (time.perf_counter() - started) / count

    # The best of several leaves out the first run of each shape, in which a GPU picks its kernels.
    alone, together = np.min([(seconds_an_image(1), seconds_an_image(TRIED_BATCH)) for _ in range(5)], axis=0)
    return float(alone / together)


def choose_batch(view: Runner, providers: tuple[str, ...]) -> int:
    """One image already fills a CPU (see docs/reference/http.md), so only an accelerator is measured."""
    if providers == CPU or not view.entries:
        return 1
    gain = batch_gain(lambda pixels: view.trunk({"image": pixels}), view.framing.shape)
    return TRIED_BATCH if gain >= WORTHWHILE else 1
