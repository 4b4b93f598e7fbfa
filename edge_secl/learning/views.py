"""The view that a task is learned in, and its region: what the options name, and for the rest the store's own."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_secl.core.framing import Box, Framing, Region, Size
from edge_secl.core.variation import Variation
from edge_secl.data.listing import Listing
from edge_secl.data.pixels import picture_size
from edge_secl.errors import ImageError, InputError
from edge_secl.learning import good_parts
from edge_secl.model.contents import Contents
from edge_secl.model.structure import Model, Task
from edge_secl.settings import METHODS, Settings
from edge_secl.trunks import catalog, resnet

MEASURED = 50  # pictures, whose commonest size stands for all


def model_for(contents: Contents, settings: Settings, part: Size | None = None) -> Model:
    """The store's model for the view that `settings` ask for, or a new one with no task and no file.

    `part` is the size of what a defect task is to look at; its view's size follows from that.
    """
    first = next((task for task in contents.tasks if task.kind == "classes"), None)
    usual = contents.model_of(first.name) if first else None
    if contents.models and not contents.tasks:
        usual = contents.models[0]
    method = contents.method if contents.models else settings.method or "secl"
    suited = METHODS[method].trunks or [trunk for trunk in catalog.NAMES if trunk != resnet.SCRATCH]
    trunk = settings.trunk or (usual.trunk.name if usual else suited[0])
    if part:
        trunk = settings.trunk or good_parts.TRUNK
    refusal = InputError(f"--method {method} cannot use --trunk {trunk}. Choose from {', '.join(suited)}.")
    if trunk in catalog.NAMES and trunk not in suited:  # before any download
        raise refusal

    donor = _holding(trunk, [usual, *contents.models] if usual else list(contents.models), bool(settings.trunk))
    size = Size.parse(settings.size) if settings.size is not None else None
    if size is None and usual and donor is usual:
        size = usual.view.framing.size
    if donor:
        model = catalog.reframed(donor, size, settings)
    else:
        model = catalog.new_model(trunk, size, method, METHODS[method].frozen, settings)
    if part and settings.size is None:
        model = catalog.reframed(model, good_parts.size_for(model.trunk, part), settings)
    if settings.kind == "defect":
        model = catalog.family_of(model).for_patches(model)
    if METHODS[method].trunks and model.trunk.name not in suited:
        raise refusal
    framing = _with_range(model.view.framing, usual.view.framing if usual else model.view.framing, settings)
    model = replace(model, view=replace(model.view, framing=framing))
    return next((stored for stored in contents.models if stored.view.is_like(model.view)), model)


def _holding(trunk: str, models: list[Model], given: bool) -> Model | None:
    """The first of `models` with that trunk. The store keeps its own copy, so a name needs no file or download.

    A file that the user gives goes by its content, since it may have been exported anew under the same name.
    """
    file = Path(trunk).expanduser()
    if models and given and trunk not in catalog.NAMES and file.is_file():
        digest = catalog.family_reading(file).fingerprint(file)
        return next((model for model in models if model.trunk.fingerprint == digest), None)
    return next((model for model in models if model.trunk.name == trunk), None)


def _with_range(framing: Framing, usual: Framing, settings: Settings) -> Framing:
    black = usual.pixel_min if settings.pixel_min is None else settings.pixel_min
    white = settings.pixel_max or usual.pixel_max
    if black >= white:
        raise InputError(f"--pixel-min is {black} and --pixel-max {white}. Give both, with black below white.")
    return replace(framing, pixel_min=black, pixel_max=white)


def require_view(model: Model, settings: Settings, why: str) -> None:
    """Refuse options that name another view than `model`'s."""
    tasks = tuple(replace(task, kind="classes") for task in model.tasks)  # so that the options left out are its own
    alone = Contents((replace(model, tasks=tasks),), tuple(task.name for task in tasks))
    if (asked := model_for(alone, settings)).file != model.file:
        raise InputError(
            f"{why} {model.view}, and these options ask for {asked.view}. Leave out --trunk, --size, --pixel-min and "
            "--pixel-max" + (", or learn it anew with --replace." if settings.extend else ", or start another store.")
        )


def region_for(listing: Listing, settings: Settings, extended: Task | None) -> Region | None:
    """For `--extend`, a region that is given says where the part is in the new pictures; the task keeps its own."""
    if settings.region is None:
        return extended.region if extended else None
    return Region.of(Box.parse(settings.region), usual_size(listing))


def variation_for(
    listing: Listing, settings: Settings, region: Region | None, extended: Task | None
) -> Variation | None:
    asked = Variation.parse(settings.vary) if settings.vary else None
    if extended:
        if asked and str(asked) != str(extended.variation):
            was = f"with --vary {extended.variation}" if extended.variation else "without --vary"
            raise InputError(
                f"{extended.name!r} was learned {was}, and --extend keeps to that. Leave --vary out, or learn it anew "
                "with --replace."
            )
        return extended.variation
    if not asked:
        return None
    sizes = [region.drawn[2:]] if region else _sizes(listing).elements()
    proportions = np.quantile([width / height for width, height in sizes], (0.1, 0.5, 0.9))
    return replace(asked, proportions=tuple(proportions.tolist()))


def own_proportions(listing: Listing, variation: Variation | None, region: Region | None) -> np.ndarray | None:
    """Each picture's width over its height, if whole pictures are to be turned."""
    if not variation or "rotate" not in variation.ways or region:
        return None
    proportions = np.full(len(listing.samples), variation.proportions[1])
    for place, sample in enumerate(listing.samples):
        with suppress(ImageError):  # reading has listed it
            width, height = picture_size(sample.source)
            proportions[place] = width / height
    return proportions


def usual_size(listing: Listing) -> Size:
    return _sizes(listing).most_common(1)[0][0]


def _sizes(listing: Listing) -> Counter[Size]:
    """Of a spread of the pictures."""
    sizes: Counter[Size] = Counter()
    for sample in listing.samples[:: 1 + len(listing.samples) // MEASURED]:
        try:
            sizes[picture_size(sample.source)] += 1
        except ImageError as error:  # reading lists it later
            fault = f"{sample.source}: {error}"
    if not sizes:
        raise InputError(f"None of the pictures that were tried could be read. The last, {fault}")
    return sizes
