"""Labelled images, as the readers of each layout collect them."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field

from edge_secl.core.names import checked_name, normal_name
from edge_secl.data.images.sources import File, Source
from edge_secl.errors import InputError
from edge_secl.settings import GOOD_PARTS_OPTION

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
MAX_CLASSES = 10_000
LAYOUT_HELP = "Put each class in a folder of its own: DIR/good/1.jpg, DIR/cracked/1.jpg."
GOOD_PARTS_HELP = f"To find flaws from good parts alone, pass {GOOD_PARTS_OPTION}."


@dataclass(frozen=True, slots=True)
class Sample:
    source: Source  # `str` names it for the user; `load_pixels` reads it; it can be pickled
    label: str
    split: str  # one of SPLITS; "train" where the folder has none
    group: str = ""  # images of the same group are never divided between splits
    truth: Hashable = None  # what the picture shows, such as its boxes, for a kind of task where one label cannot say


@dataclass
class Found:
    skipped: dict[str, str] = field(default_factory=dict)  # path → reason
    samples: list[Sample] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Maps each class as it was written to its normal spelling. Classes with no image are here too.
    classes: dict[str, str] = field(default_factory=dict)
    tables: list[File] = field(default_factory=list)  # those that gave the labels
    has_splits: bool = False  # a folder or a table names a split
    loose: str | None = None  # if set, the class of the training images that are in no class folder

    def label(self, written: str, place: str) -> str:
        if written not in self.classes:
            if len(self.classes) >= MAX_CLASSES:
                raise InputError(
                    f"{place}: there are more than {MAX_CLASSES:,} classes, which is the limit. Check that the "
                    "labels are not one for each image, or divide the task."
                )
            try:
                self.classes[written] = checked_name(written)
            except InputError as error:
                raise InputError(f"{place}: {error}") from error
        return self.classes[written]

    def has_class(self, written: str) -> bool:
        return normal_name(written) in self.classes.values()


def split_named(name: str) -> str | None:
    return SPLIT_NAMES.get(name.strip().lower())


def means_unlabelled(name: str) -> bool:
    """Whether this is what labelling tools call the images that nobody has labelled."""
    return re.sub(r"[\W_]", "", name.lower()) in ("nolabel", "nolabels", "unlabeled", "unlabelled", "unannotated")
