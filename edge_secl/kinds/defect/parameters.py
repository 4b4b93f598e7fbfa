"""What a defect task stores."""

from dataclasses import dataclass

from edge_secl.model.structure import Task
from edge_secl.model.tensors import Tensor

CLASSES = GOOD, DEFECT = ("good", "defect")
SURFACE, LAYOUT, AMOUNT, COLOUR = "surface", "layout", "amount", "colour"


@dataclass(frozen=True)
class Scoring:
    """The constants by which a part is scored.

    They are stored with the task, so later releases score it the same way.
    """

    window: int  # a convolutional map is averaged over so many cells each way
    widest: int  # the most values in a patch. Of more, every second or third is kept
    # The kernel that smooths distances along each axis. A flaw also shows in the neighbouring cells, and noise does
    # not.
    blur: tuple[float, ...]
    rim: float  # the weight of the surface's outermost cells, where a camera that has moved shows something new
    typical_odds: float  # the odds that a part is good, when it scores like a typical good part
    least_gap: float  # in those odds, the typical score counts as at least this far below 1
    most_boxes: int


SCORING = Scoring(window=3, widest=384, blur=(1, 4, 1), rim=0.8, typical_odds=49, least_gap=0.05, most_boxes=10)


@dataclass(frozen=True, eq=False)
class Areas:
    """A vector for each area of the picture: the mean of its patches, less what good parts have in that place."""

    window: tuple[int, int]  # an area's rows and columns of cells
    stride: int  # cells from one area to the next
    usual: Tensor  # [rows, columns, width], fp16
    # [modes, rows * columns * width], fp16, orthonormal: the ways in which good pictures differ as a whole, such as by
    # a shift, the light or the product's variant. What they explain is taken off too.
    modes: Tensor


@dataclass(frozen=True, eq=False)
class Sorts:
    """For the amounts: the clusters that patches fall into, such as "cap" or "background", wherever they lie."""

    means: Tensor  # [sorts, width], fp16
    softness: float  # a patch also counts towards sorts whose squared distance exceeds the nearest one's by about this


@dataclass(frozen=True, eq=False)
class Evidence:
    """One way to compare a picture with good parts.

    It turns the picture into vectors. The surface's are the patches, the layout's come from `areas`, the amounts' from
    `sorts`, and the colour's are each cell's mean red, green and blue. A vector's distance is that from `(vector -
    mean) @ projection.T` to the nearest centre.
    """

    name: str
    mean: Tensor  # [width]
    projection: Tensor  # [width, width], fp16
    centres: Tensor  # [centres, width], fp16; each is the mean of several vectors
    # [centres]: subtracted from the squared distance. A taught centre has positive slack, so that it covers the vector
    # that was taught. A centre that few good parts come near has negative slack.
    slack: Tensor
    # This share of the picture's mean distance is subtracted, since other light moves every vector and a flaw only a
    # few.
    discount: float
    areas: Areas | None = None
    sorts: Sorts | None = None
    # Except for the surface, `gain * log(distance) + offset` puts a distance on the surface's scale.
    gain: float = 1.0
    offset: float = 0.0
    # [flaws, width + 2], a row for each that was taught. Weights and a bias give a vector's likeness to the flaw, from
    # 0 to 1. The last column is the share by which a full likeness raises the vector's distance.
    flaws: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Detector:
    """What good parts look like. A part's distance is the greatest that any evidence gives any of its vectors."""

    sources: tuple[str, ...]  # the input, for the colour; then the trunk's maps that patches are made of
    scoring: Scoring
    evidence: tuple[Evidence, ...]  # the surface's first
    good: Tensor  # evenly spaced quantiles of the distances of good parts that the evidence had not seen
    pass_mark: float  # the distance that scores 1
    faintest: float | None = None  # the least distance of a part that was taught as a defect
    # The serials of the lessons that were open when `tune` set the pass mark. They no longer move it.
    overruled: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Further:
    """Centres and flaws that a lesson adds to an `Evidence`."""

    centres: Tensor | None = None
    slack: Tensor | None = None
    flaws: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Change:
    further: tuple[Further, ...]  # for each evidence
    faintest: float | None  # the least distance of the lesson's bad parts once `further` is added, unknown ones aside


@dataclass(frozen=True, eq=False)
class Added:
    """What an open lesson adds."""

    alone: Change  # what the lesson needs if it is the only one on top of the approved task
    variants: Tensor | None  # further means of the Gaussian, for good parts that looked strange
    worst: float  # the greatest distance of its good parts, under the approved task
    mildest: float | None  # the least distance of its bad parts under that task, unknown ones aside
    # Other open lessons may keep `alone` from working. This is what more the lesson then needs, and their serials. It
    # applies only while all of them stand.
    among: tuple[Change, tuple[int, ...]] | None = None


def detector_of(task: Task) -> Detector:
    return task.parameters
