"""Which layout a tree has, and so which images belong to which class and split."""

from collections import Counter
from collections.abc import Iterator

from edge_secl.core.names import some
from edge_secl.data.images.sources import File
from edge_secl.data.labels.columns import LABEL_FILES
from edge_secl.data.labels.image_index import ImageIndex
from edge_secl.data.labels.matching import read_labelled
from edge_secl.data.labels.samples import GOOD_PARTS_HELP, LAYOUT_HELP, Found, Sample, means_unlabelled, split_named
from edge_secl.data.labels.split_names import split_in_name, splits_in
from edge_secl.data.labels.tables import TableSearch
from edge_secl.data.labels.tree import Folder, file_name, suffix, words
from edge_secl.errors import InputError

SPLIT_HELP = "With splits, every class is inside one: DIR/train/good/1.jpg, DIR/test/good/2.jpg."
TABLE_HELP = "Or list the images in a table with the columns file and label: DIR/labels.csv, or --labels FILE."
# Files that nobody expects to be learned. Any other kind in a class folder, such as a video, is listed as skipped.
_NOTES = {"txt", "md", "csv", "json", "xml", "yaml", "yml", "xmp", "aae", "ini", "db", "html", "log", "labels"}
_NOTES |= {"tsv", "jsonl", "ndjson"}


def read_layout(root: Folder, labels: File | None = None, loose: str | None = None) -> tuple[Found, str]:
    """The images with their classes, and the layout in words. `labels` is a table that the user picked."""
    if not root.count:
        raise InputError(f"{root.path} has no images: it holds {_contents(root)}. {LAYOUT_HELP}")
    if labels is not None:
        return _read_tables(ImageIndex(root), [labels])
    found = Found(loose=loose)
    try:
        layout = _read_by_names(found, root)
    except InputError as error:
        search = TableSearch(root)
        for source, fault in search.faults.items():
            if file_name(source).lower() in LABEL_FILES:  # another table must not stand in for this one
                raise fault from None
        if not search.tables:
            raise InputError(" ".join(map(str, [error, *search.faults.values()][:3]))) from error
        found, layout = _read_tables(search.images, search.chosen())
    else:
        search = TableSearch(root, found.tables)
        if not found.tables and search.overrule(found):
            folders = sorted({sample.label for sample in found.samples})
            found, layout = _read_tables(search.images, search.chosen())
            if len(folders) > 1:
                found.warnings.append(
                    f"The labels are taken from {layout}, not from the folders ({some(folders)}). If those are the "
                    "classes, move the table out."
                )
    found.warnings += list(search.doubts(found))[:3]
    return found, layout


def _read_tables(images: ImageIndex, tables: list[File]) -> tuple[Found, str]:
    found = Found()
    read_labelled(found, images, tables)
    names = [str(table).removeprefix(images.folder.below("")) for table in tables]
    return found, " and ".join(names) if len(names) <= 3 else f"{len(names)} tables, such as {names[0]}"


def _read_by_names(found: Found, root: Folder) -> str:
    """Class folders, split folders, and tables that have the usual name and place."""
    top = _unwrapped(found, root)
    splits = [top.folders[name] for name in splits_in(top)]
    table = _table(top)
    if table and not (splits and all(map(_table, splits)) and sum(s.count for s in splits) == top.count):
        read_labelled(found, ImageIndex(top), [table])
        layout = file_name(table)
    elif splits:
        layout = _read_splits(found, top)
    else:
        layout = _read_classes(found, top)
    return layout if top is root else f"{layout}, inside {top.path.removeprefix(root.below(''))}"


def _table(folder: Folder) -> File | None:
    tables = [source for source in folder.others if file_name(source).lower() in LABEL_FILES]
    if len(tables) > 1:
        raise InputError(f"{folder.path} has {' and '.join(map(file_name, tables))}. Keep the one that is right.")
    return tables[0] if tables else None


def _unwrapped(found: Found, folder: Folder, split: str | None = None) -> Folder:
    """Go down through folders that only wrap another, and stop above one that is a class or a split."""
    while not _table(folder) and len(filled := folder.filled()) == 1 and len(folder.images) < filled[0].count:
        (inner,) = filled
        named = split if split and inner.name == folder.name else split_named(inner.name)
        inside = set(splits_in(inner).values())
        if named and named != split and not inside - {named}:  # a split, unless the user called the whole set `test`
            break
        if not (named or inside or _table(inner)):
            beside_empty_class = any(not (f.count or f.others or f.folders) for f in folder.folders.values())
            if found.has_class(inner.name) or beside_empty_class or 10 * len(inner.images) > inner.count:
                break
        _skip_loose(found, folder)
        folder = inner
    return folder


def _read_splits(found: Found, top: Folder) -> str:
    named = splits_in(top)
    labelled = {split for name, split in named.items() if _has_labels(top.folders[name])}
    named = {name: split for name, split in named.items() if split not in labelled or _has_labels(top.folders[name])}
    rest = [folder for folder in top.filled() if folder.name not in named]
    if others := [folder.name for folder in rest if not _awaits_labels(folder)]:
        raise InputError(
            f"{top.path} has both splits ({some(named)}) and other folders of images "
            f"({some(others)}). {SPLIT_HELP} Move the others, or rename a class that is called like a split."
        )
    splits: dict[str, Folder] = {}
    for name, split in named.items():
        if (first := splits.setdefault(split, top.folders[name])).name != name:
            raise InputError(f"{top.path} has both {first.name} and {name} as {split}. Merge them. {SPLIT_HELP}")
    found.has_splits = True
    _skip_loose(found, top)
    found.warnings += map(_unused, rest)
    kinds = []
    # Train goes first, since its class names show whether a lone folder elsewhere is a class.
    for split in sorted(splits, key=lambda name: name != "train"):
        folder = _unwrapped(found, splits[split], split)
        if table := _table(folder):
            read_labelled(found, ImageIndex(folder), [table], split)
            kinds.append(file_name(table))
        elif kinds and not folder.filled():
            found.warnings.append(_unused(folder))
        else:
            kinds.append(_read_classes(found, folder, split))
    return f"split folders, with {' and '.join(dict.fromkeys(kinds))}".removesuffix(", with class folders")


def _has_labels(folder: Folder) -> bool:
    return bool(folder.filled() or _table(folder))


def _awaits_labels(folder: Folder) -> bool:
    """Whether a folder beside the splits holds images that are there to be predicted, as `test_private` does."""
    predicted = any(word == "pred" or word.startswith("predict") for word in words(folder.name))
    unsorted_test = split_in_name(folder.name) in ("val", "test") and not _has_labels(folder)
    return predicted or unsorted_test or means_unlabelled(folder.name)


def _unused(folder: Folder) -> str:
    return f"The {folder.count} images in {folder.path} have no class, so they are not used."


def _read_classes(found: Found, top: Folder, split: str | None = None) -> str:
    if found.loose and split in (None, "train") and 2 * len(top.images) > top.count:
        label = found.label(found.loose, top.path)
        found.samples += (Sample(source, label, "train") for source in top.images)
    elif 2 * len(top.images) > top.count:
        raise InputError(
            f"{top.path} holds {_contents(top)}, so {len(top.images)} images have no class. {LAYOUT_HELP} {TABLE_HELP} "
            f"{GOOD_PARTS_HELP}"
        )
    else:
        _skip_loose(found, top)
    for folder in top.folders.values():
        below = list(folder.walk())
        namesake = split is not None and _is_namesake(found, top, folder)
        if namesake and split == "train":
            found.warnings.append(f"{folder.path} is taken as a class. If it is a split, move it up a level.")
        if odd := [x for x in below if x.count and split_named(x.name) and not (namesake and x is folder)]:
            raise InputError(
                f"{odd[0].path} is called like a split, but stands where a class or its images belong. {SPLIT_HELP} "
                "If the folder holds several tasks, give one at a time."
            )
        if odd := [inner for inner in below if inner.count and _table(inner)]:
            raise InputError(
                f"{odd[0].path} has a file of labels, but stands where a class belongs. Give that folder itself, or "
                "remove the file."
            )
        files = [source for inner in below for source in inner.others]
        if (split_named(folder.name) and not namesake) or any(file_name(source) == "store.json" for source in files):
            continue
        if not folder.count and any(inner.masks for inner in below):
            found.warnings.append(f"{folder.path} is left out, since it holds masks. If it is a class, rename it.")
            continue
        label = found.label(folder.name, folder.path)
        found.samples += (Sample(source, label, split or "train") for source in folder.all_images())
        for source in files:
            name = file_name(source)
            if suffix(name) not in _NOTES and not name.upper().startswith(("README", "LICENSE")):
                found.skipped[str(source)] = "Its extension is not that of an image that can be read."
    if split in (None, "train"):
        found.warnings += _level_doubts(top)
    return "class folders"


def _level_doubts(top: Folder) -> Iterator[str]:
    """Warn if the classes share subfolder names: line1/good and line2/good may really be one class, `good`."""
    classes = top.filled()
    held = Counter(name for f in classes for name in {x.name for x in f.walk() if x.images and x is not f})
    shared = sorted(name for name, count in held.items() if count > 1 and 2 * count >= len(classes))
    if shared and len(held) > 1:
        which = "Every class holds" if all(held[name] == len(classes) for name in shared) else "Several classes hold"
        yield (
            f"{which} the same subfolders ({some(shared)}). The classes are taken to be "
            f"{some(folder.name for folder in classes)}. If the subfolders are the classes, put them on top, as in "
            "DIR/good/line1/1.jpg, or list the images in DIR/labels.csv."
        )


def _is_namesake(found: Found, split: Folder, folder: Folder) -> bool:
    """Whether this folder is a class that happens to have a split's name, like `train` beside `bus`."""
    if not (split_named(folder.name) and folder.images):
        return False
    return found.has_class(folder.name) or any(not split_named(other.name) for other in split.filled())


def _skip_loose(found: Found, folder: Folder) -> None:
    found.skipped.update(dict.fromkeys(map(str, folder.images), "It is in no class folder."))


def _contents(folder: Folder) -> str:
    parts = [f"{len(folder.images)} images"] * bool(folder.images)
    parts += [f"the folders {some(folder.folders)}"] * bool(folder.folders)
    others = [file_name(source) for inner in folder.walk() for source in inner.others]
    parts += [f"the files {some(others)}"] * bool(others)
    return " and ".join(parts) or "nothing"
