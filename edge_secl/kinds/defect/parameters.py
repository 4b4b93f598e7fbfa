"""What a defect task stores."""

from dataclasses import dataclass

from edge_secl.model.structure import Task
from edge_secl.model.tensors import Tensor

CLASSES = GOOD, DEFECT = ("good", "defect")


@dataclass(frozen=True)
class Scoring:
    """How maps become patches, and their distances an answer. It is stored, so later releases score as this one."""

    window: int  # a convolutional map is averaged over so many cells each way
    widest: int  # values a patch; of more, every second or third is kept
    blur: tuple[float, ...]  # over neighbouring cells, each way: a flaw moves its neighbours too, and noise does not
    discount: float  # of a picture's mean distance: other light moves every cell, and a flaw only a few
    typical_odds: float  # that a part is good, at a typical good part's score
    least_gap: float  # between that score and 1, for those odds
    most_boxes: int


SCORING = Scoring(window=3, widest=384, blur=(1, 8, 1), discount=0.5, typical_odds=49, least_gap=0.05, most_boxes=10)


@dataclass(frozen=True, eq=False)
class Detector:
    """What good parts look like. A patch is as far as the nearest centre is from `(patch - mean) @ projection.T`."""

    sources: tuple[str, ...]  # the trunk's maps that patches are made of
    scoring: Scoring
    mean: Tensor  # [width]
    projection: Tensor  # [width, width], fp16
    centres: Tensor  # [centres, width], fp16; each is the mean of several patches
    slack: Tensor  # [centres]: taken off the squared distance, so that a centre that was taught reaches its patch
    good: Tensor  # evenly spaced quantiles of the distances of good parts that the centres had not seen
    pass_mark: float  # the distance that scores 1
    faintest: float | None = None  # the least distance of a part that was taught as a defect
    overruled: tuple[int, ...] = ()  # the serials of lessons that were open when `tune` set the mark, and leave it so


@dataclass(frozen=True, eq=False)
class Added:
    """What an open lesson adds, as measured by the approved task."""

    centres: Tensor | None  # for its good parts, with their slack
    slack: Tensor | None
    variants: Tensor | None  # further means of the Gaussian, for good parts that looked strange
    worst: float  # the greatest distance of its good parts
    faintest: float | None  # the least of its bad parts that were not unknown, which fail anyway
    # Where the centres of other open lessons hide that flaw even so: its distance among them, and their serials.
    hidden: tuple[float, tuple[int, ...]] | None = None


def detector_of(task: Task) -> Detector:
    return task.parameters
