"""What a task folder holds, found without decoding anything."""

import heapq
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from edge_secl.core.names import natural_order, normal_name, some
from edge_secl.data.layouts import read_layout
from edge_secl.data.pixels import decode_cost
from edge_secl.data.samples import LAYOUT_HELP, SPLITS, Found, Sample
from edge_secl.data.sources import Source, file_bytes
from edge_secl.data.tree import is_zip, read_tree
from edge_secl.errors import InputError

__all__ = ["LAYOUT_HELP", "SPLITS", "Listing", "Sample", "Source", "list_images", "list_task"]

HEADERS = 1000  # of the largest files, and as many of the rest, are read to plan memory


@dataclass(frozen=True)
class Listing:
    name: str  # the task's default name
    layout: str
    samples: list[Sample]
    skipped: dict[str, str] = field(default_factory=dict)  # path → reason
    warnings: list[str] = field(default_factory=list)
    _costliest: dict[int, tuple[int, Source]] = field(default_factory=dict, repr=False, compare=False)

    def decode_cost(self, size: int) -> int:
        """The most bytes that decoding one training or validation image is expected to take."""
        return self.costliest(size)[0]

    def costliest(self, size: int) -> tuple[int, Source]:
        """`decode_cost`, and the image that takes it."""
        if size not in self._costliest:
            sources = [sample.source for sample in self.samples if sample.split != "test"] or [self.samples[0].source]
            if len(sources) > 2 * HEADERS:  # one that slips through is still held to the budget when it is decoded
                sources = heapq.nlargest(HEADERS, sources, key=file_bytes) + sources[:: len(sources) // HEADERS]
            self._costliest[size] = max(((decode_cost(s, size), s) for s in sources), key=lambda pair: pair[0])
        return self._costliest[size]


def list_task(task_dir: str | os.PathLike[str]) -> Listing:
    path = Path(task_dir)
    if not (os.path.isdir(path) or is_zip(path)):  # noqa: PTH112 (it does not raise)
        fault = f"{path} is not a folder or a .zip" if os.path.isfile(path) else f"There is no folder {path}"  # noqa: PTH113
        raise InputError(f"{fault}. Give --task-dir a folder of images, or a zip of one. {LAYOUT_HELP}")
    root, skipped = read_tree(path)
    found = Found(skipped)
    layout = read_layout(found, root)
    if not found.samples:
        raise InputError(f"{path} has no image with a class. {LAYOUT_HELP}")
    return Listing(normal_name(root.name), layout, found.samples, found.skipped, [*found.warnings, *_doubts(found)])


def _doubts(found: Found) -> Iterator[str]:
    filled = sorted({sample.label for sample in found.samples}, key=natural_order)
    if empty := sorted(set(found.classes.values()).difference(filled), key=natural_order):
        yield f"These classes have no images, and are left out: {some(empty, 20)}."
    spellings: dict[str, str] = {}
    for name in filled:
        if (first := spellings.setdefault(re.sub(r"[\s_]", "", name.casefold()), name)) != name:
            yield f"{first!r} and {name!r} count as two classes. If they are one, spell them alike."


def list_images(paths: Iterable[str | os.PathLike[str]]) -> Iterator[Source]:
    """For `predict`: each file as given, and the images in each folder or zip."""
    for path in map(Path, paths):
        if os.path.isdir(path) or is_zip(path):  # noqa: PTH112
            root = read_tree(path)[0]
            if not root.count:
                raise InputError(f"{path} has no images in it. Give an image, or a folder of images.")
            yield from root.all_images()
        else:
            yield str(path)
