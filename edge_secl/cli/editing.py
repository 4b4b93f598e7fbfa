"""`rename`, `threshold`, `rollback`, `forget` and `merge`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import edge_secl
from edge_secl.cli.options import CheckOption, JsonOption, StoreOption
from edge_secl.cli.output import print_caveats, print_json, say

TaskArgument = Annotated[str, Argument(metavar="TASK", help="The task's name.")]
IDS_MOVE = "The ids of later classes move down by one."


def _report(result: dict[str, Any], as_json: bool, text: str) -> None:
    if as_json:
        print_json(result)
    else:
        say(f"{text} The store is at version {result['version']}.")


def rename(
    old: Annotated[str, Argument(metavar="OLD", help="The name of the task, or with --task of the class.")],
    new: Annotated[str, Argument(metavar="NEW", help="Its new name.")],
    task: Annotated[str | None, Option(metavar="NAME", help="Rename a class of this task.")] = None,
    join: Annotated[bool, Option("--join", help="Join the class OLD to NEW, which is a class already.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rename a task or a class, or join two classes.

    The ONNX file's output names stay as they are. So do the class ids, unless two classes are joined.
    """
    result = edge_secl.rename(old, new, store, task=task, join=join)
    what = f"class {old} of {result['task']}" if result["task"] else f"task {old}"
    _report(result, as_json, f"Joined {what} to {new}. {IDS_MOVE}" if join else f"Renamed {what} to {new}.")


def threshold(
    task: TaskArgument,
    value: Annotated[float, Argument(help="1 is what `learn` chose. Above 1, fewer images are unknown; below, more.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set how unlike a task's pictures an image must be for the answer to be "unknown"."""
    _report(edge_secl.set_threshold(task, value, store), as_json, f"Set the threshold of {task} to {value:g}.")


def rollback(
    version: Annotated[
        str | None, Argument(help="A number or name that `status` lists. [default: the one before]")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Go back to an earlier version of the store."""
    result = edge_secl.rollback(version, store)
    _report(result, as_json, f"Restored version {result['restored']}: {', '.join(result['tasks']) or 'no task'}.")


def forget(
    task: TaskArgument,
    label: Annotated[str | None, Option("--class", metavar="CLASS", help="Forget only this class of it.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a task, or one of its classes, for good.

    It goes from every version of the store, so `rollback` cannot bring it back.
    """
    result = edge_secl.forget(task, store, label=label)
    if label is not None:
        return _report(result, as_json, f"Forgot the class {label} of {task} in every version. {IDS_MOVE}")
    remains = " ".join(
        f"Some layers that it trained stay in the model, because {', '.join(part['read_by'])} of version "
        f"{part['version']} cannot answer without them."
        for part in result["remains"]
    )
    _report(result, as_json, f"Forgot {task} in every version. {remains or 'Nothing that it learned remains.'}")


def merge(
    other: Annotated[Path, Argument(metavar="OTHER_STORE", help="The store that has the task.")],
    task: Annotated[str, Option(metavar="NAME", help="The task, as that store calls it.")],
    name: Annotated[str | None, Option(help="Its name here. [default: the same]")] = None,
    replace: Annotated[
        bool, Option("--replace", help="Replace this store's copy of the task with the other's, pass mark and all.")
    ] = False,
    check: CheckOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy a task from another store, or bring in the lessons that it was given there.

    A lesson that was taken back in the other store is taken back here too.
    """
    result = edge_secl.merge(other, task, store, name=name, replace=replace, check=check)
    if result["copied"]:
        text = f"Copied {result['task']} from {other}."
    elif result["changed"]:
        text = f"Merged the other copy's lessons into {result['task']}; images gained: {result['images']}."
        text += f" These lessons were taken back there, and now here too: {', '.join(result['undone'])}." * bool(
            result["undone"]
        )
    else:
        text = f"{result['task']} already has every lesson of the other copy."
    _report(result, as_json, text)
    print_caveats(result["warnings"], {})
