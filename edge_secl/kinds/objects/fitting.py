"""Before and after a block is trained: what it is to learn, and its confidence mark."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod, sqrt
from typing import Any

import numpy as np

from edge_secl.core.framing import Region, Size
from edge_secl.core.names import some
from edge_secl.data.labels.boxes.marks import Marked, marks_of, within
from edge_secl.data.labels.listing import Listing
from edge_secl.errors import InputError
from edge_secl.features.frozen import Features
from edge_secl.kinds.courses import Outline, Preparing, Trained
from edge_secl.kinds.fitting import Fitted, Fitting
from edge_secl.kinds.objects import course, darkness, marks, sizes
from edge_secl.kinds.objects.blueprint import blueprint
from edge_secl.kinds.objects.finds import Finding, Found, boxes_of, matched, sized
from edge_secl.kinds.objects.metrics import Tally
from edge_secl.kinds.objects.parameters import MARK, STRIDE, Block, Finder, decoding_for
from edge_secl.kinds.objects.windows import CLASS
from edge_secl.model.structure import Model, Task, weights
from edge_secl.trunks import capacity

BATCH_PIXELS = 8 * 256**2
TARGET_BYTES = 60 << 20  # memory for all the windows' targets, and for the kernels that only this block needs
FEW_HELD = 20  # with fewer objects held out, the user is warned that the figures are rough


def marked(listing: Listing, region: Region | None) -> list[Marked]:
    """All the objects to learn, in shares of what is looked at."""
    found = [mark for sample in listing.samples if sample.split == "train" for mark in marks_of(sample)]
    if region:
        found = list(within(found, region.drawn, Size(region.picture_width, region.picture_height)))
    if not found:
        where = f"in the region {region.drawn}. Give a --region that holds some" if region else "to learn. Add some"
        raise InputError(f"The training pictures have no box {where}.")
    return found


def wanted_size(listing: Listing, part: Size, region: Region | None) -> Size:
    sides: dict[str, list[float]] = {}
    for mark in marked(listing, region):
        sides.setdefault(mark.label, []).append(sqrt(mark.width * mark.height))
    return sizes.view_for(part, [float(np.median(own)) for own in sides.values()])


def outline(listing: Listing, model: Model, region: Region | None, extended: Task | None) -> Outline:
    view, found, known = model.view.framing.size, marked(listing, region), extended.classes if extended else ()
    if not (classes := tuple(x for x in listing.objects if x not in known and any(x == y.label for y in found))):
        raise InputError(
            f"--extend adds classes, and the task has {some(listing.objects)} already. Correct it with `edge-secl "
            "teach --box`, or learn it anew with --replace."
        )
    side = sizes.window_for(view, np.array([max(np.multiply(x[3:], view)) for x in found if x.label in classes]))
    widths = {name: model.shapes()[name][0] for name in model.trunk.outputs}
    layers = blueprint(widths, capacity.widths(model), len(classes))
    cells = [(side // STRIDE >> (layer.stage or 0)) ** 2 for layer in layers]
    return Outline(
        classes=classes,
        side=side,
        windows=course.window_count(sum(sample.split == "train" for sample in listing.samples), side),
        batch=min(8, BATCH_PIXELS // side**2),
        weights=sum(tensor.nbytes for tensor in weights(layers)),
        held=TARGET_BYTES + 16 * sum(widths.values()) ** 2,  # plus a few copies of a covariance
        activations=sum(count * layer.filters for count, layer in zip(cells, layers, strict=True)),
        macs=sum(count * prod(x.shape) for count, layer in zip(cells, layers, strict=True) for x in weights([layer])),
    )


def prepared(job: Preparing) -> course.Course:
    classes, view = job.outline.classes, job.view
    train, val = (
        {row: boxes_of(marks_of(job.samples[row]), classes, view) for row in rows.tolist()}
        for rows in (job.data.train, job.data.val[:: 1 + len(job.data.val) // (2 * course.MOST_HELD)])
    )
    boxed = set(np.concatenate([own[:, CLASS] for own in train.values()]).tolist())
    if lost := [name for i, name in enumerate(classes) if i not in boxed]:
        raise InputError(f"No picture with a box of {some(lost)} could be read. Mend those pictures, or add others.")
    val = val if any(map(len, val.values())) else {}
    return course.course(classes, train, val, job.pixels, job.shapes, view, job.outline.side, job.seed)


def calibrated(trained: Trained, features: Features) -> tuple[Block, dict[str, Any]]:
    """The trained block with its confidence mark, and its figures.

    Both come from the pictures held out, as the block answered before it learned those too.
    """
    tested, final = (replace(block, decoding=decoding_for(trained.course.most)) for block in trained.result)

    def finds(block: Block) -> Iterator[tuple[Found, np.ndarray]]:
        finding = None
        for row, true in trained.course.held.items():
            assert features.maps
            maps = features.maps.read(np.array([row]))
            finding = finding or Finding(block, maps)
            yield finding(maps), true

    tried = []
    for found, true in finds(tested):
        first = np.sort(np.unique(found.cells, return_index=True)[1])  # a box's other classes never pass the mark
        tried.append(marks.Tried(found.scores[first], matched(found.boxes[first], true) >= 0, len(true)))
    mark, slope = marks.chosen(tried)
    tally = Tally(final.classes)
    for (scores, boxes, *_), true in finds(replace(tested, mark=mark, slope=slope)):
        scores, boxes = scores[scores > 0], boxes[scores > 0]
        tally.add(sized(true), true[:, CLASS], sized(boxes), boxes[:, CLASS], scores, scores >= MARK)
    figures = tally.result() if tried else {"objects": 0}
    return replace(final, mark=mark, slope=slope), {"images": len(tried), **figures}


def fit(task: Task, job: Fitting) -> Fitted:
    assert job.course
    block, figures = calibrated(job.course, job.features)
    stages = range(len(job.course.filters))
    record = replace(
        task.record,
        head="block",
        validation=figures,
        trained=tuple(count * sum(x.stage == i for x in block.layers) for i, count in enumerate(job.course.filters)),
        kept=tuple(sum(x.filters for x in block.layers if x.stage == i) for i in stages),
    )
    finder = Finder(job.features.map_names, (block,), darkness.least_light(job.pixels, job.data.train))
    objects = figures["objects"]
    note = (
        f"The confidence mark was set on only {objects} objects that the task had not seen, so it and the figures are "
        "rough. More pictures make them firm."
    )
    return Fitted(
        replace(task, classes=block.classes, parameters=finder, record=record), (note,) * (objects < FEW_HELD)
    )
