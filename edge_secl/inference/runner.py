"""The sessions of one view's graph, and its answers.

onnxruntime runs a whole graph even when one output is asked for. So the graph is cut: the trunk is one session, held
once, and each task a small one of its own. Each is built when it is first asked for.
"""

import hashlib
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_secl.core.framing import Box, Framing, Region, Size
from edge_secl.errors import InputError
from edge_secl.inference.answers import Prediction
from edge_secl.inference.flaws import with_flaws
from edge_secl.model.graph import Graph
from edge_secl.model.session import CPU, Session
from edge_secl.tasks.calibration import log_softmax

ROUTER = ("task_scores", "novelty", "unknown")  # the outputs that depend on every task
Values = dict[str, np.ndarray]


class Runner:
    """Threads may share it."""

    def __init__(self, graph: Graph, file: str, version: int, threads: int, providers: Sequence[Any]) -> None:
        self.graph, self.metadata, self.file, self.version = graph, graph.metadata, file, version
        about = {"width": graph.metadata["size"], "height": graph.metadata["size"], "pixel_min": 0} | graph.metadata
        self.framing = Framing(Size(about["width"], about["height"]), about["pixel_min"], about["pixel_max"])
        # A file of release 0.1 lacks the newer keys.
        self.entries = {task["name"]: {"kind": "classes", "region": None} | task for task in about["tasks"]}
        self.routed = [name for name, entry in self.entries.items() if not entry["region"]]  # when no task is named
        self.warm_when_asked = False
        self._threads, self._providers = threads, providers
        self._sessions: dict[tuple[str, ...], Session] = {}
        self._by_content: dict[bytes, Session] = {}
        self._lock = threading.RLock()

    @property
    def loaded(self) -> bool:
        return bool(self._sessions)

    def region(self, task: str | None) -> Region | None:
        region = task and self.entries[task]["region"]
        return Region(**region) if region else None

    @property
    def trunk(self) -> Session:
        """From `image` to the cut points."""
        if self.warm_when_asked:
            with self._lock:
                if self.warm_when_asked:
                    self.warm()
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

    def run(self, pixels: np.ndarray, outputs: Sequence[str]) -> Values:
        """Outputs of the view's file by name, at the cost of the trunk and those alone."""
        shared, found = self.trunk({"image": pixels}), {}
        for part in self._parts():
            if not set(part).isdisjoint(outputs):
                found.update(self.session(*part)(shared))
        return {name: found[name] for name in outputs}

    def warm(self, earlier: "Runner | None" = None) -> None:
        """Build every session now, or take it from `earlier` where it computes the same."""
        if self.entries:
            digests = _digests(self.graph)
            for outputs in (tuple(self.metadata["cuts"]), *self._parts()):
                content = b"".join(digests[name] for name in (*self._inputs(outputs), *outputs))
                if earlier and content in earlier._by_content:
                    self._sessions.setdefault(outputs, earlier._by_content[content])
                self._by_content[content] = self.session(*outputs)
            self.warm_when_asked = False
            self.run(np.zeros((1, *self.framing.shape), np.uint8), self.graph.outputs)

    def check_routes(self) -> None:
        if not self._one_head() and not self.metadata["routes"]:
            method, tasks = self.metadata["method"], ", ".join(self.entries)
            raise InputError(f"A {method} model cannot pick the task itself. Give --task: {tasks}.")

    def answers(self, shared: Values, boxes: Sequence[Box], task: str | None) -> list[Prediction]:
        """For a batch of the trunk's outputs. `boxes` are the parts of their pictures that it was given."""
        if task is not None or self._one_head():
            return self._answers(task or self.routed[-1], shared, boxes, task is not None or len(self.routed) == 1)
        names = list(self.entries)
        picked = self.session(*ROUTER)(shared)["task_scores"].argmax(1)
        rows = ({name: value[i : i + 1] for name, value in shared.items()} for i in range(len(boxes)))
        return [self._answers(names[i], row, [box], True)[0] for i, row, box in zip(picked, rows, boxes, strict=True)]

    def _one_head(self) -> bool:
        return len({self.entries[name]["output"] for name in self.routed}) == 1

    def _inputs(self, outputs: tuple[str, ...]) -> list[str]:
        return ["image"] if list(outputs) == self.metadata["cuts"] else self.metadata["cuts"]

    def _parts(self) -> list[tuple[str, ...]]:
        """The outputs of each session after the trunk."""
        return [*dict.fromkeys(map(_outputs, self.entries.values())), *([ROUTER] if self.metadata["routes"] else [])]

    def _answers(self, task: str, shared: Values, boxes: Sequence[Box], named: bool) -> list[Prediction]:
        entry = self.entries[task]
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
        if entry["kind"] == "defect":
            return list(map(with_flaws, answers, found[entry["score"]].tolist(), found[entry["map"]], boxes))
        return answers


def _outputs(entry: dict[str, Any]) -> tuple[str, ...]:
    return tuple(filter(None, (entry["output"], entry["novelty"], entry.get("score"), entry.get("map"))))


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
