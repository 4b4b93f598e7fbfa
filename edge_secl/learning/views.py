"""The view that a task is learned in, and its region: what the options name, and for the rest the store's own."""

from collections import Counter
from dataclasses import replace
from math import prod, sqrt
from pathlib import Path

import numpy as np

from edge_secl.core.framing import Box, Framing, Region, Size
from edge_secl.core.variation import Variation
from edge_secl.data.images.pixels import picture_size
from edge_secl.data.labels.listing import Listing
from edge_secl.data.splits.scan import Dataset
from edge_secl.device import builds
from edge_secl.errors import ImageError, InputError
from edge_secl.kinds.kind import kind_named
from edge_secl.model.contents import Contents
from edge_secl.model.structure import Model, Task
from edge_secl.settings import METHODS, Settings
from edge_secl.trunks import catalog, resnet

MEASURED = 50  # the commonest size of so many pictures stands for all
OFFERED_TILES = 3  # the most tiles each way that `learn` suggests. More do not fit a small board's memory


def model_for(contents: Contents, settings: Settings, part: Size | None = None, usual: Model | None = None) -> Model:
    """The store's model for the view that `settings` ask for, or a new one with no task and no file.

    `part` is the size of what is looked at, for a kind that chooses its own view. Options that are left out are those
    of `usual`, by default the view of the first task whose kind chooses none.
    """
    kind, sharing = kind_named(settings.kind), [task for task in contents.tasks if not kind_named(task.kind).trunk]
    if (settings.tiles or 1) > 1 and (kind.trainer or not kind.trunk):
        raise InputError("--tiles is for a task that looks for flaws. Leave it out; --size sets the input of this one.")
    usual = usual or (contents.model_of(sharing[0].name) if sharing else None)
    if contents.models and not contents.tasks:
        usual = contents.models[0]
    method = contents.method if contents.models else settings.method or "secl"
    suited = METHODS[method].trunks or [trunk for trunk in catalog.NAMES if trunk != resnet.SCRATCH]
    trunk = settings.trunk or (part and kind.trunk) or (usual.trunk.name if usual else suited[0])
    refusal = InputError(f"--method {method} cannot use --trunk {trunk}. Choose from {', '.join(suited)}.")
    if trunk in catalog.NAMES and trunk not in suited:  # before any download
        raise refusal

    donor = _holding(trunk, [usual, *contents.models] if usual else list(contents.models), bool(settings.trunk))
    size = Size.parse(settings.size) if settings.size is not None else None
    if size is None and usual and donor is usual:
        size, settings = usual.view.framing.size, replace(settings, tiles=settings.tiles or usual.trunk.tiles)
    if donor:
        model = catalog.reframed(donor, size, settings)
    else:
        model = catalog.new_model(trunk, size, method, METHODS[method].frozen, settings)

    def resized(tile: Size) -> Model:
        return catalog.reframed(model, Size(*(side * (settings.tiles or 1) for side in tile)), settings)

    model = kind.in_view(model, part if settings.size is None else None, resized)
    if METHODS[method].trunks and model.trunk.name not in suited:
        raise refusal
    framing = _with_range(model.view.framing, usual.view.framing if usual else model.view.framing, settings)
    model = replace(model, view=replace(model.view, framing=framing))
    return _in_precision(model, contents, settings, donor)


def _in_precision(model: Model, contents: Contents, settings: Settings, donor: Model | None) -> Model:
    """The store's model for this view in either arithmetic, or else `model` in the arithmetic that is wanted.

    Without `--precision`, a task joins a view that the store has, since a second pass would cost more than int8 saves.
    """
    wanted = _usual_precision(model, donor, settings.kind) if settings.precision == "auto" else settings.precision
    alike = [x for x in contents.models if x.with_trunk(int8=None).view.is_like(model.view)]
    alike = [x for x in alike if may_hold(x, settings.kind) and settings.precision in ("auto", x.trunk.precision)]
    if alike:
        return min(alike, key=lambda x: x.trunk.precision != (donor.trunk.precision if donor else wanted))
    return catalog.in_int8(model, donor.trunk.int8 if donor else None) if wanted == "int8" else model


def _usual_precision(model: Model, donor: Model | None, kind: str | None) -> str:
    """The default arithmetic. `donor` is another view of the same trunk.

    int8 is slower on CUDA. For a kind that has a default trunk of its own, int8 was measured only on that trunk.
    """
    if kind_named(kind).trunk not in (None, model.trunk.name) or builds.gpu_device() or builds.onnxruntime_has_gpu():
        return "fp32"
    return donor.trunk.precision if donor else "int8" if catalog.suits_int8(model) else "fp32"


def may_hold(model: Model, kind: str | None) -> bool:
    """Whether a task of this kind may join the model's file.

    It may not if OpenCV could then no longer load the file.
    """
    return all(kind_named(task.kind).plain_nodes == kind_named(kind).plain_nodes for task in model.tasks)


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
    alone = Contents((model,), tuple(task.name for task in model.tasks))
    if (asked := model_for(alone, settings, usual=model)).file != model.file:
        raise InputError(
            f"{why} {model.view}, and these options ask for {asked.view}. Leave out --trunk, --size, --tiles, "
            "--precision and the pixel range"
            + (", or learn it anew with --replace." if settings.extend else ", or start another store.")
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


def own_proportions(data: Dataset, variation: Variation | None, region: Region | Box | None) -> np.ndarray | None:
    """Each picture's width over its height, if whole pictures are to be turned."""
    return data.sizes[:, 0] / data.sizes[:, 1] if variation and "rotate" in variation.ways and not region else None


def part_size(listing: Listing, region: Region | None) -> Size:
    """The size of what the task looks at, in the camera's pixels."""
    return Size(*region.drawn[2:]) if region else usual_size(listing)


def cell_in_pixels(model: Model, kind: str, listing: Listing, region: Region | None) -> dict[str, float] | None:
    if not (cells := kind_named(kind).cells(model)):
        return None
    part = part_size(listing, region)
    return {"width": round(part.width / cells.width, 1), "height": round(part.height / cells.height, 1)}


def tiles_offered(model: Model, kind: str, listing: Listing, region: Region | None) -> list[str]:
    """A note that suggests `--tiles`, if the view shrinks the picture to half its width or less."""
    if not kind_named(kind).cells(model) or model.trunk.tiles > 1:
        return []
    shrunk = sqrt(prod(part_size(listing, region)) / prod(model.view.framing.size))
    if (tiles := min(int(shrunk), OFFERED_TILES)) < 2:
        return []
    return [
        f"The pictures are shrunk {shrunk:.1f} times for the network, so fine flaws may pass. A closer --region shows "
        f"more, and so does --tiles {tiles}, at {tiles**2} times the time."
    ]


def usual_size(listing: Listing) -> Size:
    return _sizes(listing).most_common(1)[0][0]


def _sizes(listing: Listing) -> Counter[Size]:
    """How often each size occurs, in an even sample of the pictures."""
    sizes: Counter[Size] = Counter()
    for sample in listing.samples[:: 1 + len(listing.samples) // MEASURED]:
        try:
            sizes[picture_size(sample.source)] += 1
        except ImageError as error:  # reading lists it later
            fault = f"{sample.source}: {error}"
    if not sizes:
        raise InputError(f"None of the pictures that were tried could be read. The last, {fault}")
    return sizes
