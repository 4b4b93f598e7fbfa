"""`teach --box`: corrects a block's mistakes in one picture.

A correction is a *key*, which describes what one cell looks like, and what the block should say there. It also applies
to similar cells, as far as that picture shows to be safe. That limit is its *reach*.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edge_secl.kinds.objects.finds import Finding, Found, Maps, matched, overlaps
from edge_secl.kinds.objects.parameters import CENTRE, CLASSES, MARK, STRIDE, Block, Corrections
from edge_secl.kinds.objects.windows import CLASS

ROUNDS = 5  # a box that is put right may uncover another
LEAST_REACH, MOST_REACH = 0.88, 0.99
# The logits that a corrected cell gets: for an object, for a void box (which cancels a false find), and for its class.
# A true box outranks a void one.
SURE, VOID, CLASS_LOGIT = 5.0, 4.0, 100.0
NEAR_ENOUGH = 0.6  # a neighbouring cell may share a correction if its box would overlap the true one by this IoU
MOST_KEYS = 1024  # the most keys that a block keeps; beyond that, its oldest lessons are dropped

Key = tuple[int, float, np.ndarray]  # a cell, its reach, and what it should say


def corrections(block: Block, maps: Maps, true: np.ndarray) -> Corrections | None:
    """The corrections that put the block right in this picture, or None if it makes no mistake."""
    keys, made = list[Key](), None
    for _ in range(ROUNDS):
        finding = Finding(replace(block, corrections=(*block.corrections, made)) if made else block, maps)
        found = finding(maps)
        if not (more := list(_keys(found, true, finding.view.width // STRIDE, {key[0] for key in keys}))):
            break
        keys = [*keys, *more][:MOST_KEYS]
        cells, reach, says = zip(*keys, strict=True)
        halved = found.keys[list(cells)].astype(np.float16)
        made = Corrections(halved, np.array(reach, np.float32), np.array(says, np.float32))
    return made


def _keys(found: Found, true: np.ndarray, columns: int, used: set[int]) -> Iterator[Key]:
    """Keys for the missed objects or, once none is left, for the false finds, which a corrected box may suppress."""
    sure = found.scores >= MARK
    matches, places = matched(found.boxes[sure], true), np.arange(len(found.said))
    middles = np.column_stack([places % columns, places // columns]) + 0.5
    boxes = true[:, :CLASS] / STRIDE
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]

    def reach(cell: int, spared: np.ndarray) -> float:
        others = found.keys[spared & (places != cell)] @ found.keys[cell]
        return float(np.clip(others.max(initial=0), LEAST_REACH, MOST_REACH))

    missed = False
    for i in np.setdiff1d(np.arange(len(true)), matches):
        cell = int(np.square(middles - centres[i]).sum(1).argmin())
        if cell not in used:
            says = np.zeros(found.said.shape[1])
            says[:CLASSES] = SURE, *(centres[i] - middles[cell]), *np.log(sizes[i])
            says[CLASSES + int(true[i, CLASS])] = CLASS_LOGIT
            shifted = boxes[i] + np.tile(middles - middles[cell], 2)
            used, missed = used | {cell}, True
            yield cell, reach(cell, overlaps(shifted, boxes[i : i + 1])[:, 0] < NEAR_ENOUGH), says
    if missed:
        return
    spared = np.isin(places, found.cells[sure][matches >= 0])
    for centre, size in zip(centres, sizes, strict=True):
        spared |= (np.abs(middles - centre) <= np.maximum(size / 4, 0.5)).all(1)
    for cell in sorted(set(found.cells[sure][matches < 0].tolist()) - used):
        says = found.said[cell].copy()
        says[CENTRE], says[-1] = VOID, 1
        yield cell, reach(cell, spared), says


def newest(lessons: list[Corrections]) -> tuple[Corrections, ...]:
    """The newest lessons' corrections that a block has room for, oldest first."""
    lessons = sorted({lesson.serial: lesson for lesson in lessons}.values(), key=lambda lesson: lesson.serial)
    while sum(lesson.reach.shape[0] for lesson in lessons) > MOST_KEYS:
        lessons.pop(0)
    return tuple(lessons)
