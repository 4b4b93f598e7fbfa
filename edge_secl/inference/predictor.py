"""Labels for images, from one version of a model.

onnxruntime runs a whole graph even when one output is asked for. So the graph is cut: the trunk is one session, held
once, and each task a small one of its own, built when it is first asked for.
"""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edge_secl.core.names import task_index
from edge_secl.core.threads import cores, in_parallel
from edge_secl.data.pixels import ImageLike, load_pixels
from edge_secl.errors import ImageError, InputError
from edge_secl.model.graph import Graph
from edge_secl.model.session import CPU, Session
from edge_secl.store import Store
from edge_secl.tasks.calibration import log_softmax
from edge_secl.tasks.graph import build_graph

Picture = TypeVar("Picture", bound=ImageLike)
ROUTER = ("task_scores", "novelty", "unknown")  # the outputs that depend on every task


@dataclass(frozen=True)
class Prediction:
    """The fields are the keys of `predict --json`, after `path`."""

    task: str | None  # None when one head answers for several data sets
    label: str
    confidence: float
    unknown: bool | None  # None for a method without Gaussian heads
    probabilities: dict[str, float]
    class_id: int
    novelty: float | None  # unknown is novelty > the task's threshold
    version: int


class Predictor:
    """Holds the version that a store or a `model.onnx` had when it was opened. Threads may share it."""

    def __init__(
        self,
        store_or_onnx: str | os.PathLike[str] | None = None,
        *,
        threads: int | None = None,
        providers: Sequence[Any] = CPU,
    ) -> None:
        """`threads` is the number of cores that one call may use, and `providers` is where the trunk runs.

        A task's own part is a few percent of the work, so it stays on the CPU: a new task never waits for an engine.
        """
        store = Store(store_or_onnx)
        if store.path.is_file() or (store.path.suffix == ".onnx" and not store.path.is_dir()):
            self.graph = Graph.read(Path(store.path))
        else:
            self.graph = build_graph(store.load())
        self.metadata = self.graph.metadata
        self.version: int = self.metadata["version"]
        self.size: int = self.metadata["size"]
        self.tasks: dict[str, list[str]] = {task["name"]: task["classes"] for task in self.metadata["tasks"]}
        self._threads, self._providers = threads or cores(), providers
        self._sessions: dict[tuple[str, ...], Session] = {}
        self._by_content: dict[bytes, Session] = {}
        self._lock = threading.Lock()

    def predict(self, image: ImageLike, task: str | None = None) -> Prediction:
        """`image` is a path, a file's bytes, a PIL image or an RGB uint8 array. Without `task`, the model picks it."""
        return self.predict_pixels(self.pixels(image)[None], task)[0]

    def predict_each(
        self, images: Iterable[Picture], task: str | None = None
    ) -> Iterator[tuple[Picture, Prediction | ImageError]]:
        """Many images in order, side by side; one that cannot be read gets its error instead of an answer."""

        def answer(image: Picture) -> tuple[Picture, Prediction | ImageError]:
            try:
                return image, self.predict(image, task)
            except ImageError as error:
                return image, error

        self._chosen(task)
        return in_parallel(answer, images, max(1, cores() // self._threads))

    def pixels(self, image: ImageLike, **limits: int) -> np.ndarray:
        return load_pixels(image, self.size, self.metadata["pixel_max"], **limits)

    def predict_pixels(self, pixels: np.ndarray, task: str | None = None) -> list[Prediction]:
        """One answer for each image of uint8 [N, size, size, 3]."""
        chosen = self._chosen(task)
        shared = self.trunk({"image": pixels})
        if chosen is not None:
            named = task is not None or len(self.tasks) == 1
            return self._answers(chosen, shared, named)
        routed = self.session(*ROUTER)(shared)["task_scores"].argmax(1)
        rows = ({name: value[i : i + 1] for name, value in shared.items()} for i in range(len(pixels)))
        return [self._answers(index, row, True)[0] for index, row in zip(routed, rows, strict=True)]

    def run(self, pixels: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        """Outputs of `model.onnx` by name, at the cost of the trunk and those alone."""
        shared, found = self.trunk({"image": pixels}), {}
        for part in self._parts():
            if not set(part).isdisjoint(outputs):
                found.update(self.session(*part)(shared))
        return {name: found[name] for name in outputs}

    @property
    def trunk(self) -> Session:
        """From `image` to the cut points."""
        return self.session(*self.metadata["cuts"])

    def session(self, *outputs: str) -> Session:
        """From the cut points to `outputs`."""
        if outputs not in self._sessions:
            with self._lock:
                if outputs not in self._sessions:
                    inputs = self._inputs(outputs)
                    where = (self._threads, self._providers) if inputs == ["image"] else (1, CPU)
                    self._sessions[outputs] = Session(self.graph.cut(inputs, outputs), *where)
        return self._sessions[outputs]

    def warm(self, earlier: "Predictor | None" = None) -> "Predictor":
        """Build every session now. That checks every tensor, and frees this object from the store's later changes.

        Parts that are the same in `earlier`, which was warmed with the same options, share its sessions.
        """
        if self.tasks:
            digests = _digests(self.graph)
            for outputs in (tuple(self.metadata["cuts"]), *self._parts()):
                content = b"".join(digests[name] for name in (*self._inputs(outputs), *outputs))
                if earlier and content in earlier._by_content:
                    self._sessions.setdefault(outputs, earlier._by_content[content])
                self._by_content[content] = self.session(*outputs)
            self.run(np.zeros((1, self.size, self.size, 3), np.uint8), self.graph.outputs)
        return self

    def _inputs(self, outputs: tuple[str, ...]) -> list[str]:
        return ["image"] if list(outputs) == self.metadata["cuts"] else self.metadata["cuts"]

    def _parts(self) -> list[tuple[str, ...]]:
        """The outputs of each session after the trunk."""
        return [*dict.fromkeys(map(_outputs, self.metadata["tasks"])), *([ROUTER] if self.metadata["routes"] else [])]

    def _chosen(self, task: str | None) -> int | None:
        """The index of the task that answers, or None when each image must be routed."""
        if task is not None:
            return task_index(list(self.tasks), task)
        if not self.tasks:
            raise InputError("The model has no task. Learn one with `edge-secl learn --task-dir DIR`.")
        if len({entry["output"] for entry in self.metadata["tasks"]}) == 1:
            return len(self.tasks) - 1
        if not self.metadata["routes"]:
            raise InputError(
                f"A {self.metadata['method']} model cannot pick the task itself. Give --task: {', '.join(self.tasks)}."
            )
        return None

    def _answers(self, index: int, shared: dict[str, np.ndarray], named: bool) -> list[Prediction]:
        entry = self.metadata["tasks"][index]
        found = self.session(*_outputs(entry))(shared)
        answers = []
        for i, probabilities in enumerate(np.exp(log_softmax(found[entry["output"]].astype(np.float64)))):
            best = int(probabilities.argmax())
            novelty = float(found[entry["novelty"]][i, 0]) if entry["novelty"] else None
            answers.append(
                Prediction(
                    task=entry["name"] if named else None,
                    label=entry["classes"][best],
                    confidence=float(probabilities[best]),
                    unknown=None if novelty is None else novelty > entry["threshold"],
                    probabilities=dict(zip(entry["classes"], probabilities.tolist(), strict=True)),
                    class_id=best,
                    novelty=novelty,
                    version=self.version,
                )
            )
        return answers


def _outputs(entry: dict[str, Any]) -> tuple[str, ...]:
    return tuple(filter(None, (entry["output"], entry["novelty"])))


def _digests(graph: Graph) -> dict[str, bytes]:
    """A hash of all that each value is computed from. Inner names, which shift as tasks come and go, are left out."""
    digests = {"": b"", "image": repr(graph.types["image"]).encode()}
    for name, read in graph.tensors.items():
        values = np.ascontiguousarray(read())
        digest = hashlib.sha256(f"{values.dtype}{values.shape}".encode())
        digest.update(values.data)
        digests[name] = digest.digest()
    for node in graph.nodes:
        public = node.output if node.output in graph.types else None
        recipe = (node.op, node.attributes, public, [digests[name] for name in node.inputs])
        digests[node.output] = hashlib.sha256(repr(recipe).encode()).digest()
    return digests
