"""Decides which videos among a task's or a lesson's images are used, and replaces each with some of its frames."""

import logging
import mimetypes
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edge_secl.data.images.headers import SUFFIXES
from edge_secl.data.images.sources import Source, Still, open_file
from edge_secl.data.labels.samples import Found, Sample, split_named
from edge_secl.data.labels.tree import Folder, file_name, is_zip, read_tree, suffix
from edge_secl.errors import InputError

# These are videos even when they cannot be read, and are then reported as broken.
VIDEO_SUFFIXES = frozenset(
    {"mp4", "m4v", "mov", "avi", "mkv", "webm", "mpg", "mpeg", "wmv", "3gp", "ts", "mts", "m2ts"}
    | {"mjpeg", "mjpg", "h264", "264", "h265", "265", "hevc", "y4m"}
)
BESIDE_PHOTOS = "A video beside photos. To use its frames too, pass --videos."
# Folders with these names that lie beside photos are not taken for classes.
_SIDELINES = {"video", "videos", "clips", "movies", "recordings", "footage"}
log = logging.getLogger(__name__)


def is_clip(source: Source) -> bool:
    """Whether a file is a video. If its extension does not tell, FFmpeg is asked."""
    ending = suffix(file_name(source))
    if isinstance(source, Still) or ending in SUFFIXES:
        return False
    if ending in VIDEO_SUFFIXES:
        return True
    if (mimetypes.guess_type(f"file.{ending}")[0] or "").endswith(("/plain", "/csv", "/json", "/xml")):
        return False  # probably labels, and there may be one for each photo, so FFmpeg is not asked
    from edge_secl.data.images.video import moves

    with suppress(Exception), open_file(source) as file:  # FFmpeg's refusal, or zipfile's on damaged bytes
        return moves(file)
    return False


def count_as_images(root: Folder, asked: bool) -> None:
    """Move videos into each folder's `images`, so that layouts treat them like photos.

    Unless `asked`, videos that lie beside photos are left alone, since they could change which classes are found.
    """

    def visit(folder: Folder) -> None:
        if asked or not folder.count:  # `count` is still that of the photos
            clips = dict.fromkeys(filter(is_clip, folder.others))
            folder.images += clips
            folder.others = [source for source in folder.others if source not in clips]
        has_splits = any(split_named(inner.name) for inner in folder.filled())
        for inner in folder.folders.values():
            aside = inner.name.lower() in _SIDELINES or (has_splits and not split_named(inner.name))
            if asked or inner.count or not (aside and root.count):
                visit(inner)

    visit(root)
    root.recount()


def replace_with_frames(found: Found, asked: bool) -> None:
    """Replace each video with its frames. Unless `asked`, a class's videos are skipped in a split that has photos."""
    if not asked:
        found.skipped.update({path: BESIDE_PHOTOS for path in found.skipped if suffix(path) in VIDEO_SUFFIXES})
    clips = {sample.source for sample in found.samples if is_clip(sample.source)}
    if not clips:
        return
    photographed = {(sample.label, sample.split) for sample in found.samples if sample.source not in clips}
    samples = []
    for sample in found.samples:
        if sample.source not in clips:
            samples.append(sample)
        elif asked or (sample.label, sample.split) not in photographed:
            samples += (replace(sample, source=still) for still in _frames(sample.source, found.warnings.append))
        else:
            found.skipped[str(sample.source)] = BESIDE_PHOTOS
    found.samples = samples
    _require_readable([sample for sample in samples if sample.split == "train"])


def _require_readable(samples: list[Sample]) -> None:
    faults = {s: s.source.clip.fault for s in samples if isinstance(s.source, Still) and s.source.clip.fault}
    readable = {sample.label for sample in samples if sample not in faults}
    for sample, fault in faults.items():
        if sample.label not in readable:
            raise InputError(f"Class {sample.label!r} has nothing that can be read. {sample.source}: {fault}")


def lesson_images(path: str | os.PathLike[str], asked: bool, skipped: dict[str, str]) -> Iterator[Source]:
    """An image, a video's frames, or those of a folder or zip. The videos that are left out go into `skipped`."""
    sources: list[Source] = [str(Path(path))]
    if os.path.isdir(path) or is_zip(Path(path)):  # noqa: PTH112 (it does not raise)
        root = read_tree(Path(path))[0]
        sources = list(root.all_images())
        clips = [source for folder in root.walk() for source in folder.others if is_clip(source)]
        if asked or not sources:
            sources += clips
        else:
            skipped.update(dict.fromkeys(map(str, clips), BESIDE_PHOTOS))
        if not sources:
            raise InputError(f"{path} has no images or videos in it. Give one, or a folder of them.")
    for source in sources:
        yield from _frames(source, log.warning) if is_clip(source) else [source]


def _frames(clip: Source, warn: Callable[[str], None]) -> list[Still]:
    from edge_secl.data.images.stills import sample_clip  # PyAV takes memory that a folder of photos should not pay for

    assert not isinstance(clip, Still)
    return sample_clip(clip, warn)
