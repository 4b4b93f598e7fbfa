"""`--find TASK`: a part is whatever a task of objects finds, so parts may touch or lie still."""

from collections.abc import Callable

import numpy as np

from edge_secl.core.names import normal_name
from edge_secl.inference.cutting import require_finder
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.objects.answers import ObjectsPrediction
from edge_secl.station.parts.following import Follower
from edge_secl.station.parts.matching import overlaps, sizes
from edge_secl.station.parts.track import Sight
from edge_secl.station.results import Followed, Part
from edge_secl.station.sources.source import Frame

PATIENCE = 0.5  # seconds for which the task may overlook a part
FAINT = 0.5  # a find above this share of the task's confidence mark is enough to go on following a part
SAME = 0.5  # two boxes that overlap so much are one part, of whatever classes
NEAR_EDGE = 0.04  # a box that ends within this share of its size from the edge counts as cut off


class ObjectsFinder:
    every_frame = False

    def __init__(self, task: str, model: Callable[[], Predictor]) -> None:
        self._task, self._model, self._size = normal_name(task), model, (0, 0)
        self._follower = Follower(PATIENCE)
        require_finder(model(), task)

    def see(self, frame: Frame) -> list[Part]:
        sight, predictor = Sight.of(frame), self._model()
        require_finder(predictor, self._task)  # a new version may have lost it
        answer = predictor.predict(sight.image, self._task, heatmap=True)
        assert isinstance(answer, ObjectsPrediction)
        marks = predictor.entries[self._task]["marks"]
        found = answer.objects + [x for x in answer.unsure or () if x["confidence"] >= FAINT * marks[x["class_id"]]]
        boxes = np.array([(x["x"], x["y"], x["x"] + x["width"], x["y"] + x["height"]) for x in found], float)
        boxes = boxes.reshape(-1, 4)
        near = NEAR_EDGE * sizes(boxes)
        boxes[:, :2] *= boxes[:, :2] > near
        boxes[:, 2:] = np.where(sight.view - boxes[:, 2:] > near, boxes[:, 2:], sight.view)
        single = ~np.tril(overlaps(boxes, boxes) > SAME, -1).any(1)
        parts = self.end() if sight.image.size != self._size else []
        self._size = sight.image.size
        return parts + self._follower.see(sight, boxes[single], np.flatnonzero(single) < len(answer.objects))

    def followed(self) -> list[Followed]:
        return self._follower.followed()

    def end(self) -> list[Part]:
        return self._follower.end()
