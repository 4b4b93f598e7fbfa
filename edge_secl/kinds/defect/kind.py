"""The kind of task that finds defects, learned from good parts alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from edge_secl.core.framing import Box, Size
from edge_secl.data.labels.listing import Listing
from edge_secl.data.splits.scan import Dataset
from edge_secl.device.memory import MIB
from edge_secl.features.frozen import MAPS_AT_ONCE
from edge_secl.kinds.answers import FLAW, Prediction, one_of
from edge_secl.kinds.defect import fitting, labels, merging, nodes, patches, teaching, wording
from edge_secl.kinds.defect.answers import DefectPrediction, find_boxes
from edge_secl.kinds.defect.heatmaps import HeatMap
from edge_secl.kinds.defect.parameters import CLASSES, DEFECT, GOOD, Added, Detector, Scoring, detector_of
from edge_secl.kinds.defect.pass_mark import expected_rejected
from edge_secl.kinds.defect.scores import PartScores
from edge_secl.kinds.kind import Entry, Kind
from edge_secl.kinds.scores import Scores
from edge_secl.model.graph import Graph
from edge_secl.model.structure import Model, Task
from edge_secl.model.tensors import parameters_digest
from edge_secl.trunks.catalog import family_of

FITTING_BYTES = 60 * MIB  # beside the patches
AS_RELEASED = Scoring(3, 384, (1, 8, 1), 0.5, 49, 0.05, 10)  # what release 0.2 had in its code


class Defect(Kind):
    parameters, added = Detector, Added
    classes, loose_label = CLASSES, GOOD
    trunk = "dinov2"
    large_pictures = seamless = True
    draws = "heatmap"
    answer_keys = ("score", "map")
    work = "fit centres to the good parts' patches"

    claims = staticmethod(labels.claims)
    to_learn = staticmethod(labels.sorted_out)
    maps = staticmethod(patches.patch_sources)
    fit = staticmethod(fitting.fit)
    lesson = staticmethod(teaching.lesson)
    taught = staticmethod(teaching.taught)
    harm = staticmethod(teaching.harm)
    remarks = staticmethod(teaching.remarks)
    merged = staticmethod(merging.merged)
    add_outputs = staticmethod(nodes.add_outputs)
    tell_learned = staticmethod(wording.learned)
    tell_scores = staticmethod(wording.scores)

    def from_format_2(self, stored: Entry) -> Entry:
        return {"parameters": stored["detector"] | {"scoring": vars(AS_RELEASED), "overruled": ()}, "ledger": None}

    def origin(self, task: Task) -> str:
        return parameters_digest([detector_of(task).mean, detector_of(task).projection])

    def in_view(self, model: Model, part: Size | None, resized: Callable[[Size], Model]) -> Model:
        model = resized(patches.size_for(model.trunk, part)) if part else model
        return family_of(model).for_patches(model)

    def cells(self, model: Model) -> Size:
        _, rows, columns = model.shapes()[patches.patch_sources(model)[-1]]
        return Size(columns, rows)

    def lesson_maps(self, task: Task) -> tuple[str, ...]:
        return detector_of(task).sources

    def fitting_bytes(self, model: Model, pictures: int, lesson: bool) -> int:
        if lesson:  # a batch of pictures' patches, raw and whitened, and their distances
            return FITTING_BYTES + 5 * fitting.sample_bytes(model, min(pictures, MAPS_AT_ONCE))
        return FITTING_BYTES + int(2.5 * fitting.sample_bytes(model, pictures))  # the sample, a fold, their distances

    def with_pass_mark(self, task: Task, score: float) -> Task:
        return teaching.tuned(task, score * detector_of(task).pass_mark)

    def add_score(self, graph: Graph, task: Task) -> str:
        return nodes.worst_cell(task)

    def weights(self, task: Task) -> list[Any]:
        x = detector_of(task)
        return [x.mean, x.projection, x.centres, x.slack, x.good, float(x.pass_mark)]

    def rules(self, task: Task) -> list[Any]:
        return [detector_of(task).sources, vars(detector_of(task).scoring)]

    def describe(self, task: Task) -> dict[str, Any]:
        outputs = {key: nodes.output_named(task, key) for key in self.answer_keys}
        return outputs | {"most_boxes": detector_of(task).scoring.most_boxes}

    def answer(self, entry: Entry, values: Mapping[str, np.ndarray], seen: Box, **common: Any) -> Prediction:
        heat = values[entry["map"]]
        return DefectPrediction(
            **one_of(entry["classes"], values[entry["output"]]),
            **common,
            score=values[entry["score"]].item(),
            boxes=find_boxes(heat, seen, entry.get("most_boxes", AS_RELEASED.most_boxes)),
            heatmap=HeatMap(x=seen.x, y=seen.y, width=seen.width, height=seen.height, scores=heat.tolist()),
        )

    def reason(self, entry: Entry, answer: Prediction) -> str:
        return FLAW

    def scores(self, task: str, classes: Sequence[str], listing: Listing, good: Sequence[str]) -> Scores:
        return PartScores(listing, good)

    def figures(self, task: Task, data: Dataset | None) -> dict[str, Any]:
        answers = task.record.validation["confusion"].get(DEFECT)
        bad = answers and {"images": sum(answers.values()), "caught": answers.get(DEFECT, 0)}
        return {"rejected": expected_rejected(detector_of(task)), "bad": bad}

    def status(self, task: Task) -> dict[str, Any]:
        rejected = expected_rejected(detector_of(task))
        return {
            "description": "Finds defects; good parts are counted by cross-validation",
            "validated": f"rejects about {rejected:.0%} of good parts",
            "expected_rejected": rejected,
        }


KIND = Defect()
