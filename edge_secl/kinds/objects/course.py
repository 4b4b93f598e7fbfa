"""What a block is to be trained on. The training process imports this, so nothing here may import onnx."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edge_secl.core.framing import Size
from edge_secl.features.cache import Rows
from edge_secl.kinds.objects.windows import CLASS, Layout, Windows

ALL_PIXELS = 640 * 256**2  # of all the windows together, each of which costs a pass of the trunk
A_PICTURE = 64  # windows, at most
HELD_SHARE, MOST_HELD = 0.2, 20
LAST_SHARE = 0.15  # of the windows: those of the pictures that were held out


@dataclass(frozen=True)
class Course:
    classes: tuple[str, ...]
    windows: Windows
    first: int  # so many of the windows show nothing of the pictures that are `held`
    held: Mapping[int, np.ndarray]  # picture → its boxes
    most: int  # objects in one picture


def course(
    classes: Sequence[str],
    boxes: Mapping[int, np.ndarray],
    val: Mapping[int, np.ndarray],
    pixels: Rows,
    shapes: np.ndarray,
    view: Size,
    side: int,
    seed: int,
) -> Course:
    """Pictures that are held out of `boxes`, for want of `val`, are learned last, once they have tested the block."""
    random, count = np.random.default_rng(seed), window_count(len(boxes), side)
    late = {} if val else {row: boxes[row] for row in held_out(boxes, random)}
    early = {row: own for row, own in boxes.items() if row not in late}
    first, windows = count - round(LAST_SHARE * count) * bool(late), []
    for pictures, number in ((early, first), (late, count - first)):
        layout = Layout(pictures, shapes, view, side, random)
        windows += [layout.window() for _ in range(number)]
    return Course(tuple(classes), Windows(pixels, side, windows), first, late or val, max(map(len, boxes.values())))


def window_count(pictures: int, side: int) -> int:
    return min(A_PICTURE * pictures, ALL_PIXELS // side**2)


def held_out(boxes: Mapping[int, np.ndarray], random: "np.random.Generator") -> list[int]:
    """A fifth of the pictures, such that every class keeps at least half of its objects."""
    classes = {row: own[:, CLASS].astype(int) for row, own in boxes.items()}
    total = np.bincount(np.concatenate(list(classes.values())))
    left, held = total, list[int]()
    for row in random.permutation(list(boxes)).tolist():
        rest = left - np.bincount(classes[row], minlength=len(total))
        wanted = min(MOST_HELD, max(1, round(HELD_SHARE * len(boxes))))
        if len(held) < wanted and (2 * rest >= total).all() and (held or len(classes[row])):
            left, held = rest, [*held, row]
    return sorted(held)
