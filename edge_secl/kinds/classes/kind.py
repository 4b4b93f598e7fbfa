"""The kind of task that names one of several classes."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from edge_secl.core.framing import Box
from edge_secl.data.labels.listing import Listing
from edge_secl.data.splits.scan import Dataset
from edge_secl.errors import InputError
from edge_secl.kinds.answers import Prediction, one_of
from edge_secl.kinds.classes import editing, heads, intake, merging, nodes, pass_mark, pictures, teaching, wording
from edge_secl.kinds.classes.parameters import Added, Classifier, class_ids_of, rows_of, with_rows
from edge_secl.kinds.classes.refit import ready
from edge_secl.kinds.fitting import Fitted, Fitting
from edge_secl.kinds.gaussian import from_format_2 as gaussian_from_format_2
from edge_secl.kinds.kind import Entry, Kind
from edge_secl.kinds.lesson import Given
from edge_secl.model.ledger import Approved, Ledger, Lesson
from edge_secl.model.structure import Task
from edge_secl.settings import Settings

GROSS = 0.99  # the confidence in a bad class above which a part is plainly bad
TWIN_SHARE, TWINS = 0.04, (18, 96)  # the share of a new task's pictures that get a twin, and the fewest and most
LESSON_TWINS = pictures.SAMPLED


class Classes(Kind):
    parameters, added = Classifier, Added
    trains = True
    work = "learn the classes in one pass, without training any layers"
    next_steps = wording.NEXT_STEPS

    trained_answers = staticmethod(nodes.task_logits)
    calibrated = staticmethod(heads.calibrated)
    teachable = staticmethod(ready)
    merged = staticmethod(merging.merged)
    joined = staticmethod(editing.join)
    forgetting = staticmethod(editing.forgetting)
    with_pass_mark = staticmethod(pass_mark.with_pass_mark)
    add_outputs = staticmethod(nodes.add_outputs)
    add_score = staticmethod(pass_mark.add_score)
    tell_learned = staticmethod(wording.learned)
    tell_scores = staticmethod(wording.scores)

    def from_format_2(self, stored: Entry) -> Entry:
        if not (old := stored.get("lessons")):
            return {"parameters": {"heads": stored["heads"], "rows": None}, "ledger": None}
        bases = [
            x | {"lessons": None, "checksum": int(x["checksum"]), "gaussian": gaussian_from_format_2(x["gaussian"])}
            for x in old["bases"]
        ]
        owners = dict(zip(old["keys"], old["class_ids"], strict=True))
        rows = old | {"owners": owners, "learned": old["learned_rows"], "shifts": None, "bases": bases}
        rows["evidence"] = old | {"lenient": False}
        ledger = vars(Ledger(old["origin"], folded=old["ids"]))
        return {"parameters": {"heads": stored["heads"], "rows": rows}, "ledger": ledger}

    def to_learn(self, listing: Listing, settings: Settings) -> Listing:
        if settings.good:
            raise InputError("--good is not for learning a task of classes. Give it to `edge-secl tune`.")
        return listing

    def doubts(self, data: Dataset) -> list[str]:
        return list(filter(None, [wording.handful(data.counts)]))

    def twins(self, pictures: int, lesson: bool) -> int:
        return LESSON_TWINS if lesson else int(np.clip(TWIN_SHARE * pictures, *TWINS))

    def fit(self, task: Task, job: Fitting) -> Fitted:
        return heads.with_gaussian(task, job)

    def origin(self, task: Task) -> str:
        if task.gaussian is None:
            return secrets.token_hex(16)
        return hashlib.sha256(np.asarray(task.gaussian.means).tobytes()).hexdigest()[:32]

    def lesson(self, approved: Task, current: Task, given: Given) -> tuple[Any, dict[str, int]]:
        return pictures.added_by(current, given, lambda added: teaching.taught(current, [added]))

    def taught(self, approved: Task, lessons: Sequence[Lesson]) -> Task:
        return teaching.taught(approved, [lesson.added for lesson in lessons])

    def taught_further(self, task: Task, lesson: Lesson) -> Task | None:
        return self.taught(task, [lesson]) if teaching.only_adds_classes(task, lesson.added) else None

    def unapplied(self, task: Task, approved: Approved) -> Task:
        return with_rows(super().unapplied(task, approved), owners=rows_of(task).owners)

    def folding(self, after: Task, before: Task, folded: frozenset[int]) -> Task:
        return merging.with_bases(after, merging.base_of(before, folded))

    def admitted(self, task: Task, lessons: tuple[Lesson, ...]) -> tuple[Lesson, ...]:
        return pictures.without_keys(lessons, rows_of(task).forgotten) if task.parameters.rows else lessons

    def harm(self, approved: Task, before: Task, after: Task, given: Given, added: Any) -> str | None:
        good = [before.classes[class_id] for class_id in before.pass_mark.good] if before.pass_mark else []
        for sample, was in zip(given.samples, given.was, strict=False):
            bad = sum(share for name, share in was.probabilities.items() if name not in good)
            if sample.label in good and was.verdict == "fail" and not was.unknown and bad > GROSS:
                return (
                    f"{sample.source} is {bad:.1%} sure to be a bad part ({was.label}), and parts like it would pass."
                )
        return None

    def remarks(self, before: Task, after: Task) -> list[str]:
        alone = f"{after.name!r} has one class so far, so every image gets that label or is unknown."
        return [alone] if len(after.classes) == 1 else []

    def knows_enough(self, task: Task) -> bool:
        return intake.can_judge(task.gaussian)

    def weights(self, task: Task) -> list[Any]:
        tensors = [[[tap.weight for tap in x.taps], x.bias, float(x.scale)] for x in task.parameters.heads]
        return [tensors, class_ids_of(task)]

    def rules(self, task: Task) -> list[Any]:
        return [[tap.reduce for tap in head.taps] for head in task.parameters.heads]

    def answer(self, entry: Entry, values: Mapping[str, np.ndarray], seen: Box, **common: Any) -> Prediction:
        return Prediction(**one_of(entry["classes"], values[entry["output"]]), **common)

    def pictures_by_class(self, task: Task) -> dict[str, int]:
        if task.gaussian is None:
            return {}
        counts = np.bincount(class_ids_of(task), np.asarray(task.gaussian.counts))
        return {name: round(count) for name, count in zip(task.classes, counts.tolist(), strict=True)}

    def figures(self, task: Task, data: Dataset | None) -> dict[str, Any]:
        return {"lopsided": bool(data and wording.handful(data.counts)), **wording.figures(task.record.validation)}

    def status(self, task: Task) -> dict[str, Any]:
        scores = task.record.validation
        return {
            "description": f"Sorts into {len(task.classes)} class{'es' * (len(task.classes) != 1)}",
            "validated": wording.validated(scores),
            "accuracy": scores["accuracy"],
            "accuracy_interval": wording.figures(scores)["accuracy_interval"],
        }


KIND = Classes()
