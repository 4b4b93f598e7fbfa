"""What a task that is learned anew keeps of the one that it replaces."""

from dataclasses import replace

from edge_secl.core.names import some
from edge_secl.errors import InputError
from edge_secl.kinds.fitting import Fitted
from edge_secl.kinds.good import carried_over, require_both_sides
from edge_secl.model.structure import Task


def successor(old: Task, new: Task, objects: tuple[str, ...] = ()) -> Task:
    """`new`, which is not learned yet, with the threshold and the pass mark of `old`.

    It is refused if the pass mark would be lost. `objects` are the classes of its boxes, if it has any.
    """
    new = replace(new, threshold=old.threshold)
    if old.pass_mark is None:
        return new
    if old.kind != new.kind:
        raise InputError(
            f"{old.name!r} is a {old.kind} task, and as a {new.kind} task it would lose its pass mark. Give --kind "
            f"{old.kind} or another --name, or run `edge-secl forget` on it first."
        )
    if old.pass_mark.expected:
        if lost := [x.label for x in old.pass_mark.expected if x.label not in objects]:
            raise InputError(
                f"{old.name!r} expects a count of {some(lost)}, which these pictures have no box of. Add some, or "
                "first change that with `edge-secl tune --expect`."
            )
        return replace(new, pass_mark=old.pass_mark)
    mark = carried_over(old, new.classes)
    assert mark is not None
    mark = replace(mark, tuning=mark.tuning and replace(mark.tuning, model=""))
    new = replace(new, pass_mark=mark)
    require_both_sides(new)
    return new


def notes(task: Task, fitted: Fitted) -> list[str]:
    """What the user should know of a task that `successor` made."""
    if (task.pass_mark and task.pass_mark.tuning) or fitted.kept_mark:
        return [f"The pass mark of {task.name!r} is kept, and is due to be checked again. Run `edge-secl tune`."]
    return []
