"""The nodes of a task of objects: from the trunk's maps to a fixed number of boxes, without duplicates."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from edge_secl.kinds.objects.answers import output_named
from edge_secl.kinds.objects.parameters import (
    CENTRE,
    CLASSES,
    KEY_WIDTH,
    MARK,
    OFFSET,
    SIZE,
    Block,
    Corrections,
    finder_of,
)
from edge_secl.model.graph import Graph
from edge_secl.model.nodes import add_reshaped, add_sum
from edge_secl.model.structure import Layer, Task

FAINTEST = 0.01  # a cell's box is kept only if the chance that an object's centre is there is above this
LARGEST = 8.0  # the upper limit for the logarithm of a box's side, in cells
RUNNER_UP = 0.98 * MARK  # the most that a box scores for any class but its likeliest
RUNNERS = 4  # the most classes that a box is listed under


class Finds(NamedTuple):
    """The names of one block's values. The first four have a row for each find, surest first."""

    scores: str
    boxes: str  # x, y, width and height, in shares of the view
    classes: str  # counted within the block
    cells: str  # counted row by row
    said: str  # [N, cells, values]: what the block says of each cell, after any corrections
    keys: str  # [N, cells, width]: what each cell looks like, for corrections to recognise it by
    length: int  # the number of finds


def add_outputs(graph: Graph, task: Task) -> list[str]:
    finder, parts, seen = finder_of(task), [], set[tuple[str, str | None]]()
    for block in (block for block in finder.blocks if any(block.labels)):
        # Where two merged copies have each added a class, the earlier block answers for it.
        own = list(zip(block.classes, block.labels, strict=True))
        finds = add_block(graph, block, finder.sources, [bool(pair[1]) and pair not in seen for pair in own])
        ids = graph.constant(np.array([task.classes.index(x) if x else 0 for x in block.labels], np.int64))
        parts.append(finds._replace(classes=graph.add("Gather", ids, finds.classes)))
        seen.update(pair for pair in own if pair[1])
    scores, boxes, ids = (graph.add("Concat", *names, axis=1) for names in list(zip(*parts, strict=True))[:3])
    count = sum(finds.length for finds in parts)
    if len(seen) > len(task.classes):
        scores = _joined_once(graph, scores, boxes, ids, count, finder.blocks[0].decoding.overlap)
    scores, order = _top(graph, scores, count)
    ids = graph.add("Cast", graph.add("GatherElements", ids, order, axis=1), to=TensorProto.INT32)
    outputs = (
        (task.output, scores, [count], TensorProto.FLOAT),
        (output_named(task, "boxes"), _rows(graph, boxes, order), [count, 4], TensorProto.FLOAT),
        (output_named(task, "class_ids"), ids, [count], TensorProto.INT32),
    )
    return [graph.declare(graph.add("Identity", value, name=name), *typed) for name, value, *typed in outputs]  # type: ignore[arg-type]


def _joined_once(graph: Graph, scores: str, boxes: str, ids: str, count: int, overlap: float) -> str:
    """`scores`, with 0 for each box that duplicates a surer one of its class. Joined classes can give such pairs."""
    corners, sizes = _part(graph, boxes, 0, 2), _part(graph, boxes, 2, 4)
    apart = add_reshaped(graph, graph.add("Cast", ids, to=TensorProto.FLOAT), count, 1)  # moves each class apart
    centres = graph.add("Add", graph.add("Add", corners, graph.add("Mul", sizes, _number(graph, 0.5))), apart)
    return _suppressed(graph, graph.add("Concat", centres, sizes, axis=2), scores, count, count, overlap)


def add_block(graph: Graph, block: Block, sources: Sequence[str], answers_for: Sequence[bool] = (True,)) -> Finds:
    add, number = graph.add, partial(_number, graph)
    maps = {name: (name, graph.types[name][1][1:]) for name in sources}
    rows, columns = grid = maps[sources[0]][1]
    for layer in block.layers:
        maps[layer.name] = add("Relu", _summed(graph, layer, maps)), maps[layer.links[0].source][1]

    def by_cell(value: str, width: int) -> str:
        return add("Transpose", add_reshaped(graph, value, width, rows * columns), perm=[0, 2, 1])

    keys = by_cell(add("Concat", *(_digest(graph, name, grid) for name in sources[:2]), axis=1), 2 * KEY_WIDTH)
    said = by_cell(_summed(graph, block.head, maps), block.head.filters)
    said = add("Pad", said, graph.constant(np.array([0, 0, 0, 0, 0, 1], np.int64)))  # the void flag, 0 until corrected
    said = _corrected(graph, said, keys, block.corrections) if block.corrections else said

    # The likeliest cells and their boxes; then those of them that no likelier box overlaps.
    candidates, classes = min(block.decoding.candidates, rows * columns), len(block.classes)
    heat, cells = _top(graph, add_reshaped(graph, _part(graph, said, CENTRE, OFFSET), rows * columns), candidates)
    heat, chosen = add("Sigmoid", heat), _rows(graph, said, cells)
    middles = graph.constant(lambda: np.indices(grid, np.float32)[::-1].reshape(2, -1).T + 0.5)
    centres = add("Add", add("Gather", middles, cells), _part(graph, chosen, OFFSET, SIZE))
    sizes = add("Exp", add("Min", _part(graph, chosen, SIZE, CLASSES), number(LARGEST)))
    boxes, count = add("Concat", centres, sizes, axis=2), min(block.decoding.boxes, candidates)
    heat, kept = _top(graph, _suppressed(graph, boxes, heat, candidates, count, block.decoding.overlap), count)
    boxes, cells = _rows(graph, boxes, kept), add("GatherElements", cells, kept, axis=1)
    centres, sizes = _part(graph, boxes, 0, 2), _part(graph, boxes, 2, 4)

    chosen, last = _rows(graph, chosen, kept), CLASSES + classes
    logits, void = _part(graph, chosen, CLASSES, last), _part(graph, chosen, last, last + 1)
    heat = add("Mul", add_reshaped(graph, heat, count, 1), add("Sub", number(1), void))
    if block.looks:
        looks = _averaged(graph, _summed(graph, block.looks, maps), grid, centres, sizes, block)
        logits = add("Mul", add("Add", logits, looks), number(block.decoding.blend))
    runners = min(RUNNERS, classes)
    chances, ids = _top(graph, add("Softmax", logits, axis=2), runners)
    likeliest = _part(graph, chances, 0, 1)
    scores = _calibrated(graph, add("Mul", heat, add("Sqrt", likeliest)), block)
    shares = add("Mul", add("Div", chances, likeliest), number([1] + [RUNNER_UP] * (runners - 1)))
    shares = add("Mul", shares, add("Gather", number(np.broadcast_to(answers_for, classes)), ids))
    scores, best = _top(graph, add_reshaped(graph, add("Mul", scores, shares), count * runners), count)
    ids = add("GatherElements", add_reshaped(graph, ids, count * runners), best, axis=1)
    best = add("Div", best, graph.constant(np.int64(runners)))

    halves, whole = add("Mul", sizes, number(0.5)), number([columns, rows])
    low, high = (
        add("Clip", add("Div", add(op, centres, halves), whole), number(0), number(1)) for op in ("Sub", "Add")
    )
    boxes = _rows(graph, add("Concat", low, add("Sub", high, low), axis=2), best)
    return Finds(scores, boxes, ids, add("GatherElements", cells, best, axis=1), said, keys, count)


def _summed(graph: Graph, layer: Layer, maps: Mapping[str, tuple[str, tuple[int, ...]]]) -> str:
    bias, terms, grid = [graph.constant(layer.bias)], list[str](), maps[layer.links[0].source][1]
    for link in layer.links:
        source, own = maps[link.source]
        term = graph.add("Conv", source, graph.constant(link.weight), *bias, pads=[link.padding] * 4)
        if own != grid:
            scales = _number(graph, [1, 1, *np.divide(grid, own)])
            term = graph.add("Resize", term, "", scales, mode="linear")
        bias, terms = [], [*terms, term]
    return add_sum(graph, terms)


def _digest(graph: Graph, source: str, grid: tuple[int, ...]) -> str:
    """Half of each cell's key: a trunk's map on the `grid`, reduced to `KEY_WIDTH` sums of filters.

    The block's own activations would not do, since it has learned to make all objects look alike.
    """
    filters, *own = graph.types[source][1]
    places = np.arange(filters)
    signs = (places * KEY_WIDTH // filters == np.arange(KEY_WIDTH)[:, None]) * (-1.0) ** places
    folded = graph.add("Conv", source, _number(graph, signs[:, :, None, None]))
    length = graph.add("Max", graph.add("ReduceL2", folded, axes=[1]), _number(graph, 1e-6))
    unit = graph.add("Div", folded, graph.add("Mul", length, _number(graph, 2**0.5)))
    return graph.add("Resize", unit, "", _number(graph, [1, 1, *np.divide(grid, own)]), mode="nearest")


def _corrected(graph: Graph, said: str, keys: str, lessons: Sequence[Corrections]) -> str:
    """Apply the corrections to what the block `said`.

    A key starts to act on a cell at the cosine `reach`, and acts fully a third of the way from there to 1. If several
    act equally, the newest wins.
    """

    def joined(field: str) -> np.ndarray:
        return np.concatenate([np.asarray(getattr(lesson, field), np.float32) for lesson in lessons])

    weight = graph.constant(lambda: 3 * joined("keys").T / (1 - joined("reach")))
    bias = graph.constant(lambda: -3 * joined("reach") / (1 - joined("reach")))
    says = graph.add("Add", graph.add("MatMul", keys, weight), bias)
    says = graph.add("Clip", says, _number(graph, 0), _number(graph, 1))
    nearest = graph.add("ArgMax", says, axis=2, keepdims=0, select_last_index=1)
    change = graph.add("Sub", graph.add("Gather", graph.constant(lambda: joined("says")), nearest), said)
    return graph.add("Add", said, graph.add("Mul", change, graph.add("ReduceMax", says, axes=[2])))


def _suppressed(graph: Graph, boxes: str, heat: str, candidates: int, most: int, overlap: float) -> str:
    """`heat`, with 0 for each box that a likelier one overlaps: non-maximum suppression."""
    heat = add_reshaped(graph, heat, 1, candidates)
    limits = graph.constant(np.array([most], np.int64)), _number(graph, [overlap]), _number(graph, [FAINTEST])
    kept = graph.add("NonMaxSuppression", boxes, heat, *limits, center_point_box=1)
    nothing = graph.add("Mul", heat, _number(graph, 0))
    return add_reshaped(graph, graph.add("ScatterND", nothing, kept, graph.add("GatherND", heat, kept)), candidates)


def _averaged(graph: Graph, logits: str, grid: tuple[int, ...], centres: str, sizes: str, block: Block) -> str:
    """Average the maps `logits`, [N, C, rows, columns], under a bell curve on each box. Gives [N, boxes, C]."""
    bells = []
    for axis, cells in enumerate(grid[::-1]):
        away = graph.add("Sub", _number(graph, np.arange(cells) + 0.5), _part(graph, centres, axis, axis + 1))
        away = graph.add("Div", away, graph.add("Max", _part(graph, sizes, axis, axis + 1), _number(graph, 0.1)))
        exponent = graph.add("Mul", graph.add("Mul", away, away), _number(graph, -0.5 / block.decoding.focus**2))
        # Far cells would otherwise get denormal weights, which are slow to multiply.
        exponent = graph.add("Max", exponent, _number(graph, -30))
        bells.append(
            graph.add("Unsqueeze", graph.add("Softmax", exponent, axis=2), graph.constant(np.array([1], np.int64)))
        )
    across, down = bells
    columns = graph.add("Mul", graph.add("MatMul", down, logits), across)
    means = graph.add("ReduceSum", columns, graph.constant(np.array([3], np.int64)), keepdims=0)
    return graph.add("Transpose", means, perm=[0, 2, 1])


def _calibrated(graph: Graph, raw: str, block: Block) -> str:
    """As `marks.calibrated`. 0 stays 0."""
    odds = graph.add("Div", raw, graph.add("Sub", _number(graph, 1 + 1e-4), raw))
    odds = graph.add("Mul", odds, _number(graph, (1 - block.mark) / block.mark))
    odds = graph.add("Pow", odds, _number(graph, block.slope))
    return graph.add("Div", odds, graph.add("Add", odds, _number(graph, 1)))


def _number(graph: Graph, value: Any) -> str:
    return graph.constant(np.array(value, np.float32))


def _part(graph: Graph, source: str, start: int, stop: int) -> str:
    """A slice along the third axis."""
    return graph.add("Slice", source, *(graph.constant(np.array([i], np.int64)) for i in (start, stop, 2)))


def _rows(graph: Graph, source: str, rows: str) -> str:
    """From `source`, [N, rows, values], pick each picture's own `rows`."""
    return graph.add(
        "GatherND", source, graph.add("Unsqueeze", rows, graph.constant(np.array([2], np.int64))), batch_dims=1
    )


def _top(graph: Graph, source: str, count: int) -> tuple[str, str]:
    """The greatest along the last axis, in order, and their places."""
    values = graph.add("TopK", source, graph.constant(np.array([count], np.int64)))
    graph.nodes[-1] = graph.nodes[-1]._replace(further=(f"{values}:places",))
    return values, f"{values}:places"
