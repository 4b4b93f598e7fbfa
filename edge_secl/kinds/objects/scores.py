"""What `eval` makes of the answers of a task of objects."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from edge_secl.core.framing import Box
from edge_secl.core.names import natural_order, some
from edge_secl.core.text import Table, Text, percent
from edge_secl.data.images.outlined import Outlined, outlined
from edge_secl.data.images.pixels import picture_size
from edge_secl.data.labels.boxes.marks import marks_of, within
from edge_secl.data.labels.listing import Listing, Sample
from edge_secl.errors import InputError
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.kind import Entry
from edge_secl.kinds.objects.answers import ObjectsPrediction, box_of, unmet
from edge_secl.kinds.objects.metrics import OVERLAPS, Tally, overlaps
from edge_secl.kinds.scores import LISTED_MISTAKES, Mistake, Scores

GOOD, BAD = "good", "bad"  # a picture is good if its true counts are the expected ones
RIGHT, MISSED, FALSE = (60, 200, 90), (255, 190, 0), (255, 50, 50)
FAULTS = {"missed": "Missed", "false_finds": "False finds", "wrong_class": "Wrong class"}


class BoxScores(Scores):
    sheet_note = "have a mistake, the worst first. Green is right, amber was missed, and red is false or misnamed."

    def __init__(self, task: str, classes: Sequence[str], listing: Listing) -> None:
        super().__init__(listing)
        self._task, self._learned, self.good = task, len(classes), (GOOD,)
        met = {mark.label for sample in listing.samples for mark in marks_of(sample)}
        self._tally = Tally([*classes, *sorted(met.difference(classes), key=natural_order)])
        self._ids = {name: class_id for class_id, name in enumerate(self._tally.classes)}
        self._wrong: list[tuple[dict[str, int], Mistake]] = []
        self._side = GOOD

    def add(self, sample: Sample, answer: Prediction) -> None:
        if not isinstance(answer, ObjectsPrediction) or answer.task != self._task:
            raise InputError(f"{self._task!r} finds objects, and answers only when it is named. Leave --route out.")
        seen = Box(**answer.seen)
        marks = within(marks_of(sample), seen, picture_size(sample.source))
        true_boxes = np.array([mark[1:] for mark in marks]).reshape(-1, 4) * np.tile(seen[2:], 2) + [*seen[:2], 0, 0]
        true_ids = np.array([self._ids[mark.label] for mark in marks], int)
        found = [*answer.objects, *(answer.unsure or [])]
        boxes, ids = np.array([box_of(x) for x in found]).reshape(-1, 4), np.array([x["class_id"] for x in found], int)
        sure = np.arange(len(found)) < len(answer.objects)
        scores = np.array([x["confidence"] for x in found])
        partners = self._tally.add(true_boxes, true_ids, boxes, ids, scores, sure)[sure]

        counts = dict(zip(self._ids, np.bincount(true_ids, minlength=len(self._ids)).tolist(), strict=True))
        self._side = BAD if unmet(counts, answer.expected) else GOOD
        missed, false = np.setdiff1d(np.arange(len(marks)), partners), np.flatnonzero(partners < 0)
        if not (len(missed) or len(false)):
            return
        near = overlaps(true_boxes[missed], boxes[false]) >= OVERLAPS[0]
        misnamed = int(min(near.any(0).sum(), near.any(1).sum()))
        faults = dict(zip(FAULTS, (len(missed) - misnamed, len(false) - misnamed, misnamed), strict=True))
        shown = [Outlined(box_of(found[i]), FALSE, found[i]["label"]) for i in false]
        shown += [Outlined(true_boxes[i].tolist(), MISSED, marks[i].label) for i in missed[~near.any(1)]]
        shown += [Outlined(box_of(found[i]), RIGHT) for i in np.flatnonzero(partners >= 0)]
        caption = {"Found": f"{len(answer.objects)}, where {len(marks)} are labelled"}
        caption |= {FAULTS[key]: str(count) for key, count in faults.items() if count}
        drawn = partial(outlined, sample.source, boxes=shown)
        self._wrong.append((faults, Mistake(sample, answer.task, caption, drawn)))

    def class_of(self, sample: Sample) -> str:
        return self._side

    def result(self) -> dict[str, Any]:
        result = self._tally.result()
        rows = list(result["per_class"].items())
        if new := [name for name, row in rows[self._learned :] if row["objects"]]:
            self.warnings.append(f"These classes were never learned, so their objects count as missed: {some(new)}.")
        result["per_class"] = {name: row for i, (name, row) in enumerate(rows) if i < self._learned or name in new}
        return result | {"mistakes": [{"path": str(x.sample.source), **faults} for faults, x in self._worst_first()]}

    def mistakes(self) -> list[Mistake]:
        return [mistake for _, mistake in self._worst_first()]

    def _worst_first(self) -> list[tuple[dict[str, int], Mistake]]:
        return sorted(self._wrong, key=lambda pair: -sum(pair[0].values()))


def tell_scores(result: Entry, common: Text) -> Text:
    shares = ("precision", "recall", "count_error", "ap50", "ap")
    rows = [(name, x["objects"], *(percent(x[key]) for key in shares)) for name, x in result["per_class"].items()]
    return [
        f"  Recall    {percent(result['recall'])} of the {result['objects']} objects are found",
        f"  Precision {percent(result['precision'])} of the {result['found']} finds are right",
        f"  Counts    are off by {percent(result['count_error'])} of the true number",
        f"  AP50      {percent(result['ap50'])} average precision, for boxes that roughly fit",
        f"  AP        {percent(result['ap'])} when they must also fit more tightly",
        *common,
        "",
        Table(("Class", "Objects", "Precision", "Recall", "Count error", "AP50", "AP"), rows),
    ]


def tell_mistakes(mistakes: Sequence[Entry]) -> Table:
    rows = [(x["path"], *(x[key] for key in FAULTS)) for x in mistakes[:LISTED_MISTAKES]]
    return Table(("Most mistakes", *FAULTS.values()), rows)
