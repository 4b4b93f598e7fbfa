"""The kind of task that finds defects, learned from good parts alone."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from edge_secl.core.framing import Box, Size
from edge_secl.data.labels.listing import Listing
from edge_secl.data.splits.scan import Dataset
from edge_secl.device.memory import MIB
from edge_secl.kinds.answers import Prediction, one_of
from edge_secl.kinds.defect import evidence, fitting, labels, merging, nodes, patches, teaching, wording
from edge_secl.kinds.defect.answers import DefectPrediction, find_boxes
from edge_secl.kinds.defect.heatmaps import Flaw, HeatMap
from edge_secl.kinds.defect.parameters import (
    CLASSES,
    DEFECT,
    GOOD,
    SCORING,
    SURFACE,
    Added,
    Detector,
    Scoring,
    detector_of,
)
from edge_secl.kinds.defect.pass_mark import expected_rejected
from edge_secl.kinds.defect.scores import PartScores
from edge_secl.kinds.kind import Entry, Kind
from edge_secl.kinds.scores import Scores
from edge_secl.model.graph import Graph
from edge_secl.model.structure import INPUT, Model, Task
from edge_secl.model.tensors import parameters_digest
from edge_secl.trunks.catalog import family_of

FITTING_BYTES = 60 * MIB  # the memory that fitting needs besides the patches
AS_RELEASED = Scoring(3, 384, (1, 8, 1), 1.0, 49, 0.05, 10)  # the constants of release 0.2, which did not store them
SURFACE_AS_RELEASED = {
    "name": SURFACE,
    "discount": 0.5,
    "areas": None,
    "sorts": None,
    "gain": 1.0,
    "offset": 0.0,
    "flaws": None,
}


class Defect(Kind):
    parameters, added = Detector, Added
    classes, loose_label = CLASSES, GOOD
    trunk = "dinov2"
    large_pictures = seamless = True
    draws = "heatmap"
    answer_keys = ("score", "map", "evidence")
    work = "fit the surface, layout, amounts and colours of the good parts"

    claims = staticmethod(labels.claims)
    to_learn = staticmethod(labels.sorted_out)
    twins = staticmethod(fitting.twins)
    fit = staticmethod(fitting.fit)
    lesson = staticmethod(teaching.lesson)
    taught = staticmethod(teaching.taught)
    harm = staticmethod(teaching.harm)
    remarks = staticmethod(teaching.remarks)
    merged = staticmethod(merging.merged)
    add_outputs = staticmethod(nodes.add_outputs)
    next_steps = wording.NEXT_STEPS
    tell_learned = staticmethod(wording.learned)
    tell_extended = staticmethod(wording.extended)
    tell_scores = staticmethod(wording.scores)

    def from_format_2(self, stored: Entry) -> Entry:
        old = stored["detector"]
        newer = {"scoring": vars(AS_RELEASED), "evidence": [old | SURFACE_AS_RELEASED], "overruled": ()}
        return {"parameters": old | newer, "ledger": None}

    def origin(self, task: Task) -> str:
        surface = detector_of(task).evidence[0]
        return parameters_digest([surface.mean, surface.projection])

    def in_view(self, model: Model, part: Size | None, resized: Callable[[Size], Model]) -> Model:
        model = resized(patches.size_for(model.trunk, part)) if part else model
        return family_of(model).for_patches(model)

    def cells(self, model: Model) -> Size:
        _, rows, columns = model.shapes()[patches.patch_sources(model)[-1]]
        return Size(columns, rows)

    def maps(self, model: Model) -> tuple[str, ...]:
        return INPUT, *patches.patch_sources(model)

    def lesson_maps(self, task: Task) -> tuple[str, ...]:
        return detector_of(task).sources

    def fitting_bytes(self, model: Model, pictures: int, lesson: bool) -> int:
        shapes = model.shapes()
        shape = patches.patch_shape({name: shapes[name] for name in patches.patch_sources(model)}, SCORING)
        if lesson:  # a batch of pictures' patches, several times over, and their distances
            return FITTING_BYTES + 4 * prod(shape) * (4 * min(pictures, teaching.BATCH) + 6)
        return FITTING_BYTES + evidence.held_bytes(shape, pictures + fitting.twins(pictures, lesson))

    def with_pass_mark(self, task: Task, score: float) -> Task:
        return teaching.tuned(task, score * detector_of(task).pass_mark)

    def add_score(self, graph: Graph, task: Task) -> str:
        return nodes.worst_cell(task)

    def weights(self, task: Task) -> list[Any]:
        """The values that the task's hash covers.

        A task of release 0.2 has only the first six, and so keeps its hash.
        """
        detector = detector_of(task)
        rows = [
            [x.mean, x.projection, x.centres, x.slack]
            + ([x.areas.usual, x.areas.modes] if x.areas else [])
            + ([x.sorts.means] if x.sorts else [])
            + ([] if x.flaws is None else [x.flaws])
            for x in detector.evidence
        ]
        return [*rows[0], detector.good, float(detector.pass_mark), *rows[1:]]

    def rules(self, task: Task) -> list[Any]:
        detector = detector_of(task)
        each = [
            [x.discount, x.gain, x.offset, x.areas and [x.areas.window, x.areas.stride], x.sorts and x.sorts.softness]
            for x in detector.evidence
        ]
        return [detector.sources, vars(detector.scoring), each]

    def describe(self, task: Task) -> dict[str, Any]:
        detector, outputs = detector_of(task), {key: nodes.output_named(task, key) for key in self.answer_keys}
        return outputs | {
            "most_boxes": detector.scoring.most_boxes,
            "evidence_names": [x.name for x in detector.evidence],
        }

    def answer(self, entry: Entry, values: Mapping[str, np.ndarray], seen: Box, **common: Any) -> Prediction:
        """A file that release 0.2 wrote has only a score and a map, which are the surface's."""
        heat, score = values[entry["map"]], values[entry["score"]].item()
        each = values[entry.get("evidence", entry["score"])].ravel().tolist()
        boxes = find_boxes(heat, seen, entry.get("most_boxes", AS_RELEASED.most_boxes))
        if score > 1 and not boxes:  # only the amounts are wrong, and they have no place
            boxes = [Flaw(x=seen.x, y=seen.y, width=seen.width, height=seen.height, score=score)]
        return DefectPrediction(
            **one_of(entry["classes"], values[entry["output"]]),
            **common,
            score=score,
            evidence=dict(zip(entry.get("evidence_names", [SURFACE]), each, strict=True)),
            boxes=boxes,
            heatmap=HeatMap(x=seen.x, y=seen.y, width=seen.width, height=seen.height, scores=heat.tolist()),
        )

    def reason(self, entry: Entry, answer: Prediction) -> str:
        assert isinstance(answer, DefectPrediction)
        return f"{max(answer.evidence, key=answer.evidence.__getitem__)}_flaw"

    def scores(self, task: str, classes: Sequence[str], listing: Listing, good: Sequence[str]) -> Scores:
        return PartScores(listing, good)

    def figures(self, task: Task, data: Dataset | None) -> dict[str, Any]:
        answers = task.record.validation["confusion"].get(DEFECT)
        bad = answers and {"images": sum(answers.values()), "caught": answers.get(DEFECT, 0)}
        return {"rejected": expected_rejected(detector_of(task)), "bad": bad}

    def status(self, task: Task) -> dict[str, Any]:
        rejected = expected_rejected(detector_of(task))
        return {
            "description": "Finds defects",
            "validated": f"rejects about {rejected:.0%} of good parts",
            "expected_rejected": rejected,
        }


KIND = Defect()
