"""`eval`: a model's answers on a labelled folder."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from edge_secl.api import sheets
from edge_secl.api.defect_figures import DefectFigures
from edge_secl.core.framing import Box
from edge_secl.core.names import natural_order, normal_name, task_index
from edge_secl.core.progress import Progress, silent
from edge_secl.data.listing import Listing, Sample, list_task
from edge_secl.errors import ImageError, InputError
from edge_secl.inference import heatmaps
from edge_secl.inference.answers import DefectPrediction
from edge_secl.inference.predictor import BoxLike, Prediction, Predictor
from edge_secl.learning import good_parts
from edge_secl.store import Store
from edge_secl.tasks.defect.scoring import DEFECT, GOOD
from edge_secl.tasks.metrics import calibration_error, score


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

    `output` is where to write a contact sheet of the mistakes. For a defect task, `good` names the folder's classes
    that should pass, where they have no usual name; every other is a kind of flaw.
    """
    if route and name is not None:
        raise InputError("--route gives the model no task, and --name gives it one. Pass one of the two.")
    sheet = None if output is None else sheets.checked_path(output, Store(store))
    predictor, listing = Predictor(store, threads=1), list_task(task_dir, labels, videos=videos)
    expected = listing.name if name is None else normal_name(name)
    if not route:
        if name is None and expected not in predictor.tasks and predictor.tasks:
            tasks = ", ".join(predictor.tasks)
            raise InputError(
                f"No task is named {expected!r}, like the folder. Give --route, or --name with one of: {tasks}."
            )
        task_index(list(predictor.tasks), expected)
    split, samples, warnings = chosen_split(listing)

    figures, passing = None, set()
    if expected in predictor.tasks and predictor.entries[expected]["kind"] == "defect":
        passing = _passing(listing, good, warnings)
        figures = DefectFigures(passing, listing)
        listing = good_parts.with_masks_expected(listing)
    elif good:
        raise InputError("--good belongs to a defect task, and this is none. Leave it out.")

    skipped, answers = dict(listing.skipped), []
    sources, task = (sample.source for sample in samples), None if route else expected
    results = predictor.predict_each(sources, task, region=region, heatmap=bool(figures))
    for done, (sample, (source, answer)) in enumerate(zip(samples, results, strict=True), 1):
        if isinstance(answer, ImageError):
            skipped[str(source)] = str(answer)
        else:
            as_part = GOOD if sample.label in passing else DEFECT
            answers.append(_Scored(sample, as_part if figures else sample.label, answer))
            if figures and isinstance(answer, DefectPrediction) and answer.task == expected:
                figures.add(sample, answer)
        progress("Predicting", done, len(samples))
    if not answers:
        raise InputError(f"None of the {len(samples)} images could be read. The first: {next(iter(skipped.items()))}")

    known, truths = predictor.tasks.get(expected, []), [answer.truth for answer in answers]
    learned = {label for classes in predictor.tasks.values() for label in classes} if route else set(known)
    if strangers := sorted(set(truths) - learned, key=natural_order):
        warnings.append(f"These classes were never learned, so their images count as wrong: {', '.join(strangers)}.")
    classes = [*known, *sorted({*truths, *(a.label for a in answers)} - set(known), key=natural_order)]
    ids = {label: i for i, label in enumerate(classes)}
    truth, predicted = np.array([ids[label] for label in truths]), np.array([ids[a.label] for a in answers])
    result = {"task": expected if known else None, "split": split, **score(classes, truth, predicted)}
    result["calibration_error"] = calibration_error(np.array([a.confidence for a in answers]), truth == predicted)
    result["unknown_rate"] = (
        None if answers[0].unknown is None else sum(bool(a.unknown) for a in answers) / len(answers)
    )
    if figures:
        result |= figures.result()
        skipped |= figures.skipped
    if route:
        routed = Counter(answer.task for answer in answers if answer.task)
        result["routed"] = dict(routed.most_common())
        result["routing_accuracy"] = routed[expected] / len(answers) if known and routed else None
    wrong = sorted((a for a in answers if a.label != a.truth), key=lambda answer: -answer.confidence)
    result["mistakes"] = [
        {"path": str(a.sample.source), "label": a.sample.label, "suggested": a.label, "confidence": a.confidence}
        for a in wrong
    ]
    if sheet:
        note = f"{len(wrong)} of {len(answers)} images ({split}) got another label than theirs, the surest first."
        cards = [_card(answer, predictor, region) for answer in wrong]
        sheets.write_sheet(sheet, Store(store), f"Mistakes in {listing.name}", [note, *warnings], cards)
    return result | {
        "version": predictor.version,
        "skipped": list(skipped),
        "skip_reasons": skipped,
        "warnings": warnings,
    }


class _Scored:
    """A prediction without its probabilities, which for many classes and images would fill the memory."""

    def __init__(self, sample: Sample, truth: str, answer: Prediction) -> None:
        self.sample, self.truth, self.task, self.label = sample, truth, answer.task, answer.label
        self.confidence, self.unknown = answer.confidence, answer.unknown
        self.score = answer.score if isinstance(answer, DefectPrediction) else None
        if self.score is not None and answer.verdict == "fail":  # an unknown part too
            self.label = DEFECT


def _passing(listing: Listing, good: str | Sequence[str] | None, warnings: list[str]) -> set[str]:
    """A folder may well hold bad parts alone."""
    labels = {sample.label for sample in listing.samples}
    if not good and not good_parts.usually_good(labels):
        warnings.append("No class is called good, so every image counts as a bad part. If some are good, give --good.")
        return set()
    return good_parts.good_classes(labels, good, listing.name)


def _card(answer: _Scored, predictor: Predictor, region: BoxLike | None) -> sheets.Card:
    view, source = predictor.views_for(answer.task)[0], answer.sample.source
    if answer.score is not None:
        return _defect_card(answer, predictor, region)
    framing = replace(view.framing, region=view.region(answer.task) if region is None else Box.parse(region))
    sureness = f"{answer.confidence:.0%}" + (", unknown" if answer.unknown else "")
    facts = {"Labelled": answer.sample.label, "Taken for": f"{answer.label} ({sureness})"}
    return sheets.Card(str(source), partial(sheets.thumbnail, source, framing), facts)


def _defect_card(answer: _Scored, predictor: Predictor, region: BoxLike | None) -> sheets.Card:
    source = answer.sample.source

    def picture() -> Image.Image:
        again = predictor.predict(source, answer.task, region=region, heatmap=True)  # maps are too many to keep
        assert isinstance(again, DefectPrediction)
        return heatmaps.draw(source, again, predictor.views_for(answer.task)[0].framing, sheets.SIDE)

    mistake = "False alarm" if answer.label == DEFECT else "Missed"
    score = f"score {answer.score:.2f}" + (", unknown" if answer.unknown else "")
    return sheets.Card(str(source), picture, {"Labelled": answer.sample.label, mistake: score})


def chosen_split(listing: Listing) -> tuple[str, list[Sample], list[str]]:
    for split in ("test", "val"):
        if samples := [sample for sample in listing.samples if sample.split == split]:
            caveat = ["There is no test split, so val was scored; `learn` chose its head on those."]
            return split, samples, [*listing.warnings, *(caveat if split == "val" else [])]
    caveat = ["There is no test or val split, so every image was scored. If the task learned them, this flatters it."]
    return "all", listing.samples, [*listing.warnings, *caveat]
