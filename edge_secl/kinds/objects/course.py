"""The data that a block trains on. The training process imports this module, so it must not import onnx."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edge_secl.core.framing import Size
from edge_secl.features.cache import Rows
from edge_secl.kinds.objects.windows import CLASS, Layout, Windows

ALL_PIXELS = 640 * 256**2  # the pixels of all windows together; every window costs a pass through the trunk
A_PICTURE = 64  # the most windows for each picture
HELD_SHARE, MOST_HELD = 0.2, 20
LAST_SHARE = 0.15  # the share of the windows that come from the pictures held out


@dataclass(frozen=True)
class Course:
    classes: tuple[str, ...]
    windows: Windows
    first: int  # the first so many windows show nothing of the pictures in `held`
    held: Mapping[int, np.ndarray]  # picture → its boxes
    most: int  # the most objects in one picture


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
    """The windows to train on. With no `val`, some pictures are held out to test the block, and are learned last."""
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
