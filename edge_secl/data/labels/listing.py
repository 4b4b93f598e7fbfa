"""What a task folder holds, found from names, tables and a look at a few files that may be masks."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from edge_secl.core.framing import Framing
from edge_secl.core.names import natural_order, normal_name, some
from edge_secl.data.images.headers import VIDEO_HELP
from edge_secl.data.images.pixels import decode_cost
from edge_secl.data.images.sources import File, Source
from edge_secl.data.labels import clips, masks
from edge_secl.data.labels.layouts import read_layout
from edge_secl.data.labels.samples import LAYOUT_HELP, SPLITS, Found, Sample, means_unlabelled
from edge_secl.data.labels.tree import Folder, is_zip, read_tree
from edge_secl.errors import InputError

__all__ = ["LAYOUT_HELP", "SPLITS", "Listing", "Sample", "Source", "list_images", "list_task"]


@dataclass(frozen=True)
class Listing:
    name: str  # the task's default name
    layout: str
    samples: list[Sample]
    skipped: dict[str, str] = field(default_factory=dict)  # path → reason
    warnings: list[str] = field(default_factory=list)
    masks: list[File] = field(default_factory=list)  # annotation; each is in `skipped` too
    has_splits: bool = False  # a folder or a table names a split
    objects: tuple[str, ...] = ()  # the classes of the boxes to learn, where each sample's `truth` is its boxes
    _costliest: dict[Framing | int, tuple[int, Source]] = field(default_factory=dict, repr=False, compare=False)

    def decode_cost(self, framing: Framing | int) -> int:
        """The most bytes that decoding one training or validation image is expected to take."""
        return self.costliest(framing)[0]

    def costliest(self, framing: Framing | int) -> tuple[int, Source]:
        """`decode_cost`, and the image that takes it."""
        if framing not in self._costliest:
            sources = [sample.source for sample in self.samples if sample.split != "test"] or [self.samples[0].source]
            self._costliest[framing] = max(((decode_cost(s, framing), s) for s in sources), key=lambda pair: pair[0])
        return self._costliest[framing]


def list_task(
    task_dir: str | os.PathLike[str],
    labels: str | os.PathLike[str] | None = None,
    loose: str | None = None,
    *,
    videos: bool = False,
) -> Listing:
    """`labels` is the table to read, whatever else the folder holds. `loose` is a class for images that have none.

    With `videos`, those that lie beside photos are used too.
    """
    return list_tree(*task_tree(task_dir), labels, loose, videos=videos)


def task_tree(task_dir: str | os.PathLike[str]) -> tuple[Folder, dict[str, str]]:
    """The folder or zip as a tree, and the reason for each path that had to be skipped."""
    path = Path(task_dir)
    if not (os.path.isdir(path) or is_zip(path)):  # noqa: PTH112 (it does not raise)
        fault = f"{path} is not a folder or a .zip" if os.path.isfile(path) else f"There is no folder {path}"  # noqa: PTH113
        raise InputError(f"{fault}. Give --task-dir a folder of images, or a zip of one. {LAYOUT_HELP}")
    return read_tree(path)


def list_tree(
    root: Folder,
    skipped: dict[str, str],
    labels: str | os.PathLike[str] | None = None,
    loose: str | None = None,
    *,
    videos: bool = False,
) -> Listing:
    mask_doubts = masks.set_masks_aside(root)
    clips.count_as_images(root, videos)
    found, layout = read_layout(root, None if labels is None else table_at(Path(labels), root), loose)
    _drop_unlabelled(found)
    clips.replace_with_frames(found, videos)
    if not found.samples:
        raise InputError(f"{root.path} has no image with a class. {LAYOUT_HELP}")
    annotation = [mask for folder in root.walk() for mask in folder.masks]
    if annotation and found.tables:
        labelled = {sample.source for sample in found.samples}
        annotation = [mask for mask in annotation if mask not in labelled]
    skipped |= found.skipped | dict.fromkeys(map(str, annotation), masks.REASON)
    warnings = [*found.warnings, *([] if found.tables else mask_doubts), *_doubts(found)]
    return Listing(normal_name(root.name), layout, found.samples, skipped, warnings, annotation, found.has_splits)


def table_at(path: Path, root: Folder) -> File:
    """The file at `path`, or at that path inside the task's folder or zip."""
    spellings = (path.as_posix(), root.below(path.as_posix()))
    inside = {str(source): source for folder in root.walk() for source in folder.others if str(source) in spellings}
    if os.path.isfile(path):  # noqa: PTH113
        return path.as_posix()
    if not inside:
        raise InputError(f"There is no file {path}, here or in {root.path}. Give --labels a CSV or JSON Lines file.")
    return next(iter(inside.values()))


def _drop_unlabelled(found: Found) -> None:
    """Drop a class that a labelling tool calls `no_label` or the like, unless the task is about labels on products."""
    names = {sample.label for sample in found.samples}
    unlabelled = sorted(filter(means_unlabelled, names))
    others = names.difference(unlabelled)
    if unlabelled and (len(others) < 2 or any("label" in name.lower() for name in others)):
        found.warnings.append(
            f"{some(unlabelled)} is taken as a class. If its images only await labels, move them out."
        )
        unlabelled = []
    elif unlabelled:
        left = [sample for sample in found.samples if sample.label in unlabelled]
        found.skipped.update((str(sample.source), f"It has no label: {sample.label!r} is no class.") for sample in left)
        found.samples = [sample for sample in found.samples if sample.label in others]
        found.warnings.append(
            f"The {len(left)} images of {some(unlabelled)} are left out, as not labelled yet. If that is a class, "
            "rename it, say to `label_missing`."
        )
    kept = names.difference(unlabelled)
    found.classes = {key: name for key, name in found.classes.items() if name in kept or not means_unlabelled(name)}


def _doubts(found: Found) -> Iterator[str]:
    filled = sorted({sample.label for sample in found.samples}, key=natural_order)
    if empty := sorted(set(found.classes.values()).difference(filled), key=natural_order):
        yield f"These classes have no images, and are left out: {some(empty, 20)}."
    yield from spelling_doubts(filled)


def spelling_doubts(names: Iterable[str]) -> Iterator[str]:
    spellings: dict[str, str] = {}
    for name in names:
        plain = re.sub(r"[\s_]|\.$", "", unicodedata.normalize("NFKC", name).casefold())
        if (first := spellings.setdefault(plain, name)) != name:
            yield f"{first!r} and {name!r} count as two classes. If they are one, spell them alike."


def list_images(paths: Iterable[str | os.PathLike[str]]) -> Iterator[Source]:
    """For `predict`: each file as given, and the images in each folder or zip."""
    for path in map(Path, paths):
        if os.path.isdir(path) or is_zip(path):  # noqa: PTH112
            root = read_tree(path)[0]
            if not root.count:
                raise InputError(f"{path} has no images in it. Give an image, or a folder of images. {VIDEO_HELP}")
            yield from root.all_images()
        else:
            yield str(path)
