"""The sessions that a view's graph is cut into.

onnxruntime runs a whole graph even when one output is asked for. So the trunk is one session, held once, and each task
has two small ones: its answer, and its score for routing. Each is built when it is first asked for.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Protocol

import numpy as np
from onnx import TensorProto

from edge_secl.errors import BudgetError, InputError
from edge_secl.model.graph import Graph
from edge_secl.model.half import FP16, HalfSession
from edge_secl.model.session import CPU, CUDA, TENSORRT, Session

SESSION_BYTES = 200_000  # of a session with no weights
TENSOR_BYTES = 6 << 20  # of a large tensor
TRIAL_BYTES = 4 << 20  # of a trunk's outputs that are kept from one version to the next
Outputs = tuple[str, ...]
log = logging.getLogger(__name__)


@dataclass(eq=False)
class Slot:
    """Where a session is kept. Versions of a model that compute the same share one."""

    size: int = 0  # the bytes that the session holds, about
    # A session that is not essential may be dropped, and is built again when it is next asked for.
    essential: bool = False
    routes: bool = False  # whether it is needed to pick the task, which runs all such sessions for each image
    pixels: int = 0  # of a trunk's input
    session: Session | None = None
    used: float = 0.0
    trial: dict[str, np.ndarray] | None = None  # a trunk's outputs in `try_out`, so that a new version need not run it


class BusyError(BudgetError):
    """Work that would fit once other work is done."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"The service is busy: {cause}. Try again in a moment.")


class Room(Protocol):
    """Bounds the memory of sessions."""

    def has_space(self, slot: Slot) -> bool:
        """Whether its session could be kept with no other dropped."""

    def filling(self, slot: Slot) -> AbstractContextManager[None]:
        """Entered while its session is built."""


class Sessions:
    """Builds a view's sessions when they are first needed, and keeps them. Threads may share it."""

    def __init__(self, graph: Graph, threads: int, providers: Sequence[Any]) -> None:
        self.room: Room | None = None  # takes effect in `warm`
        self.cuts: Outputs = tuple(graph.metadata["cuts"])
        self.scores: Outputs = next((node.inputs for node in graph.nodes if node.output == "task_scores"), ())
        self._graph, self._threads, self._providers = graph, threads, tuple(x for x in providers if x != FP16)
        self._half = FP16 in providers and graph.metadata.get("precision") != "int8"
        if FP16 in providers and not self._half:
            log.warning("Tasks that were learned in int8 stay in int8. For fp16, learn them with --precision fp32.")
        if graph.metadata.get("precision") == "int8" and self._providers[0] == TENSORRT[0]:  # it takes no uint8 inside
            self._providers = self._providers[1:] or CUDA
        self._slots: dict[Outputs, Slot] = {}
        self._by_content: dict[bytes, Slot] = {}
        self._narrow: Slot | None = None  # for the trunk on one thread, where that is worth having
        self._lock = threading.Lock()

    @property
    def loaded(self) -> bool:
        return any(slot.session for slot in list(self._slots.values()))

    def get(self, outputs: Outputs) -> Session:
        """From `image` to the cut points, or from those to any other `outputs`."""
        slot = self._slots.get(outputs) or self._slots.setdefault(outputs, Slot(essential=outputs == self.cuts))
        return self._filled(slot, lambda: self._build(outputs))

    def narrow_trunk(self) -> Session:
        """The trunk for images that run side by side: threads that share an image lose time waiting for each other.

        It is the ordinary trunk unless there is space for a second, and the second gives the very same numbers.
        """
        slot, wide = self._narrow, self.get(self.cuts)

        def build() -> Session:
            narrow = Session(self._graph.cut(["image"], self.cuts))
            noise = np.random.default_rng(0).integers(0, 256, (1, *self._graph.types["image"][1]), np.uint8)
            same = all(map(np.array_equal, narrow({"image": noise}).values(), wide({"image": noise}).values()))
            return narrow if same else wide

        if slot and (slot.session or (self.room and not self._lock.locked() and self.room.has_space(slot))):
            return self._filled(slot, build)
        return wide

    def warm(self, parts: Sequence[Outputs], earlier: "Sessions | None" = None) -> None:
        """Read every tensor. Take sessions from `earlier` where it computes the same, and build the others that fit."""
        with self.room.filling(Slot(TENSOR_BYTES)) if self.room else nullcontext():
            contents = _Contents(self._graph)
        known, pixels = earlier._by_content if earlier else {}, prod(self._graph.types["image"][1][:2])
        for outputs in (self.cuts, *((name,) for name in self.scores), *parts):
            content = b"".join(contents.digests[name] for name in (*self._inputs(outputs), *outputs))
            routes = outputs[0] in self.scores
            size = contents.size(self._inputs(outputs), outputs, compact=routes)
            new = Slot(size, essential=True, pixels=pixels) if outputs == self.cuts else Slot(size, routes=routes)
            self._slots[outputs] = self._by_content[content] = known.get(content) or self._slots.get(outputs) or new
        trunk = self._slots[self.cuts]
        if earlier and earlier._slots.get(self.cuts) is trunk:
            self._narrow = earlier._narrow
        elif self._threads > 1 and self._providers == CPU:
            self._narrow = Slot(trunk.size)
        for outputs, slot in list(self._slots.items()):
            if not slot.session and (slot.essential or not self.room or self.room.has_space(slot)):
                self.get(outputs)

    def try_out(self, pixels: np.ndarray) -> None:
        """Run every session that is built, except a trunk that an earlier version has run."""
        trunk, kept = self.get(self.cuts), self._slots[self.cuts]
        shared = kept.trial or trunk({"image": pixels})
        if sum(values.nbytes for values in shared.values()) <= TRIAL_BYTES:
            kept.trial = {name: values.copy() for name, values in shared.items()}  # not in the session's arena
        for slot in list(self._slots.values()):
            if not slot.essential and (session := slot.session):
                session(shared)

    def _inputs(self, outputs: Outputs) -> Outputs:
        return ("image",) if outputs == self.cuts else self.cuts

    def _filled(self, slot: Slot, build: Callable[[], Session]) -> Session:
        slot.used = time.monotonic()
        if session := slot.session:
            return session
        with self._lock:
            if session := slot.session:
                return session
            with self.room.filling(slot) if self.room else nullcontext():
                slot.session = session = build()
            return session

    def _build(self, outputs: Outputs) -> Session:
        if outputs == self.cuts:
            kind = HalfSession if self._half else Session
            trunk = kind(self._graph.cut(["image"], outputs), self._threads, self._providers)
            if trunk.fell_back:
                fault = f"{self._providers[0]} did not load for this model"
                if CPU[0] not in self._providers:
                    raise InputError(f"{fault}. Run `edge-secl doctor`, or give --provider cpu.")
                log.warning("Using %s: %s. `edge-secl doctor` says more.", trunk.provider, fault)
            return trunk
        if outputs[0] in self.scores:  # routing needs every task's at once, so they are kept as small as can be
            graph = replace(self._graph, types={**self._graph.types, outputs[0]: (TensorProto.FLOAT, (1,))})
            return Session(graph.cut(self.cuts, outputs), arena=False, compact=True)
        return Session(self._graph.cut(self.cuts, outputs), arena=False)


def value_digests(graph: Graph) -> dict[str, bytes]:
    return _Contents(graph).digests


class _Contents:
    """A hash of all that each value is computed from. Inner names, which shift as tasks come and go, are left out."""

    def __init__(self, graph: Graph) -> None:
        self.digests = {"": b"", "image": repr(graph.types["image"]).encode()}
        self._sources = {name: node.reads for node in graph.nodes for name in node.outputs}
        self._sizes: dict[str, tuple[int, int]] = {}  # a tensor's bytes as stored, and as it is computed with
        whole = {node.inputs[0] for node in graph.nodes if node.op == "DequantizeLinear"}
        for name, read in graph.tensors.items():
            values = np.ascontiguousarray(read())
            digest = hashlib.sha256(f"{values.dtype}{values.shape}".encode())
            digest.update(values.data)
            self.digests[name] = digest.digest()
            self._sizes[name] = values.nbytes, values.size * (1 if name in whole else 4)
        for node in graph.nodes:
            public = node.output if node.output in graph.types else None
            recipe = (node.op, node.attributes, public, [self.digests[name] for name in node.reads])
            self.digests[node.output] = hashlib.sha256(repr(recipe).encode()).digest()
            for place, name in enumerate(node.further):
                self.digests[name] = hashlib.sha256(repr((recipe, place)).encode()).digest()

    def size(self, inputs: Outputs, outputs: Outputs, compact: bool) -> int:
        """The bytes of a session between them."""
        seen, ahead, total = set(inputs), list(outputs), SESSION_BYTES
        while ahead:
            if (name := ahead.pop()) not in seen:
                seen.add(name)
                ahead += self._sources.get(name, ())
                stored, single = self._sizes.get(name, (0, 0))
                total += stored if compact else single + stored // 4  # optimising leaves copies behind
        return total
