"""`tune`: set a task's pass mark from a labelled folder."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_secl.api import flattery, labelled
from edge_secl.api.expecting import expect_counts
from edge_secl.core.framing import Box
from edge_secl.core.names import natural_order, some
from edge_secl.core.progress import Progress, silent
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.listing import Listing, Source
from edge_secl.errors import InputError, StoreError
from edge_secl.inference.predictor import BoxLike
from edge_secl.inference.runner import Runner
from edge_secl.kinds import tuning
from edge_secl.kinds.good import good_classes
from edge_secl.kinds.graph import build_graph
from edge_secl.kinds.identity import model_hash
from edge_secl.kinds.kind import kind_named
from edge_secl.kinds.verdict import score_value
from edge_secl.learning.validation import name_for, require_frozen
from edge_secl.model.pass_mark import Goal, PassMark, Tuning
from edge_secl.model.session import CPU
from edge_secl.model.structure import Model, Task
from edge_secl.settings import Settings
from edge_secl.store import Store
from edge_secl.store.versions import Verb

TRADED = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3)  # other goals, whose results are shown for comparison


def tune(
    task_dir: str | os.PathLike[str] | None = None,
    store: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    good: str | Sequence[str] = (),
    miss: float | None = None,
    false_reject: float | None = None,
    expect: str | Sequence[str] = (),
    labels: str | os.PathLike[str] | None = None,
    videos: bool = False,
    region: BoxLike | None = None,
    dry_run: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Miss at most a share of bad parts, or reject at most a share of good ones. Returns `tune --json`.

    `good` names the classes that should pass; all others are bad. It scores what `evaluate` does, but never `train`.
    A task that finds objects needs no folder, but the counts to `expect`, such as "screw=4" or "nut=1..3".
    """
    if expect:
        if good or region or miss is not None or false_reject is not None:
            raise InputError(
                "--expect sets the verdict by itself. Leave out --good, --region, --miss and --false-reject."
            )
        name = name_for(task_dir, Settings(name=name)) if task_dir else name
        return expect_counts(store, name, [expect] if isinstance(expect, str) else expect, dry_run)
    if task_dir is None:
        raise InputError("Give --task-dir a labelled folder. For a task that finds objects, give --expect screw=4.")
    goal, share = _goal(miss, false_reject)
    target = Store(store)
    contents = target.contents()
    require_frozen(contents, "tune")
    kinds = {task.name: task.kind for task in contents.tasks}
    if kind_named(kinds.get(name_for(task_dir, Settings(name=name)))).counts:
        raise InputError("This task finds objects, so its counts are its verdict. Give those, as in --expect screw=4.")
    named, listing = labelled.listed(task_dir, Settings(name=name, labels=labels, videos=videos), kinds)
    labelled.require_task(named, contents.order, name is not None)
    model, task, skipped = contents.model_of(named), contents.task(named), dict(listing.skipped)
    split, samples = labelled.chosen_split(listing)
    warnings = [*listing.warnings, *flattery.warnings(target, task.name, split, samples)]
    if split == "all" and listing.has_splits:
        raise InputError(
            f"{task_dir} has only a train split, and a pass mark set on images that were learned does not hold for new "
            "ones. Add a test or val split, or give --task-dir a folder of other images, with a folder for each class."
        )
    good_names, marked = _with_good(task, listing, [good] if isinstance(good, str) else good)
    _require_parts(goal, np.array([sample.label in good_names for sample in samples]), good_names, split)

    score = scorer(model, marked, None if region is None else Box.parse(region))
    found = list(labelled.tried(samples, score, skipped, progress))
    read, scores = [sample.label for sample, _ in found], np.array([value for _, value in found])
    is_good = np.array([label in good_names for label in read])
    _require_parts(goal, is_good, good_names, split)
    if np.isinf(scores).all():
        raise InputError(f"Every image is unknown to {task.name!r}, and so fails. Check --name and --task-dir.")
    bad, passing = scores[~is_good], scores[is_good]
    choice = tuning.choose(bad, passing, goal, share)

    if not kind_named(task.kind).classes and (new := sorted(set(read) - set(task.classes), key=natural_order)):
        warnings.append(f"These classes were never learned, and their images count as bad parts: {some(new)}.")
    warnings += _doubts(goal, share, choice, bad, passing, task.name)
    tuned = kind_named(task.kind).with_pass_mark(marked, choice.mark)
    assert tuned.pass_mark is not None
    counts = Tuning(goal, share, len(bad), choice.missed, len(passing), choice.rejected, model_hash(model, tuned))
    tuned = replace(tuned, pass_mark=replace(tuned.pass_mark, tuning=counts))
    version = contents.version if dry_run else _commit(target, model, tuned, choice.mark)

    # Shares that lead to the same mark are shown once: the one asked for, or else the least.
    asked = {tuning.choose(bad, passing, goal, each): each for each in (*reversed(TRADED), share)}
    return {
        "task": task.name,
        "split": split,
        "good": good_names,
        "goal": goal,
        **_measured(share, choice, len(bad), len(passing)),
        "bad_images": len(bad),
        "good_images": len(passing),
        "good_unknown": int(np.isinf(passing).sum()),
        "too_small": len(bad if goal == "miss" else passing) < tuning.parts_needed(share),
        "trade": [
            _measured(asked[other], other, len(bad), len(passing)) for other in sorted(asked, key=asked.__getitem__)
        ],
        "model": counts.model,
        "version": version,
        "dry_run": dry_run,
        "skipped": list(skipped),
        "skip_reasons": skipped,
        "warnings": warnings,
    }


def scorer(model: Model, task: Task, region: Box | None) -> Callable[[Source], float]:
    """A function that gives the score of a picture, which the pass mark is compared with. Unknown is infinite."""
    view = Runner(build_graph(model.with_task(task)), model.file, model.version, 1, CPU)
    framing = replace(view.framing, region=region or task.region)
    outputs = tuple(filter(None, [score_value(task), view.entries[task.name]["novelty"]]))

    def score(source: Source) -> float:
        value, *novelty = view.session(*outputs)(view.trunk({"image": load_pixels(source, framing)[None]})).values()
        return math.inf if novelty and novelty[0].item() > task.threshold else value.item()

    return score


def _goal(miss: float | None, false_reject: float | None) -> tuple[Goal, float]:
    given: dict[Goal, float | None] = {"miss": miss, "false_reject": false_reject}
    goals = [(goal, share) for goal, share in given.items() if share is not None]
    if len(goals) != 1:
        raise InputError(
            "Give one of --miss, the share of bad parts that may pass, and --false-reject, the share of good parts "
            "that may fail. The other follows from it."
        )
    goal, share = goals[0]
    if not 0 < share < 1:
        raise InputError(f"--{goal.replace('_', '-')} cannot be {share:g}. Give a share between 0 and 1: 0.05 for 5%.")
    return goal, float(share)


def _with_good(task: Task, listing: Listing, given: Sequence[str]) -> tuple[list[str], Task]:
    """The folder's good classes, and the task with a provisional pass mark, without which its graph has no score."""
    if kind_named(task.kind).classes:  # this kind has fixed classes, which are not the folder's
        return good_classes({sample.label for sample in listing.samples}, given), task
    choices, marked = task.classes, task.pass_mark.good if task.pass_mark else ()
    names = good_classes(choices, given or [choices[class_id] for class_id in marked])
    if len(names) == len(choices):
        raise InputError(f"With every class of {task.name!r} good, no part is bad. Leave one out of --good.")
    return names, replace(task, pass_mark=PassMark(tuple(sorted(map(choices.index, names))), 0.0))


def _require_parts(goal: Goal, is_good: np.ndarray, good_names: list[str], split: str) -> None:
    where = "The folder" if split == "all" else f"The folder's {split} split"
    if goal == "miss" and is_good.all():
        raise InputError(f"{where} has no bad part to miss. Add some, or give --false-reject.")
    if goal == "false_reject" and not is_good.any():
        raise InputError(f"{where} has no image of {some(good_names)} to reject. Add some, or give --miss.")


def _doubts(goal: Goal, share: float, choice: tuning.Choice, bad: np.ndarray, good: np.ndarray, task: str) -> list[str]:
    sort, parts, errors = ("bad", bad, choice.missed) if goal == "miss" else ("good", good, choice.rejected)
    doubts, unknown = [], int(np.isinf(good).sum())
    if len(parts) < tuning.parts_needed(share):
        doubts.append(
            f"The folder is too small to show {100 * share:g}%: that takes {tuning.parts_needed(share)} {sort} parts, "
            f"and it has {len(parts)}. The true share may be as high as {tuning.interval(errors, len(parts))[1]:.1%}."
        )
    if goal == "false_reject" and unknown > share * len(good):
        doubts.append(
            f"No pass mark reaches {100 * share:g}%: {unknown} of the {len(good)} good parts are unknown, and an "
            f"unknown image fails. Teach those, or raise the `edge-secl threshold` of {task!r}, and tune again."
        )
    if choice.rejected > len(good) / 2 or choice.missed > len(bad) / 2:
        most = "rejects most good" if choice.rejected > len(good) / 2 else "misses most bad"
        doubts.append(f"This pass mark {most} parts. Ask for a larger share, or teach the task its mistakes.")
    return doubts


def _measured(share: float, choice: tuning.Choice, bad: int, good: int) -> dict[str, Any]:
    """One pass mark's figures, as JSON. A share is None if there were no parts to measure it on."""
    return {
        "asked": share,
        "pass_mark": choice.mark,
        "missed": choice.missed,
        "miss": choice.missed / bad if bad else None,
        "miss_interval": list(tuning.interval(choice.missed, bad)),
        "rejected": choice.rejected,
        "false_reject": choice.rejected / good if good else None,
        "false_reject_interval": list(tuning.interval(choice.rejected, good)),
    }


def _commit(store: Store, scored: Model, tuned: Task, score: float) -> int:
    """Store the pass mark, unless the task has changed meanwhile.

    The store was not locked while the images were scored, so that a service could go on teaching other tasks.
    """
    name = tuned.name
    with store.writing():
        contents = store.contents()
        now, then = contents.task(name), scored.task(name)
        if now.classes != then.classes or model_hash(contents.model_of(name), now) != model_hash(scored, then):
            raise StoreError(f"{name!r} changed while it was being tuned. Run this again.")
        # The mark goes onto the current task, not `tuned`. Lessons may have been folded in meanwhile, which leaves the
        # hash unchanged but deletes tensors that `tuned` refers to.
        now = kind_named(now.kind).with_pass_mark(replace(now, pass_mark=tuned.pass_mark), score)
        return store.commit(contents.with_task(replace(now, pass_mark=tuned.pass_mark)), Verb.TUNE, name).version
