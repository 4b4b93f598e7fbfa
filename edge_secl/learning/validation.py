"""Whether a store can take a task with these options, and the model that learning it starts from."""

from collections.abc import Sequence
from dataclasses import replace

from edge_secl.core.files import file_digest
from edge_secl.core.names import checked_name, output_name
from edge_secl.errors import InputError
from edge_secl.model.structure import Model, Task
from edge_secl.settings import METHODS, Settings
from edge_secl.store.versions import Version
from edge_secl.trunks import capacity, catalog, resnet


def validate(versions: Sequence[Version], settings: Settings, folder_name: str) -> tuple[str, Model, Model]:
    """The task's name, and the model to learn it in: before Algorithm 2, and after."""
    name = checked_name(folder_name if settings.name is None else settings.name)
    if versions:
        model = versions[-1].model
        _check_unchanged(model, settings)
    elif settings.extend or settings.replace:
        raise InputError(f"There is no store, so no task {name!r} to change. Check --store, or learn it as a new task.")
    else:
        model = _new_model(settings)

    if settings.extend or settings.replace:
        require_frozen(model, "--extend" if settings.extend else "--replace")
        task = model.task(name)
        if settings.replace:  # an empty task keeps its place in the order, and the user's threshold
            model = model.with_task(Task(name, task.output, (), threshold=task.threshold)).drop_unused_layers()
    elif any(task.name == name for task in model.tasks):
        ways = "Add to it with --extend, learn it anew with --replace, or give" if _frozen(model) else "Give"
        raise InputError(f"Task {name!r} is already learned. {ways} this one another --name.")
    grows = _frozen(model) and not settings.extend
    return name, model, capacity.expand(model, settings.tau) if grows else model


def output_for(name: str, versions: Sequence[Version]) -> str:
    """An output's name stands for one task in all versions, which is how `forget` finds it after a `rename`."""
    current = versions[-1].model.tasks if versions else ()
    if same := [task.output for task in current if task.name == name]:
        return same[0]
    others = [task.output for version in versions for task in version.model.tasks if task.name != name]
    return output_name(name, [*others, *(task.output for task in current)])


def require_frozen(model: Model, what: str) -> None:
    if not _frozen(model):
        raise InputError(
            f"{what} does not apply to a {model.method} store: its tasks share weights that move, and have no "
            "Gaussian heads. Use `edge-secl rollback` to undo a task, or a store with --method secl."
        )


def _frozen(model: Model) -> bool:
    return METHODS[model.method].frozen


def _new_model(settings: Settings) -> Model:
    name = settings.method or "secl"
    method = METHODS[name]
    suited = method.trunks or [trunk for trunk in catalog.NAMES if trunk != resnet.SCRATCH]
    trunk = settings.trunk or suited[0]
    refusal = InputError(f"--method {name} cannot use --trunk {trunk}. Choose from {', '.join(suited)}.")
    if trunk in catalog.NAMES and trunk not in suited:  # before any download
        raise refusal
    model = catalog.new_model(trunk, settings.size, name, method.frozen, settings.seed)
    if method.trunks and model.trunk.name not in method.trunks:
        raise refusal
    return replace(model, view=replace(model.view, pixel_max=settings.pixel_max or model.view.pixel_max))


def _check_unchanged(model: Model, settings: Settings) -> None:
    asked = {"size": settings.size, "method": settings.method, "pixel_max": settings.pixel_max, "trunk": settings.trunk}
    if settings.trunk and settings.trunk not in catalog.NAMES:
        same = file_digest(catalog.weights_file(settings.trunk)) == model.trunk.fingerprint
        asked["trunk"] = None if same else settings.trunk
    stored = {**vars(model.view), "trunk": model.trunk.name, "method": model.method}
    for option, value in asked.items():
        if value not in (None, stored[option]):
            flag = "--" + option.replace("_", "-")
            raise InputError(
                f"This store's first task set {flag} to {stored[option]}, and {value} differs. "
                f"Leave {flag} out, or start another store with --store."
            )
