"""The answers of one view's graph."""

import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from edge_secl.core.framing import Box, Framing, Region, Size
from edge_secl.errors import BudgetError, InputError, StoreError
from edge_secl.inference.rivals import Rivals
from edge_secl.inference.sessions import Sessions, value_digests
from edge_secl.kinds.answers import UNKNOWN, Prediction
from edge_secl.kinds.identity import DIGITS
from edge_secl.kinds.kind import kind_named
from edge_secl.model.graph import Graph
from edge_secl.model.session import Session
from edge_secl.model.structure import POOLED
from edge_secl.settings import DEFAULT_KIND

ROUTER = ("task_scores", "novelty", "unknown")  # the outputs that depend on every task
Values = dict[str, np.ndarray]


class Runner:
    """Runs one view's graph, and turns its outputs into answers. Threads may share it."""

    def __init__(self, graph: Graph, file: str, version: int, threads: int, providers: Sequence[Any]) -> None:
        self.graph, self.metadata, self.file, self.version = graph, graph.metadata, file, version
        side = graph.metadata.get("size")  # all that a file of release 0.1 says
        about: dict[str, Any] = {"width": side, "height": side, "pixel_min": 0} | graph.metadata
        self.framing = Framing(Size(about["width"], about["height"]), about["pixel_min"], about["pixel_max"])
        self.entries = _entries(graph)
        self._known = [name for name, entry in self.entries.items() if entry["novelty"]]  # the router's columns
        named_only = {name for name, x in self.entries.items() if x["region"] or kind_named(x["kind"]).counts}
        self.routed = [name for name in self._known or self.entries if name not in named_only]
        self.warm_when_asked = False
        self.sessions = Sessions(graph, threads, providers)
        self._lock = threading.RLock()

    @property
    def loaded(self) -> bool:
        return self.sessions.loaded

    def region(self, task: str | None) -> Region | None:
        region = task and self.entries[task]["region"]
        return Region(**region) if region else None

    @property
    def trunk(self) -> Session:
        """The session from `image` to the cut points, which are the values that all tasks read."""
        if self.warm_when_asked:
            with self._lock:
                if self.warm_when_asked:
                    self.warm()
        return self.session(*self.metadata["cuts"])

    def shared(self, pixels: np.ndarray, crowded: bool = False) -> Values:
        """The trunk's outputs. `crowded` says that other images have work for the other cores."""
        trunk = self.trunk
        return (self.sessions.narrow_trunk() if crowded else trunk)({"image": pixels})

    def session(self, *outputs: str) -> Session:
        """The session from the cut points to `outputs`."""
        return self.sessions.get(outputs)

    def run(self, pixels: np.ndarray, outputs: Sequence[str]) -> Values:
        """Outputs of the view's file by name, at the cost of the trunk and those alone."""
        shared, found, wanted = self.trunk({"image": pixels}), {}, set(outputs)
        entries = [self.entries[name] for name in self._known]
        if not wanted.isdisjoint(ROUTER):  # as one session, these would hold every task's Gaussian a second time
            found["task_scores"] = self._scores(shared)
            picked = [entries[i] for i in found["task_scores"].argmax(1)]
            wanted |= {entry["novelty"] for entry in (entries if "novelty" in wanted else picked)}
        for part in self._parts():
            if not wanted.isdisjoint(part):
                found.update(self.session(*part)(shared))
        if "novelty" in wanted:
            found["novelty"] = np.hstack([found[entry["novelty"]] for entry in entries])
        if "unknown" in wanted:
            strange = [found[x["novelty"]][i, 0] > np.float32(x["threshold"]) for i, x in enumerate(picked)]
            found["unknown"] = np.array(strange)
        return {name: found[name] for name in outputs}

    def warm(self, earlier: "Runner | None" = None) -> None:
        """Build the sessions now, or take them from `earlier` where it computes the same."""
        if self.entries:
            self.sessions.warm(self._parts(), earlier.sessions if earlier else None)
            self.warm_when_asked = False
            self.sessions.try_out(np.zeros((1, *self.framing.shape), np.uint8))

    def check_routes(self) -> None:
        if not self._one_head() and not self.metadata["routes"]:
            method, tasks = self.metadata["method"], ", ".join(self.entries)
            raise InputError(f"A {method} model cannot pick the task itself. Give --task: {tasks}.")

    def answers(self, shared: Values, boxes: Sequence[Box], task: str | None) -> list[Prediction]:
        """For a batch of the trunk's outputs. `boxes` are the parts of their pictures that it was given."""
        if task is not None:
            named = enumerate(self._answers(task, shared, boxes, True))
            return [replace(answer, other_task=self._other_task(task, _row(shared, i))) for i, answer in named]
        if self._one_head():
            return self._answers(self.routed[-1], shared, boxes, len(self.routed) == 1)
        names = self._known
        picked = self._scores(shared).argmax(1)
        rows = (_row(shared, i) for i in range(len(boxes)))
        return [self._answers(names[i], row, [box], True)[0] for i, row, box in zip(picked, rows, boxes, strict=True)]

    def _other_task(self, task: str, shared: Values) -> str | None:
        """Another task that knows this picture and finds it likelier. Only the nearest rival's sessions are built."""
        if len(self._known) < 2 or task not in self._known:
            return None
        if not (other := self._rivals.nearer(task, shared[POOLED][0])):
            return None
        entry, scores = self.entries[other], dict(zip(self._known, self.sessions.scores, strict=True))
        with suppress(BudgetError, StoreError):  # the named task answers, whatever keeps another from loading
            ours, theirs = (self._score(scores[name], shared).item() for name in (task, other))
            if theirs >= ours and self.session(*_outputs(entry))(shared)[entry["novelty"]].item() <= entry["threshold"]:
                return other
        return None

    @cached_property
    def _rivals(self) -> Rivals:
        return Rivals(self.graph, {name: self.entries[name] for name in self._known})

    def _one_head(self) -> bool:
        return len({self.entries[name]["output"] for name in self.routed}) == 1

    def _scores(self, shared: Values) -> np.ndarray:
        """The file's `task_scores`."""
        return np.hstack([self._score(name, shared) for name in self.sessions.scores])

    def _score(self, name: str, shared: Values) -> np.ndarray:
        """One task's. A session that an earlier version built may know the value by another name."""
        (score,) = self.session(name)(shared).values()
        return score

    def _parts(self) -> list[tuple[str, ...]]:
        """The outputs of each task's session."""
        return list(dict.fromkeys(map(_outputs, self.entries.values())))

    def _answers(self, task: str, shared: Values, boxes: Sequence[Box], named: bool) -> list[Prediction]:
        entry = self.entries[task]
        kind = kind_named(entry["kind"])
        found, answers = self.session(*_outputs(entry))(shared), []
        for i, seen in enumerate(boxes):
            values = {name: batch[i] for name, batch in found.items()}
            novelty = values[entry["novelty"]].item() if entry["novelty"] else None
            common = {
                "task": entry["name"] if named else None,
                "unknown": None if novelty is None else novelty > entry["threshold"],
                "novelty": novelty,
                "version": self.version,
                "model": entry["model"],
                "verdict": entry["pass"] and ("pass" if values[entry["pass"]] else "fail"),
            }
            answer = kind.answer(entry, values, seen, **common)
            if answer.verdict == "fail":
                answer = replace(answer, reason=UNKNOWN if answer.unknown else kind.reason(entry, answer))
            answers.append(answer)
        return answers


def _row(shared: Values, index: int) -> Values:
    return {name: value[index : index + 1] for name, value in shared.items()}


def _entries(graph: Graph) -> dict[str, dict[str, Any]]:
    """Each task's metadata. A file of release 0.1 has no hashes, so they are computed from its nodes."""
    newer = {"kind": DEFAULT_KIND, "region": None, "pass": None, "good": None, "pass_mark_due": False}
    entries = [newer | task for task in graph.metadata["tasks"]]
    if any("model" not in entry for entry in entries):
        digests = value_digests(graph)
        for entry in entries:
            content = repr([entry["threshold"], *(digests[name] for name in _outputs(entry))])
            entry["model"] = hashlib.sha256(content.encode()).hexdigest()[:DIGITS]
    return {entry["name"]: entry for entry in entries}


def _outputs(entry: dict[str, Any]) -> tuple[str, ...]:
    return tuple(filter(None, map(entry.get, ("output", "novelty", "pass", *kind_named(entry["kind"]).answer_keys))))
