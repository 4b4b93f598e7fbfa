"""A pass mark that is chosen by eye, as the page does it: what each mark would cost, and setting one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from edge_secl.api.editing import StorePath, changing
from edge_secl.errors import InputError, OutdatedError
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.good import good_classes
from edge_secl.kinds.identity import model_hash
from edge_secl.kinds.kind import kind_named
from edge_secl.learning.validation import require_frozen
from edge_secl.model.pass_mark import PassMark, Tuning
from edge_secl.model.structure import Task
from edge_secl.store.versions import Verb

SCORES = 2 ** (np.arange(-24, 25) / 24)  # the marks that are offered for a kind whose present mark scores 1
LOG_ODDS = np.arange(-14, 15) / 2  # and for one whose score is the log-odds of a bad class
Tried = tuple[str, Prediction]  # a part's true class, and the task's answer for it


class Trade(NamedTuple):
    """What one pass mark does to the parts that were tried."""

    mark: float
    rejected: int  # of the good ones
    missed: int  # of the bad ones
    expected_rejected: float | None  # the share of all good parts, where the task has an estimate of its own


def with_good(task: Task, good: Sequence[str]) -> Task:
    """The task with a pass mark for these classes. A kind whose classes are fixed has its own."""
    if kind_named(task.kind).counts:
        raise InputError(f"{task.name!r} finds objects, so its counts are its verdict. Give the counts to expect.")
    if kind_named(task.kind).classes:
        return task
    if not good or len(names := good_classes(task.classes, good)) == len(task.classes):
        raise InputError("A pass mark needs a good class and a bad one. Choose some classes as good, but not all.")
    value = task.pass_mark.value if task.pass_mark else 0.0
    return replace(task, pass_mark=PassMark(tuple(sorted(map(task.classes.index, names))), value))


def trades(task: Task, tried: Sequence[Tried]) -> dict[str, Any]:
    """For a task that `with_good` gave: marks from the strictest on, and the one that it has `now`."""
    assert task.pass_mark is not None
    kind, (good, bad) = kind_named(task.kind), _scores(task, tried)
    now, offered = (1.0, SCORES) if kind.classes else (task.pass_mark.value, LOG_ODDS)
    seen = np.unique([score for score in (*good, *bad) if math.isfinite(score)])
    marks = np.unique([now, *offered, *((seen[1:] + seen[:-1]) / 2)]).tolist()
    rows = [
        Trade(mark, *_errors(good, bad, mark), kind.status(kind.with_pass_mark(task, mark)).get("expected_rejected"))
        for mark in marks
    ]
    return {"now": now, "good_images": len(good), "bad_images": len(bad), "trades": [row._asdict() for row in rows]}


def set_pass_mark(
    name: str, mark: float, store: StorePath = None, *, model: str, good: Sequence[str], tried: Sequence[Tried]
) -> dict[str, Any]:
    """`mark` is one of those that `trades` gave while the task had the hash `model`."""
    with changing(store) as (target, contents):
        require_frozen(contents, "A pass mark")
        task, view = contents.task(name), contents.model_of(name)
        if model_hash(view, task) != model:
            raise OutdatedError(f"{name!r} has changed since these figures were shown. Look at them again.")
        kind, task = kind_named(task.kind), with_good(task, good)
        if not math.isfinite(mark) or (kind.classes and mark <= 0):
            raise InputError(f"A pass mark cannot be {mark}. Choose one of those that are offered.")
        passing, bad = _scores(task, tried)
        (rejected, missed), task = _errors(passing, bad, mark), kind.with_pass_mark(task, mark)
        share = rejected / len(passing) if len(passing) else kind.status(task).get("expected_rejected") or 0.0
        tuning = Tuning("false_reject", share, len(bad), missed, len(passing), rejected, model_hash(view, task))
        assert task.pass_mark is not None
        task = replace(task, pass_mark=replace(task.pass_mark, tuning=tuning))
        version = target.commit(contents.with_task(task), Verb.TUNE, name).version
    return {"task": name, "rejected": rejected, "missed": missed, "model": tuning.model, "version": version}


def _scores(task: Task, tried: Sequence[Tried]) -> tuple[np.ndarray, np.ndarray]:
    """Of the good parts, and of the bad ones. An unknown part fails at any mark."""
    assert task.pass_mark is not None
    good = {task.classes[class_id] for class_id in task.pass_mark.good}

    def score(answer: Prediction) -> float:
        if answer.unknown or "score" in vars(answer):
            return math.inf if answer.unknown else vars(answer)["score"]
        sides = [sum(x for name, x in answer.probabilities.items() if (name in good) == side) for side in (False, True)]
        return math.log(sides[0] + 1e-300) - math.log(sides[1] + 1e-300)

    scores, is_good = np.array([score(x) for _, x in tried]), np.array([label in good for label, _ in tried], bool)
    return scores[is_good], scores[~is_good]


def _errors(good: np.ndarray, bad: np.ndarray, mark: float) -> tuple[int, int]:
    return int((good > mark).sum()), int((bad <= mark).sum())
