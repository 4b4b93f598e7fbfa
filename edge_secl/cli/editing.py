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
    old: str,
    new: str,
    task: Annotated[str | None, Option(metavar="NAME", help="Rename a class of this task.")] = None,
    join: Annotated[bool, Option("--join", help="NEW is a class already: make the two one.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rename a task or a class. Output names and class ids stay, unless two classes are joined."""
    result = edge_secl.rename(old, new, store, task=task, join=join)
    what = f"class {old} of {result['task']}" if result["task"] else f"task {old}"
    _report(result, as_json, f"Joined {what} to {new}. {IDS_MOVE}" if join else f"Renamed {what} to {new}.")


def threshold(
    task: TaskArgument,
    value: Annotated[float, Argument(help="1 is what validation chose; more calls fewer images unknown.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set the novelty above which a task calls an image unknown."""
    _report(edge_secl.set_threshold(task, value, store), as_json, f"Set the threshold of {task} to {value:g}.")


def rollback(
    version: Annotated[
        str | None, Argument(help="A number or name that `status` lists. [default: the one before]")
    ] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Go back to an earlier version."""
    result = edge_secl.rollback(version, store)
    _report(result, as_json, f"Restored version {result['restored']}: {', '.join(result['tasks']) or 'no task'}.")


def forget(
    task: TaskArgument,
    label: Annotated[str | None, Option("--class", metavar="CLASS", help="Forget only this class of it.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Remove a task, or one of its classes, from every version. This cannot be undone."""
    result = edge_secl.forget(task, store, label=label)
    if label is not None:
        return _report(result, as_json, f"Forgot the class {label} of {task} in every version. {IDS_MOVE}")
    remains = " ".join(
        f"The {part['part']} that it trained ({part['filters']} filters) stays while {', '.join(part['read_by'])} "
        f"of version {part['version']} read it."
        for part in result["remains"]
    )
    _report(result, as_json, f"Forgot {task} in every version. {remains or 'None of its parameters remain.'}")


def merge(
    other: Annotated[Path, Argument(metavar="OTHER_STORE", help="The store that has the task.")],
    task: Annotated[str, Option(metavar="NAME", help="The task, as that store calls it.")],
    name: Annotated[str | None, Option(help="Its name here. [default: the same]")] = None,
    replace: Annotated[bool, Option("--replace", help="Take the other's copy whole, with its pass mark.")] = False,
    check: CheckOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take in what another device taught or took back in its copy of a task, or copy a task that this store lacks."""
    result = edge_secl.merge(other, task, store, name=name, replace=replace, check=check)
    if result["copied"]:
        text = f"Merged {result['task']}, with {result['filters']} filters."
    elif result["changed"]:
        text = f"Merged the other copy's lessons into {result['task']}; images gained: {result['images']}."
        text += f" Taken back there, and so here: {', '.join(result['undone'])}." * bool(result["undone"])
    else:
        text = f"{result['task']} already has every lesson of the other copy."
    _report(result, as_json, text)
    print_caveats(result["warnings"], {})
