"""What a block should say of each cell of a window."""

from typing import NamedTuple

import numpy as np

from edge_secl.kinds.objects.parameters import STRIDE
from edge_secl.kinds.objects.windows import CLASS, CUT, TRUST

SPREAD = 1 / 6  # the standard deviation of the heat around a box's centre, as a share of its side
LEAST_SPREAD, MOST_SPREAD = 0.45, 1.5  # cells
NEAR = 0.2  # the heat from which a cell learns its object's box and class


class Targets(NamedTuple):
    heat: np.ndarray  # [rows, columns]: 1 at the cell nearest to each object's centre; -1 where nothing is learned
    cells: np.ndarray  # [n]: those near a centre, counted row by row
    boxes: np.ndarray  # [n, 6]: the object of each, in cells from the cell's own middle
    shares: np.ndarray  # [n]: each cell's weight; the weights of one object's cells sum to 1


def targets(boxes: np.ndarray, side: int) -> Targets:
    """As in TTFNet (Liu et al., 2020), all the cells around a centre learn the box, which takes far fewer steps."""
    count = side // STRIDE
    middles, heat = np.arange(count, dtype=np.float32) + 0.5, np.zeros((count, count), np.float32)
    boxes = np.column_stack([boxes[:, :4] / STRIDE, boxes[:, 4:]])
    for left, top, right, bottom in boxes[boxes[:, TRUST] == CUT, :4]:
        heat[int(top) : int(bottom) + 1, int(left) : int(right) + 1] = -1
    boxes = boxes[boxes[:, TRUST] > CUT]
    if not len(boxes):
        return Targets(heat, np.zeros(0, int), boxes, np.zeros(0, np.float32))
    centres = (boxes[:, :2] + boxes[:, 2:CLASS]) / 2
    spreads = (SPREAD * (boxes[:, 2:CLASS] - boxes[:, :2])).clip(LEAST_SPREAD, MOST_SPREAD)
    bells = np.exp(-0.5 * (((middles - centres[..., None]) / spreads[..., None]) ** 2).clip(max=60))
    bells /= bells.max(2, keepdims=True)
    each = (bells[:, 1, :, None] * bells[:, 0, None, :]).reshape(len(boxes), -1)
    hottest = each.max(0)
    cells = np.flatnonzero(hottest >= NEAR)
    owners = each[:, cells].argmax(0)
    own = boxes[owners]
    own[:, :4] -= np.tile(np.column_stack([middles[cells % count], middles[cells // count]]), 2)
    shares = hottest[cells] / np.bincount(owners, hottest[cells])[owners]
    hottest = hottest.reshape(heat.shape)
    return Targets(np.where((heat < 0) & (hottest < NEAR), heat, hottest), cells, own, shares.astype(np.float32))
