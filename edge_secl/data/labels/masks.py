"""Tell annotation from photographs.

A mask is named after a photograph and is drawn in a few flat tones. Neither is enough alone: `mask/1.jpg` beside
`no_mask/1.jpg` is a class, and so is a folder of line drawings. Only a few files of each kind are decoded.
"""

import heapq
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from edge_secl.core.framing import framed
from edge_secl.core.sampling import evenly_spaced
from edge_secl.data.images.headers import open_image
from edge_secl.data.images.sources import File, file_bytes, open_file
from edge_secl.data.labels.split_names import splits_in
from edge_secl.data.labels.tree import Folder, file_name, stem, suffix, words

REASON = "It is a mask or other annotation, not a photograph."
SAMPLES = 6  # so many files of each sort are decoded to judge all of that sort
SIDE = 128  # pixels are sampled on a grid of this size
# A larger picture is not decoded and counts as a photograph, since no memory has been planned yet.
MAX_DECODED_BYTES = 100 << 20
_ANNOTATION = re.compile(r"(mask|label|anno|seg|groundtruth|trimap|matte).*|.*(mask|label)s?|gts?|truths?|anns?")
Item = TypeVar("Item")


class _Look(NamedTuple):
    flat: bool
    aspect: float = math.nan
    encoding: str = ""


def set_masks_aside(root: Folder) -> list[str]:
    """Move masks from each folder's `images` to its `masks`. Returns a warning if files that stay may be masks."""
    doubts = list(_mask_folders(root, cache(lambda: _by_name(root))))
    for folder in root.walk():
        doubts += _mask_files(folder)
    root.recount()
    return doubts[:1]


def _by_name(root: Folder) -> dict[str, list[File]]:
    """Maps each file name to a few images that have it, one from each folder. Folders named like masks come last."""
    index: dict[str, list[File]] = {}
    for folder in sorted(root.walk(), key=lambda inner: sum(map(_is_annotation_name, inner.path.split("/")))):
        named = {_name(image): image for image in folder.images[::-1]}
        for key, image in ({_numbers(name): image for name, image in named.items()} | named).items():
            if key and len(index.setdefault(key, [])) < SAMPLES:
                index[key].append(image)
    return index


def _mask_folders(parent: Folder, originals: Callable[[], dict[str, list[File]]]) -> Iterator[str]:
    """Set aside the folders of masks, and yield a warning for each doubtful one.

    `originals` builds the index of names. It is called only when a flat picture is found, which is rare.
    """
    splits = splits_in(parent)
    for folder in parent.filled():
        named = _is_annotation_name(folder.name)
        # A class is never dropped only because of how it looks. JPEGs are suspected only if their folder is named like
        # masks.
        suspect = named or (
            len(folder.images) >= SAMPLES and suffix(file_name(folder.images[0])) not in ("jpg", "jpeg")
        )
        beside_splits = bool(splits) and folder.name not in splits
        if suspect and _annotates_others(folder, originals, could_be_class=not (named and beside_splits)):
            if named:
                for inner in folder.walk():
                    inner.masks, inner.images = inner.images, []
                continue
            yield (
                f"The images in {folder.path} look like masks: they have a few flat tones, and the names of "
                "photographs. They are taken for photographs. If they are masks, call their folder `masks`."
            )
        yield from _mask_folders(folder, originals)


def _annotates_others(folder: Folder, originals: Callable[[], dict[str, list[File]]], could_be_class: bool) -> bool:
    def annotates(source: File) -> bool:
        # A mask's folder, rather than the mask, may be named after the photograph.
        name, parent = _name(source), PurePosixPath(str(source)).parent.name.lower()
        keys = [name, *(shorter for shorter, _ in _shortened(name)), _numbers(name), parent]
        photos = (x for key in keys for x in originals().get(key, []) if not str(x).startswith(folder.below("")))
        photo = next(photos, None) if _look(source).flat else None
        # If the originals are flat drawings too, this folder is just another class.
        return photo is not None and not (could_be_class and _look(photo).flat)

    chosen = _spread(list(folder.all_images()))
    misses = (source for source in chosen if not annotates(source))
    return not any(islice(misses, len(chosen) // 3, None))  # up to a third may fail the test


def _mask_files(folder: Folder) -> Iterator[str]:
    masks: set[File] = set()
    doubts = []
    for addition, pairs in _companions(folder).items():
        named = _is_annotation_name(addition)
        # Masks compress well, so a photograph among them would be one of the largest files.
        chosen = _spread(pairs) + heapq.nlargest(2, pairs, key=lambda pair: file_bytes(pair[0]))
        verdicts = {_is_mask(*pair, named) for pair in dict.fromkeys(chosen)}
        if True in verdicts:
            masks.update(pair[0] for pair in pairs if False not in verdicts or _is_mask(*pair, named))
        elif len(pairs) > 2 and 4 * len(pairs) > len(folder.images):
            look, other = map(_look, pairs[0])
            if _same_shape(look, other) and (named or look.encoding != other.encoding):
                doubts.append(pairs[0])
    for source, original in (pair for pair in doubts if pair[1] not in masks):
        yield (
            f"The images in {folder.path} come in pairs, such as {file_name(original)} and {file_name(source)}, and "
            "both are taken for photographs. If one is annotation, such as a mask or a depth map, move those out."
        )
    folder.masks += [source for source in folder.images if source in masks]
    folder.images = [source for source in folder.images if source not in masks]


def _companions(folder: Folder) -> dict[str, list[tuple[File, File]]]:
    """Pairs each file with another in its folder that it is named after, as 7_mask.png is after 7.jpg.

    The pairs are grouped by what the name adds, and by extension.
    """
    by_name: dict[str, list[File]] = {}
    for source in folder.images:
        by_name.setdefault(_name(source), []).append(source)
    annotations = {name for name in by_name if _is_annotation_name(name)}
    by_numbers = {_numbers(name): name for name in by_name if name not in annotations} if annotations else {}
    kinds: dict[str, list[tuple[File, File]]] = {}
    for name, sources in by_name.items():
        original, addition = next((pair for pair in _shortened(name) if pair[0] in by_name), (name, ""))
        if not addition and name in annotations and _numbers(name) in by_numbers:  # image_7 and mask_7
            original, addition = by_numbers[_numbers(name)], "mask"
        for source in sources:
            if other := next((other for other in by_name[original] if other != source), None):
                kind = f"{re.sub('[0-9]+', '', addition)}.{suffix(file_name(source))}"
                kinds.setdefault(kind, []).append((source, other))
    return kinds


def _is_mask(source: File, original: File, named: bool) -> bool:
    look = _look(source)
    if not look.flat or named:
        return look.flat
    photo = _look(original)
    return not photo.flat and _same_shape(look, photo)


def _same_shape(first: _Look, second: _Look) -> bool:
    return math.isclose(first.aspect, second.aspect, rel_tol=0.02)


def _look(source: File) -> _Look:
    try:
        with open_file(source) as file:
            image, (width, height) = open_image(file, framed(SIDE))
            encoding = f"{image.format} {image.mode}"
            small = image.width * image.height * (1 if image.mode in ("1", "L", "P") else 4) <= MAX_DECODED_BYTES
            return _Look(small and _is_flat(image), width / height, encoding)
    except Exception:  # the fault is named when the task's images are decoded
        return _Look(False)


def _is_flat(image: Image.Image) -> bool:
    """Whether the picture has areas of a few exact tones, or is black and white apart from soft edges."""
    grid = image.resize((min(SIDE, image.width), min(SIDE, image.height)), Image.Resampling.NEAREST)
    values = np.asarray(grid).reshape(grid.height, grid.width, -1)
    unchanged = (values[:, 1:] == values[:, :-1]).all(2).mean() if grid.width > 1 else 0
    if unchanged <= 0.5:
        return False
    black, white = (values < 32).mean(), (values > 223).mean()
    two_tones = grid.mode in ("L", "RGB") and black > 0.2 and black + white > 0.93
    return bool(two_tones or (unchanged > 0.7 and len(np.unique(values @ 256 ** np.arange(values.shape[2]))) <= 32))


def _is_annotation_name(name: str) -> bool:
    return any(map(_ANNOTATION.fullmatch, words(name)))


def _name(source: File) -> str:
    return stem(file_name(source)).lower()


def _numbers(name: str) -> str:
    return "/".join(re.findall("[0-9]+", name))


def _shortened(name: str) -> Iterator[tuple[str, str]]:
    """Each way to split the name into a shorter name and added words, as (shorter name, added words)."""
    for gap in reversed(list(re.finditer(r"[-_. ]+|(?<=[0-9])(?=[a-z]+$)", name))):
        head, tail = name[: gap.start()], name[gap.end() :]
        if not tail.isdigit():  # `part_2` beside `part` is one more photograph
            yield head, tail
        if not head.isdigit():
            yield tail, head


def _spread(items: Sequence[Item]) -> list[Item]:
    return [items[i] for i in evenly_spaced(len(items), SAMPLES)]
