"""`eval`: a model's answers on a labelled folder."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from PIL import Image

from edge_secl.api import flattery, labelled, sheets
from edge_secl.core.framing import Box
from edge_secl.core.names import natural_order
from edge_secl.core.progress import Progress, silent
from edge_secl.errors import InputError
from edge_secl.inference.predictor import BoxLike, Predictor
from edge_secl.kinds.kind import kind_named
from edge_secl.kinds.scores import Mistake
from edge_secl.kinds.verdict_scores import VerdictScores
from edge_secl.settings import Settings
from edge_secl.store import Store


def evaluate(
    task_dir: str | os.PathLike[str],
    store: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    videos: bool = False,
    good: str | Sequence[str] | None = None,
    route: bool = False,
    region: BoxLike | None = None,
    output: str | os.PathLike[str] | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Score `test`, else `val`, else everything. With `route` the model is given no task. Returns `eval --json`.

    `output` is where to write a contact sheet of the mistakes. For a task that learned from good parts alone, `good`
    names the folder's classes that should pass, where they have no usual name; every other is a kind of flaw.
    """
    if route and name is not None:
        raise InputError("--route gives the model no task, and --name gives it one. Pass one of the two.")
    sheet = None if output is None else sheets.checked_path(output, Store(store))
    predictor, box = Predictor(store, threads=1), None if region is None else Box.parse(region)
    kinds = {task: entry["kind"] for task, entry in predictor.entries.items()}
    task, listing = labelled.listed(task_dir, Settings(name=name, labels=labels, videos=videos), kinds)
    if not route:
        labelled.require_task(task, list(kinds), name is not None, "--route, or ")
    split, samples = labelled.chosen_split(listing)
    warnings = [*listing.warnings, *flattery.warnings(Store(store), task if task in kinds else None, split, samples)]
    kind, known = kind_named(kinds.get(task)), predictor.tasks.get(task, [])
    scores = kind.scores(task, known, listing, [good] if isinstance(good, str) else good or ())
    verdicts = VerdictScores(task, scores.good if kind.classes or not known else predictor.entries[task]["good"] or ())

    answer = partial(predictor.predict, task=None if route else task, region=box, heatmap=True)
    routed, met = Counter[str | None](), set()
    for sample, found in labelled.tried(samples, answer, scores.skipped, progress):
        scores.add(sample, found)
        routed[found.task] += 1
        verdicts.add(scores.class_of(sample), found)
        met.add(sample.label)
    count = routed.total()

    figures = scores.result()
    warnings += scores.warnings
    learned = {label for classes in predictor.tasks.values() for label in classes} if route else set(known)
    if not kind.classes and (strangers := sorted(met - learned, key=natural_order)):
        warnings.append(f"These classes were never learned, so their images count as wrong: {', '.join(strangers)}.")
    result = {"task": task if task in kinds else None, "kind": kinds.get(task), "split": split, "images": count}
    result |= {"mistakes": [], **figures, **verdicts.result()}
    if route:
        result["routed"] = {to: pictures for to, pictures in routed.most_common() if to}
        result["routing_accuracy"] = routed[task] / count if known and result["routed"] else None
    if sheet:
        wrong = scores.mistakes()
        note = f"{len(wrong)} of {count} images ({split}) {scores.sheet_note}"
        cards = [sheets.Card(str(x.sample.source), partial(_picture, x, predictor, box), x.caption) for x in wrong]
        sheets.write_sheet(sheet, Store(store), f"Mistakes in {listing.name}", [note, *warnings], cards)
    caveats = {"skipped": list(scores.skipped), "skip_reasons": scores.skipped, "warnings": warnings}
    return result | {"version": predictor.version} | caveats


def _picture(mistake: Mistake, predictor: Predictor, box: Box | None) -> Image.Image:
    """A mistake's picture for the contact sheet: with the answer drawn on it, or else just what the task saw.

    The answer is computed again, because keeping every picture's heat map would take too much memory.
    """
    source, view = mistake.sample.source, predictor.views_for(mistake.task)[0]
    if mistake.drawn:
        return mistake.drawn(view.framing, sheets.SIDE)
    drawn = predictor.predict(source, mistake.task, region=box, heatmap=True).drawn(source, view.framing, sheets.SIDE)
    return drawn or sheets.thumbnail(source, replace(view.framing, region=box or view.region(mistake.task)))
