"""`tune`: set a task's pass mark from a labelled folder."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_secl.api.evaluation import chosen_split
from edge_secl.core.framing import Box
from edge_secl.core.names import natural_order, normal_name, some
from edge_secl.core.progress import Progress, silent
from edge_secl.core.threads import cores, in_parallel
from edge_secl.data.listing import Listing, Sample, list_task
from edge_secl.data.pixels import load_pixels
from edge_secl.errors import ImageError, InputError, StoreError
from edge_secl.inference.predictor import BoxLike
from edge_secl.inference.runner import Runner
from edge_secl.learning.good_parts import GOOD_NAMES, good_classes
from edge_secl.learning.validation import require_frozen
from edge_secl.model.contents import Contents
from edge_secl.model.pass_mark import Goal, PassMark, Tuning
from edge_secl.model.session import CPU
from edge_secl.model.structure import Model, Task
from edge_secl.store import Store
from edge_secl.store.versions import Verb
from edge_secl.tasks import tuning
from edge_secl.tasks.graph import build_graph
from edge_secl.tasks.identity import model_hash
from edge_secl.tasks.kinds import KINDS
from edge_secl.tasks.verdict import score_value

TRADED = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3)  # the other shares that are shown


def tune(
    task_dir: str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    good: str | Sequence[str] = (),
    miss: float | None = None,
    false_reject: float | None = None,
    labels: str | os.PathLike[str] | None = None,
    videos: bool = False,
    region: BoxLike | None = None,
    dry_run: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Miss at most a share of bad parts, or reject at most a share of good ones. Returns `tune --json`.

    `good` names the classes that should pass; all others are bad. It scores what `evaluate` does, but never `train`.
    """
    goal, share = _goal(miss, false_reject)
    target = Store(store)
    contents, listing = target.contents(), list_task(task_dir, labels, videos=videos)
    require_frozen(contents, "tune")
    task = _task(contents, listing, name)
    model = contents.model_of(task.name)
    split, samples, warnings = chosen_split(listing)
    if split == "all" and listing.has_splits:
        raise InputError(
            f"{task_dir} has only a train split, and a pass mark set on images that were learned does not hold for new "
            "ones. Add a test or val split, or give --task-dir a folder of other images, with a folder for each class."
        )
    good_names, marked = _with_good(task, listing, [good] if isinstance(good, str) else good)
    _require_parts(goal, np.array([sample.label in good_names for sample in samples]), good_names, split)

    scores, faults = scores_of(model, marked, samples, None if region is None else Box.parse(region), progress)
    if len(faults) == len(samples):
        raise InputError(f"None of the {len(samples)} images could be read. The first: {next(iter(faults.items()))}")
    read = [sample.label for sample in samples if str(sample.source) not in faults]
    is_good = np.array([label in good_names for label in read])
    _require_parts(goal, is_good, good_names, split)
    if np.isinf(scores).all():
        raise InputError(f"Every image is unknown to {task.name!r}, and so fails. Check --name and --task-dir.")
    bad, passing = scores[~is_good], scores[is_good]
    choice = tuning.choose(bad, passing, goal, share)

    if task.kind == "classes" and (new := sorted(set(read) - set(task.classes), key=natural_order)):
        warnings.append(f"These classes were never learned, and their images count as bad parts: {some(new)}.")
    warnings += _doubts(goal, share, choice, bad, passing, task.name)
    tuned = KINDS[task.kind].with_pass_mark(marked, choice.mark)
    assert tuned.pass_mark is not None
    counts = Tuning(goal, share, len(bad), choice.missed, len(passing), choice.rejected, model_hash(model, tuned))
    tuned = replace(tuned, pass_mark=replace(tuned.pass_mark, tuning=counts))
    version = contents.version if dry_run else _commit(target, model, tuned)

    # Shares that lead to the same mark are shown once: the one asked for, or else the least.
    asked = {tuning.choose(bad, passing, goal, each): each for each in (*reversed(TRADED), share)}
    skipped = listing.skipped | faults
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


def scores_of(
    model: Model, task: Task, samples: Sequence[Sample], region: Box | None, progress: Progress
) -> tuple[np.ndarray, dict[str, str]]:
    """The scores of the images that can be read, infinite for an unknown one; and why the others cannot."""
    view = Runner(build_graph(model.with_task(task)), model.file, model.version, 1, CPU)
    framing = replace(view.framing, region=region or task.region)
    outputs = score_value(task), view.entries[task.name]["novelty"]

    def score(sample: Sample) -> float | ImageError:
        try:
            pixels = load_pixels(sample.source, framing)
        except ImageError as error:
            return error
        value, novelty = view.session(*outputs)(view.trunk({"image": pixels[None]})).values()
        return math.inf if novelty.item() > task.threshold else value.item()

    scores, faults = [], {}
    for done, (sample, found) in enumerate(zip(samples, in_parallel(score, samples, cores()), strict=True), 1):
        if isinstance(found, ImageError):
            faults[str(sample.source)] = str(found)
        else:
            scores.append(found)
        progress("Predicting", done, len(samples))
    return np.array(scores), faults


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


def _task(contents: Contents, listing: Listing, name: str | None) -> Task:
    if name is None and contents.order and listing.name not in contents.order:
        raise InputError(
            f"No task is named {listing.name!r}, like the folder. Give --name: {', '.join(contents.order)}."
        )
    return contents.task(listing.name if name is None else name)


def _with_good(task: Task, listing: Listing, given: Sequence[str]) -> tuple[list[str], Task]:
    """The folder's classes that are good, and the task with a pass mark for those, so that it has a score."""
    if task.kind != "classes":  # its classes are not the folder's
        labels = {sample.label for sample in listing.samples}
        return sorted(good_classes(labels, given, listing.name), key=natural_order), task
    choices, names = task.classes, list(dict.fromkeys(map(normal_name, given)))
    if not names and task.pass_mark:
        names = [choices[class_id] for class_id in task.pass_mark.good]
    names = names or [name for name in choices if name.casefold() in GOOD_NAMES]
    if not names or not set(names) <= set(choices):
        fault = f"There is no class {some(sorted(set(names) - set(choices)))}." if names else "Which parts are good?"
        raise InputError(f"{fault} Give --good for each class that should pass, of: {some(choices, 20)}.")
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
    """A share is None where there is no such part."""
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


def _commit(store: Store, scored: Model, tuned: Task) -> int:
    """The store was not held while the images were scored, so that a service could go on teaching other tasks."""
    name = tuned.name
    with store.writing():
        contents = store.contents()
        now, then = contents.task(name), scored.task(name)
        if now.classes != then.classes or model_hash(contents.model_of(name), now) != model_hash(scored, then):
            raise StoreError(f"{name!r} changed while it was being tuned. Run this again.")
        return store.commit(contents.with_task(tuned), Verb.TUNE, name).version
