"""What a defect task stores."""

from dataclasses import dataclass

from edge_secl.model.structure import Task
from edge_secl.model.tensors import Tensor

CLASSES = GOOD, DEFECT = ("good", "defect")
SURFACE, LAYOUT, AMOUNT, COLOUR = "surface", "layout", "amount", "colour"


@dataclass(frozen=True)
class Scoring:
    """How maps become patches, and their distances an answer. It is stored, so later releases score as this one."""

    window: int  # a convolutional map is averaged over so many cells each way
    widest: int  # values a patch; of more, every second or third is kept
    blur: tuple[float, ...]  # over neighbouring cells, each way: a flaw moves its neighbours too, and noise does not
    rim: float  # the weight of the surface's outermost cells, where a camera that has moved shows something new
    typical_odds: float  # that a part is good, at a typical good part's score
    least_gap: float  # between that score and 1, for those odds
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
    """One vector for the picture: the root of the share of it that each sort of patch covers, wherever it lies."""

    means: Tensor  # [sorts, width], fp16
    softness: float  # a patch counts towards the sorts whose squared distance is within about this of the least


@dataclass(frozen=True, eq=False)
class Evidence:
    """One way to compare a picture with good parts. The surface's vectors are the patches, the layout's come from
    `areas`, the amounts' from `sorts`, and the colour's are each cell's mean red, green and blue.

    A vector is as far as the nearest centre is from `(vector - mean) @ projection.T`.
    """

    name: str
    mean: Tensor  # [width]
    projection: Tensor  # [width, width], fp16
    centres: Tensor  # [centres, width], fp16; each is the mean of several vectors
    # [centres]: taken off the squared distance. It is above 0 so that a centre that was taught reaches its vector, and
    # below 0 for one that few good parts vouch for.
    slack: Tensor
    discount: float  # of a picture's mean distance: other light moves every vector, and a flaw only a few
    areas: Areas | None = None
    sorts: Sorts | None = None
    gain: float = 1.0  # but for the surface, `gain * log(distance) + offset` is on the scale of the surface's distances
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
    overruled: tuple[int, ...] = ()  # the serials of lessons that were open when `tune` set the mark, and leave it so


@dataclass(frozen=True, eq=False)
class Further:
    """Rows that join those of an `Evidence`."""

    centres: Tensor | None = None
    slack: Tensor | None = None
    flaws: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Change:
    further: tuple[Further, ...]  # for each evidence
    faintest: float | None  # the least distance, with those rows, of the bad parts that were not unknown


@dataclass(frozen=True, eq=False)
class Added:
    """What an open lesson adds."""

    alone: Change  # as measured by the approved task
    variants: Tensor | None  # further means of the Gaussian, for good parts that looked strange
    worst: float  # the greatest distance of its good parts, by the approved task
    mildest: float | None  # the least of its bad parts that were not unknown, likewise
    # Where other open lessons keep that from working: what else it takes while they all stand, and their serials.
    among: tuple[Change, tuple[int, ...]] | None = None


def detector_of(task: Task) -> Detector:
    return task.parameters
