"""What a task of objects answers: a box for each, and how many there are."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np
from PIL import Image

from edge_secl.core.framing import Box, Framing
from edge_secl.core.text import number_of
from edge_secl.data.images.outlined import Outlined, colour_of, outlined
from edge_secl.data.images.pixels import ImageLike
from edge_secl.kinds.answers import Prediction
from edge_secl.model.pass_mark import Ranges, counts_in_words
from edge_secl.model.structure import Task

KEYS = ("boxes", "class_ids")  # the outputs beside the scores, which are `task.output`


class Found(TypedDict):
    """An object, in the pixels of the whole, upright picture."""

    label: str
    class_id: int
    confidence: float
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True, kw_only=True)
class ObjectsPrediction(Prediction):
    objects: list[Found]  # surest first
    counts: dict[str, int]  # of every class, also those with none
    unsure: list[Found] | None  # those below the confidence mark; None unless they were asked for
    expected: Ranges | None  # the counts that pass, after `tune --expect`
    seen: dict[str, int]  # the part of the picture that was looked at: x, y, width and height

    def without_heatmap(self) -> Prediction:
        return replace(self, unsure=None)

    def drawn(self, image: ImageLike, framing: Framing, side: int) -> Image.Image:
        boxes = [
            Outlined(box_of(x), colour_of(x["class_id"]), f"{x['label']} {x['confidence']:.0%}") for x in self.objects
        ]
        return outlined(image, framing, side, boxes)

    def headline(self) -> str:
        total = number_of(len(self.objects), "object")
        return f"{self.verdict.upper()}, {total}" if self.verdict else total

    def details(self) -> list[str]:
        return [f"{count} {label}" for label, count in self.counts.items() if count] or ["none found"]

    def why(self) -> list[str]:
        wrong = unmet(self.counts, self.expected)
        return [f"expected {counts_in_words(wrong)}"] if wrong else super().why()


def unmet(counts: Mapping[str, int], expected: Ranges | None) -> Ranges:
    """The expectations that these counts do not meet."""
    return {
        label: [least, most]
        for label, (least, most) in (expected or {}).items()
        if label not in counts or counts[label] < (least or 0) or (most is not None and counts[label] > most)
    }


def box_of(found: Found) -> Box:
    return Box(found["x"], found["y"], found["width"], found["height"])


def output_named(task: Task, key: str) -> str:
    return f"{key}_{task.output.removeprefix('logits_')}"


def answer(entry: Mapping[str, Any], values: Mapping[str, np.ndarray], seen: Box, **common: Any) -> Prediction:
    """The answer from the graph's outputs.

    Its boxes are in shares of the part `seen`; a score of 0 marks an unused slot.
    """
    scores, ids, boxes = values[entry["output"]], values[entry["class_ids"]].astype(int), values[entry["boxes"]]
    corners = np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).clip(0, 1)
    corners = np.rint(corners * np.tile(seen[2:], 2)).astype(int)
    starts = np.minimum(corners[:, :2], np.subtract(seen[2:], 1))
    pixels = np.hstack([starts + seen[:2], np.maximum(1, corners[:, 2:] - starts)])
    sure = scores >= np.array(entry["marks"], np.float32)[ids]

    def listed(chosen: np.ndarray) -> list[Found]:
        rows = zip(ids[chosen].tolist(), scores[chosen].tolist(), pixels[chosen].tolist(), strict=True)
        return [
            Found(label=entry["classes"][i], class_id=i, confidence=score, x=x, y=y, width=width, height=height)
            for i, score, (x, y, width, height) in rows
        ]

    counts = np.bincount(ids[sure], minlength=len(entry["classes"])).tolist()
    return ObjectsPrediction(
        label=None,
        class_id=None,
        confidence=None,
        probabilities={},
        **common,
        objects=listed(sure),
        counts=dict(zip(entry["classes"], counts, strict=True)),
        unsure=listed(~sure & (scores > 0)),
        expected=entry["expected"],
        seen=seen._asdict(),
    )
