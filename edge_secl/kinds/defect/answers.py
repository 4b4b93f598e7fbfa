"""What a defect task adds to an answer: its score, boxes around what lies above the pass mark, and the map."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
from PIL import Image

from edge_secl.core.framing import Box, Framing
from edge_secl.data.images.pixels import ImageLike
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.defect.heatmaps import Flaw, HeatMap, draw, overlay_url


@dataclass(frozen=True, kw_only=True)
class DefectPrediction(Prediction):
    """Its classes are `good` and `defect`."""

    score: float  # above 1 is a defect
    evidence: dict[str, float]  # the scores of the surface, layout, amount and colour; `score` is the highest
    boxes: list[Flaw]  # worst first
    heatmap: HeatMap | None  # None unless it was asked for

    def without_heatmap(self) -> Prediction:
        return replace(self, heatmap=None)

    def with_overlay(self) -> dict[str, Any]:
        return vars(self) | {"heatmap": self.heatmap and {**self.heatmap, "image": overlay_url(self.heatmap)}}

    def drawn(self, image: ImageLike, framing: Framing, side: int) -> Image.Image | None:
        return draw(image, self.heatmap, self.boxes, framing, side) if self.heatmap else None

    def details(self) -> list[str]:
        places = [f"worst at {box['x']},{box['y']},{box['width']},{box['height']}" for box in self.boxes[:1]]
        return [f"score {self.score:.2f}", *places]


def find_boxes(heat: np.ndarray, seen: Box, most: int) -> list[Flaw]:
    """A box for each group of touching cells above 1, worst first."""
    down, across = heat.shape
    hot = {(int(row), int(column)) for row, column in np.argwhere(heat > 1)}
    boxes: list[Flaw] = []
    while hot and len(boxes) < most:
        worst = max(hot, key=heat.__getitem__)
        rows, columns = zip(*_take_connected(worst, hot), strict=True)
        left, right = min(columns) * seen.width // across, ceil((max(columns) + 1) * seen.width / across)
        top, bottom = min(rows) * seen.height // down, ceil((max(rows) + 1) * seen.height / down)
        width, height = right - left, bottom - top
        boxes.append(Flaw(x=seen.x + left, y=seen.y + top, width=width, height=height, score=float(heat[worst])))
    return boxes


def _take_connected(start: tuple[int, int], cells: set[tuple[int, int]]) -> list[tuple[int, int]]:
    """Remove from `cells` all that are joined to `start` by a side or a corner."""
    cells.remove(start)
    found = [start]
    for row, column in found:  # it grows while it is read
        touching = cells.intersection((row + i, column + j) for i in (-1, 0, 1) for j in (-1, 0, 1))
        cells -= touching
        found += touching
    return found
