"""What a task that is learned anew keeps of the one that it replaces."""

from dataclasses import replace

from edge_secl.errors import InputError
from edge_secl.kinds.fitting import Fitted
from edge_secl.kinds.good import carried_over, require_both_sides
from edge_secl.model.structure import Task


def successor(old: Task, new: Task) -> Task:
    """`new`, not yet learned, with the threshold and the pass mark of `old`; or a refusal, where the mark would go."""
    new = replace(new, threshold=old.threshold)
    if old.pass_mark is None:
        return new
    if old.kind != new.kind:
        raise InputError(
            f"{old.name!r} is a {old.kind} task, and as a {new.kind} task it would lose its pass mark. Give --kind "
            f"{old.kind} or another --name, or run `edge-secl forget` on it first."
        )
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
