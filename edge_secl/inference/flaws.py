"""What a defect task adds to an answer: its score, boxes around what lies above the pass mark, and the map."""

from math import ceil

import numpy as np

from edge_secl.core.framing import Box
from edge_secl.inference.answers import DefectPrediction, Flaw, HeatMap, Prediction

MOST_BOXES = 10


def with_flaws(answer: Prediction, score: float, heat: np.ndarray, seen: Box) -> DefectPrediction:
    """`heat` covers the part `seen` of the whole picture."""
    heatmap = HeatMap(x=seen.x, y=seen.y, width=seen.width, height=seen.height, scores=heat.tolist())
    return DefectPrediction(**vars(answer), score=score, boxes=find_boxes(heat, seen), heatmap=heatmap)


def find_boxes(heat: np.ndarray, seen: Box) -> list[Flaw]:
    """A box for each group of touching cells above 1, worst first."""
    down, across = heat.shape
    hot = {(int(row), int(column)) for row, column in np.argwhere(heat > 1)}
    boxes: list[Flaw] = []
    while hot and len(boxes) < MOST_BOXES:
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
