"""Which layout a tree has, and so which images belong to which class and split."""

from edge_secl.core.names import some
from edge_secl.data.labels import LABEL_FILES
from edge_secl.data.matching import read_labelled
from edge_secl.data.samples import LAYOUT_HELP, Found, Sample, split_named
from edge_secl.data.sources import Source
from edge_secl.data.tree import Folder, file_name, suffix
from edge_secl.errors import InputError

SPLIT_HELP = "With splits, every class is inside one: DIR/train/good/1.jpg, DIR/test/good/2.jpg."
TABLE_HELP = "Or list the images in DIR/labels.csv, with the columns file and label."
# Files that nobody expects to be learned. Any other kind in a class folder, such as a video, is listed as skipped.
_NOTES = {"txt", "md", "csv", "json", "xml", "yaml", "yml", "xmp", "aae", "ini", "db", "html", "log", "labels"}


def read_layout(found: Found, root: Folder) -> str:
    """Fill `found`, and return the layout in words."""
    if not root.count:
        raise InputError(f"{root.path} has no images: it holds {_contents(root)}. {LAYOUT_HELP}")
    top = _unwrapped(found, root)
    splits = [folder for folder in top.filled() if split_named(folder.name)]
    table = _table(top)
    if table and not (splits and all(map(_table, splits)) and sum(s.count for s in splits) == top.count):
        read_labelled(found, top, table)
        layout = file_name(table)
    elif splits:
        layout = _read_splits(found, top, splits)
    else:
        layout = _read_classes(found, top)
    return layout if top is root else f"{layout}, inside {top.path.removeprefix(root.below(''))}"


def _table(folder: Folder) -> Source | None:
    tables = [source for source in folder.others if file_name(source).lower() in LABEL_FILES]
    if len(tables) > 1:
        raise InputError(f"{folder.path} has {' and '.join(map(file_name, tables))}. Keep the one that is right.")
    return tables[0] if tables else None


def _unwrapped(found: Found, folder: Folder, split: str | None = None) -> Folder:
    """Go down through folders that only wrap another. A lone folder of images is a class, and so is a known name."""
    while not _table(folder) and len(filled := folder.filled()) == 1 and len(folder.images) < filled[0].count:
        (inner,) = filled
        named = split_named(inner.name)
        inside = {split_named(child.name) for child in inner.filled()} - {None}
        if named and named != split and not inside - {named}:  # a split, unless the user called the whole set `test`
            break
        if not (named or inside or _table(inner)):
            beside_empty_class = any(not (f.count or f.others or f.folders) for f in folder.folders.values())
            if found.has_class(inner.name) or beside_empty_class or 10 * len(inner.images) > inner.count:
                break
        _skip_loose(found, folder)
        folder = inner
    return folder


def _read_splits(found: Found, top: Folder, folders: list[Folder]) -> str:
    if others := [folder.name for folder in top.filled() if not split_named(folder.name)]:
        raise InputError(
            f"{top.path} has both splits ({some(f.name for f in folders)}) and other folders of images "
            f"({some(others)}). {SPLIT_HELP} Move the others, or rename a class that is called like a split."
        )
    splits: dict[str, Folder] = {}
    for folder in folders:
        if (first := splits.setdefault(split_named(folder.name) or "", folder)) is not folder:
            raise InputError(f"{top.path} has both {first.name} and {folder.name}, which mean the same. Merge them.")
    _skip_loose(found, top)
    kinds = []
    for split in sorted(splits, key=lambda name: name != "train"):  # its classes tell a wrapper from a class
        folder = _unwrapped(found, splits[split], split)
        if table := _table(folder):
            read_labelled(found, folder, table, split)
            kinds.append(file_name(table))
        elif kinds and not folder.filled():
            found.warnings.append(f"The {folder.count} images in {folder.path} have no class, so they are not used.")
        else:
            kinds.append(_read_classes(found, folder, split))
    return f"split folders, with {' and '.join(dict.fromkeys(kinds))}".removesuffix(", with class folders")


def _read_classes(found: Found, top: Folder, split: str | None = None) -> str:
    if 2 * len(top.images) > top.count:
        raise InputError(
            f"{top.path} holds {_contents(top)}, so {len(top.images)} images have no class. {LAYOUT_HELP} {TABLE_HELP}"
        )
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
        label = found.label(folder.name, folder.path)
        found.samples += (Sample(source, label, split or "train") for source in folder.all_images())
        for source in files:
            name = file_name(source)
            if suffix(name) not in _NOTES and not name.upper().startswith(("README", "LICENSE")):
                found.skipped[str(source)] = "Its extension is not that of an image that can be read."
    return "class folders"


def _is_namesake(found: Found, split: Folder, folder: Folder) -> bool:
    """Whether this is a class that is called like a split, as `train` is beside `bus`."""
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
