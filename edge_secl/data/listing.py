"""What a task folder holds, found without decoding anything."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from edge_secl.data.pixels import decode_cost
from edge_secl.errors import InputError
from edge_secl.names import normal_name

Source = Path
SPLITS = ("train", "val", "test")
SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
LAYOUT_HELP = "Put each class in a folder of its own: DIR/good/1.jpg, DIR/cracked/1.jpg."


@dataclass(frozen=True, slots=True)
class Sample:
    source: Source  # `str` names it for the user; `load_pixels` reads it; it can be pickled
    label: str
    split: str  # one of SPLITS; "train" where the folder has none


@dataclass(frozen=True)
class Listing:
    name: str  # the task's default name
    layout: str
    samples: list[Sample]
    skipped: dict[str, str] = field(default_factory=dict)  # path → reason
    warnings: list[str] = field(default_factory=list)

    def decode_cost(self, size: int) -> int:
        """The most bytes that decoding one image is expected to take, from a few headers."""
        return max(decode_cost(s.source, size) for s in self.samples[:: max(1, len(self.samples) // 64)])


def list_task(task_dir: str | os.PathLike[str]) -> Listing:
    root = Path(task_dir)
    if not root.is_dir():
        raise InputError(f"There is no folder {root}. Give --task-dir a folder of images. {LAYOUT_HELP}")
    splits = {name: root / name for name in SPLITS if (root / name).is_dir()}
    samples = [
        Sample(path, normal_name(folder.name), split)
        for split, top in (splits or {"train": root}).items()
        for folder in sorted(top.iterdir())
        if folder.is_dir()
        for path in _images(folder)
    ]
    if not samples:
        raise InputError(f"{root} has no class folders with images in them. {LAYOUT_HELP}")
    return Listing(normal_name(root.resolve().name), "split folders" if splits else "class folders", samples)


def list_images(paths: Iterable[str | os.PathLike[str]]) -> Iterator[Source]:
    """For `predict`: each file as given, and the images in each folder."""
    for path in map(Path, paths):
        found = _images(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} has no images in it. Give an image, or a folder of images.")
        yield from found


def _images(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
