"""Whether a store can take a task with these options, and the model that learning it starts from."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edge_secl.core.framing import Region, Size
from edge_secl.core.names import checked_name, normal_name, output_name
from edge_secl.core.variation import Variation
from edge_secl.data.labels.listing import Listing
from edge_secl.data.labels.tree import is_zip
from edge_secl.errors import InputError
from edge_secl.kinds.kind import kind_named
from edge_secl.learning import views
from edge_secl.model.contents import Contents
from edge_secl.model.structure import Model, Task
from edge_secl.settings import DEFAULT_KIND, KINDS, METHODS, Settings
from edge_secl.store.versions import Version
from edge_secl.trunks import capacity


@dataclass(frozen=True)
class Start:
    contents: Contents  # of the store; empty if there is none yet
    name: str  # the task's
    kind: str
    before: Model  # the model of the task's view, as it is stored
    model: Model  # the same, after its capacity has grown (SECL's Algorithm 2)
    region: Region | None  # of the pictures that are about to be read
    variation: Variation | None
    notes: list[str]


def validate(versions: Sequence[Version], settings: Settings, listing: Listing) -> Start:
    name = checked_name(listing.name if settings.name is None else settings.name)
    contents = versions[-1].contents if versions else Contents()
    if not versions and (settings.extend or settings.replace):
        raise InputError(f"There is no store, so no task {name!r} to change. Check --store, or learn it as a new task.")
    if versions and settings.method not in (None, contents.method):
        raise InputError(
            f"This store's first task set --method to {contents.method}, and {settings.method} differs. "
            "Leave --method out, or start another store with --store."
        )
    if versions and not _frozen(contents):
        views.require_view(contents.models[0], settings, f"A {contents.method} store keeps one network and size,")

    old = None
    if settings.extend or settings.replace:
        require_frozen(contents, "--extend" if settings.extend else "--replace")
        old = contents.task(name)
    elif name in contents.order:
        ways = "Add to it with --extend, learn it anew with --replace, or give" if _frozen(contents) else "Give"
        raise InputError(f"Task {name!r} is already learned. {ways} this one another --name.")

    kind = _kind_for(listing, settings, old, contents.method if versions else settings.method or "secl")
    settings = replace(settings, kind=kind)
    region = views.region_for(listing, settings, old if settings.extend else None)
    variation = views.variation_for(listing, settings, region, old if settings.extend else None)
    if settings.extend:
        model = contents.model_of(name)
        views.require_view(model, settings, f"--extend keeps the network and size of {name!r},")
    elif kind_named(kind).trunk:
        part = kind_named(kind).wanted_size(listing, views.part_size(listing, region), region)
        model = views.model_for(contents, settings, part)
    else:
        model = views.model_for(contents, settings)
    notes = []
    if settings.size is not None and Size.parse(settings.size) != model.view.framing.size:
        notes.append(f"--size {Size.parse(settings.size)} was rounded to suit the network: the task uses {model.view}.")
    if old and settings.replace:
        if contents.model_of(name).file == model.file:  # an empty task keeps its place in the order
            model = model.with_task(Task(name, old.output, kind)).drop_unused_layers()
        else:
            notes.append(f"{name!r} moves from {contents.model_of(name).view} to {model.view}.")
        if old.region and not region:
            notes.append(f"{name!r} no longer has a region. To keep it, give --region {old.region.drawn}.")
        if old.variation and not variation:
            notes.append(f"{name!r} no longer allows for variation. To keep that, give --vary {old.variation}.")
    grows = _frozen(model) and not settings.extend and kind_named(kind).trains
    grown = capacity.expand(model, settings.tau) if grows else model
    return Start(contents, name, kind, model, grown, region, variation, notes)


def name_for(task_dir: str | os.PathLike[str], settings: Settings) -> str:
    """The name of a folder's task, before the folder is read."""
    folder = Path(os.path.abspath(task_dir))  # noqa: PTH100 (a link keeps its own name)
    return normal_name(settings.name or (folder.stem if is_zip(folder) else folder.name))


def _kind_for(listing: Listing, settings: Settings, old: Task | None, method: str) -> str:
    """`old` is the task that is extended or replaced."""
    if old and settings.extend:
        if settings.kind not in (None, old.kind):
            raise InputError(
                f"{old.name!r} is of the kind {old.kind}, and --extend keeps that. Leave out --kind, or learn it anew "
                "with --replace."
            )
        return old.kind
    claiming = (name for name in KINDS if kind_named(name).claims(listing, settings))
    if METHODS[method].frozen:
        return settings.kind or next(claiming, old.kind if old else DEFAULT_KIND)
    if not kind_named(kind := settings.kind or next(claiming if settings.good else iter(()), DEFAULT_KIND)).trains:
        raise InputError(f"A {kind} task needs a frozen trunk, and {method} moves it. Use another --store.")
    return kind


def output_for(name: str, versions: Sequence[Version]) -> str:
    """The name of the task's ONNX output.

    It is unique over all versions, so `forget` finds the task after a `rename`.
    """
    current = versions[-1].contents.tasks if versions else ()
    if same := [task.output for task in current if task.name == name]:
        return same[0]
    others = [task.output for version in versions for task in version.contents.tasks if task.name != name]
    return output_name(name, [*others, *(task.output for task in current)])


def require_frozen(model: Model | Contents, what: str) -> None:
    if not _frozen(model):
        raise InputError(
            f"{what} does not apply to a {model.method} store: its tasks share weights that "
            "change with every new one. Use `edge-secl rollback` to undo a task, or a store with --method secl."
        )


def _frozen(model: Model | Contents) -> bool:
    return METHODS[model.method].frozen
