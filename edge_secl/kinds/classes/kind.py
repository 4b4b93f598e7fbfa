"""The kind of task that names one of several classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edge_secl.core.framing import Box
from edge_secl.core.text import percent
from edge_secl.data.labels.listing import Listing
from edge_secl.data.splits.scan import Dataset
from edge_secl.errors import InputError
from edge_secl.kinds.answers import Prediction, one_of
from edge_secl.kinds.classes import editing, heads, merging, nodes, pass_mark, teaching, wording
from edge_secl.kinds.classes.parameters import Classifier, class_ids_of
from edge_secl.kinds.fitting import Fitted, Fitting
from edge_secl.kinds.gaussian import from_format_2 as gaussian_from_format_2
from edge_secl.kinds.kind import Entry, Kind
from edge_secl.model.structure import Task
from edge_secl.settings import Settings


class Classes(Kind):
    parameters = Classifier
    trains = True
    work = "fit the Gaussian head"

    trained_answers = staticmethod(nodes.task_logits)
    calibrated = staticmethod(heads.calibrated)
    teach = staticmethod(teaching.teach)
    merge = staticmethod(merging.merge)
    joined = staticmethod(editing.join)
    forgetting = staticmethod(editing.forgetting)
    with_pass_mark = staticmethod(pass_mark.with_pass_mark)
    add_outputs = staticmethod(nodes.add_outputs)
    add_score = staticmethod(pass_mark.add_score)
    tell_learned = staticmethod(wording.learned)
    tell_scores = staticmethod(wording.scores)

    def from_format_2(self, stored: Entry) -> Entry:
        if not (old := stored.get("lessons")):
            return {"heads": stored["heads"], "lessons": None}
        bases = [
            base | {"checksum": int(base["checksum"]), "gaussian": gaussian_from_format_2(base["gaussian"])}
            for base in old["bases"]
        ]
        lineage = old | {"checksum": int(old["checksum"]), "bases": bases}
        return {"heads": stored["heads"], "lessons": old | {"lineage": lineage, "evidence": old}}

    def to_learn(self, listing: Listing, settings: Settings) -> Listing:
        if settings.good:
            raise InputError("--good is not for learning a task of classes. Give it to `edge-secl tune`.")
        return listing

    def doubts(self, data: Dataset) -> list[str]:
        return list(filter(None, [wording.handful(data.counts)]))

    def fit(self, task: Task, job: Fitting) -> Fitted:
        return Fitted(heads.with_gaussian(task, job.trained, job.features, job.data))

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
        return {"lopsided": bool(data and wording.handful(data.counts))}

    def status(self, task: Task) -> dict[str, Any]:
        scores, head = task.record.validation, task.record.head.replace("gaussian", "Gaussian")
        return {
            "description": f"{len(task.classes)} classes · {head} head",
            "validated": f"{percent(scores['accuracy'])} of {scores['images']}" if scores["images"] else percent(None),
            "accuracy": scores["accuracy"],
        }


KIND = Classes()
