"""`predict --heatmaps`: each picture with its map and boxes, as a file in one folder."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from edge_secl.core.names import normal_name
from edge_secl.data.drawings import write_drawing
from edge_secl.data.sources import Source
from edge_secl.errors import InputError
from edge_secl.inference.answers import DefectPrediction
from edge_secl.inference.heatmaps import draw
from edge_secl.inference.predictor import Predictor
from edge_secl.store import Store

LONGEST_NAME = 200  # bytes, which leaves room for a number and the suffix


class HeatMapFiles:
    """A file is named after its picture's place in the folder that was given: `scratch/007.jpg` → `scratch-007`."""

    def __init__(self, folder: Path, given: Sequence[Path], predictor: Predictor, task: str | None) -> None:
        routed = [name for view in predictor.views_for(task) for name in view.routed]
        if all(predictor.entries[name]["kind"] != "defect" for name in ([normal_name(task)] if task else routed)):
            raise InputError("Only a defect task has heat maps. Leave --heatmaps out, or give --task such a task.")
        places = (folder.resolve(), *folder.resolve().parents)
        if any(Store(place).exists() for place in places):
            raise InputError(f"{folder} is in a store, which never holds pictures. Give --heatmaps another folder.")
        if any(path.resolve() in places for path in given):
            raise InputError(f"{folder} lies among the pictures that are read. Give --heatmaps another folder.")
        self._folder, self._given, self._predictor = folder, [path.as_posix() for path in given], predictor
        self._taken: set[str] = set()

    def write(self, source: Source, answer: DefectPrediction) -> Path:
        (view,) = self._predictor.views_for(answer.task)
        path = self._folder / f"{self._name(source)}.heatmap.png"
        write_drawing(path, draw(source, answer, view.framing), "--heatmaps")
        return path

    def _name(self, source: Source) -> str:
        path = PurePosixPath(str(source))
        inside = next((path.relative_to(x) for x in self._given if PurePosixPath(x) in path.parents), None)
        words = "-".join((inside or PurePosixPath(path.name)).with_suffix("").parts)
        base = name = os.fsencode(words)[-LONGEST_NAME:].decode(errors="ignore")
        number = 1
        while name.casefold() in self._taken:
            name = f"{base}-{(number := number + 1)}"
        self._taken.add(name.casefold())
        return name
