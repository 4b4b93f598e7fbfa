"""What a task of objects stores."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from edge_secl.model.structure import Layer, Task
from edge_secl.model.tensors import Tensor

STRIDE = 8  # the side of a cell, in the view's pixels; the block looks for an object's centre in each
KEY_WIDTH = 64  # the numbers in a correction's key from each of the two finest maps
MARK = 0.5  # scores are calibrated so that an object counts as found from here on
# What a block says of a cell: the logit that an object's centre is there; the offset of that centre, in cells; the
# logarithms of its width and height, in cells; and from `CLASSES` on, a logit for each class.
CENTRE, OFFSET, SIZE, CLASSES = 0, 1, 3, 5


@dataclass(frozen=True)
class Decoding:
    """How cells become boxes. It is stored, so later releases answer as this one."""

    candidates: int  # so many of the likeliest cells give a box, before duplicates are suppressed
    overlap: float  # a box is a duplicate if it overlaps a likelier one by this IoU
    boxes: int  # the number of boxes that a block gives
    focus: float  # `looks` is averaged under a bell curve, whose deviation is this share of the box's side
    blend: float  # the factor on the sum of the logits of `looks` and of the block


DECODING = Decoding(candidates=1500, overlap=0.45, boxes=300, focus=0.25, blend=0.3)


def decoding_for(most: int) -> Decoding:
    """The decoding for a task whose fullest picture had `most` objects. It leaves room for a fifth more."""
    boxes = max(DECODING.boxes, most * 6 // 5)
    return replace(DECODING, boxes=boxes, candidates=DECODING.candidates * boxes // DECODING.boxes)


@dataclass(frozen=True, eq=False)
class Corrections:
    """Cells that lessons put right. A cell that is like one of the `keys` moves towards what that one `says`."""

    keys: Tensor  # [n, width], fp16: a digest of the trunk's maps at the cell, at unit length
    reach: Tensor  # [n]: a key acts on the cells whose cosine with it is above this
    says: (
        Tensor  # [n, CLASSES + classes + 1]. The last is 1 for a void box, which suppresses others and is then dropped
    )
    serial: int = 0  # the serial of the lesson that made them


@dataclass(frozen=True, eq=False)
class Block:
    """The filters that find some classes. No block reads or suppresses another, so a new one changes no old score."""

    name: str
    classes: tuple[str, ...]  # as it learned them
    layers: tuple[Layer, ...]  # a source that is coarser than a layer's first one is enlarged to its grid
    head: Layer  # with no ReLU
    looks: Layer | None  # class logits from the trunk's maps, averaged over a box; None for a single class
    decoding: Decoding = DECODING
    mark: float = MARK  # the raw score that calibration maps to `MARK`
    slope: float = 1.0  # the slope of the calibrated logit against the raw one
    corrections: tuple[Corrections, ...] = ()  # oldest first
    serial: int = 0  # the serial of the lesson that added it
    renamed: tuple[str | None, ...] = ()  # its classes' present names, once any was renamed, joined or forgotten

    @property
    def labels(self) -> tuple[str | None, ...]:
        """The task's class for each of its own. Joined ones share a name, and a forgotten one has None."""
        return self.renamed or self.classes


@dataclass(frozen=True, eq=False)
class Finder:
    sources: tuple[str, ...]  # the trunk's maps, finest first
    blocks: tuple[Block, ...]  # oldest first
    least_light: float  # a picture whose mean level is below this fails, whatever is counted in it


@dataclass(frozen=True, eq=False)
class Added:
    """What an open lesson adds: a block for new classes, or corrections to blocks, by their names."""

    block: Block | None
    corrections: Mapping[str, Corrections] = field(default_factory=dict)


def finder_of(task: Task) -> Finder:
    return task.parameters
