"""`predict --heatmaps`: each picture with its map and boxes, as a file in one folder."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from edge_secl.core.names import normal_name, some
from edge_secl.data.images.drawings import write_drawing
from edge_secl.data.images.sources import Source
from edge_secl.errors import InputError
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.kind import kind_named
from edge_secl.store import Store

LONGEST_SIDE = 1024  # of a drawn picture
LONGEST_NAME = 200  # bytes, which leaves room for a number and the suffix


class HeatMapFiles:
    """A file is named after its picture's place in the folder that was given: `scratch/007.jpg` → `scratch-007`."""

    def __init__(self, folder: Path, given: Sequence[Path], predictor: Predictor, task: str | None) -> None:
        routed = [name for view in predictor.views_for(task) for name in view.routed]
        names = [normal_name(task)] if task else routed
        if not any(kind_named(predictor.entries[name]["kind"]).draws for name in names):
            raise InputError(f"There are no heat maps for {some(names)}. Leave --heatmaps out, or give another --task.")
        places = (folder.resolve(), *folder.resolve().parents)
        if any(Store(place).exists() for place in places):
            raise InputError(f"{folder} is in a store, which never holds pictures. Give --heatmaps another folder.")
        if any(path.resolve() in places for path in given):
            raise InputError(f"{folder} lies among the pictures that are read. Give --heatmaps another folder.")
        self._folder, self._given, self._predictor = folder, [path.as_posix() for path in given], predictor
        self._taken: set[str] = set()

    def write(self, source: Source, answer: Prediction) -> Path | None:
        """None for an answer with nothing to draw."""
        if (drawn := answer.drawn(source, self._predictor.views_for(answer.task)[0].framing, LONGEST_SIDE)) is None:
            return None
        write_drawing(path := self._folder / f"{self._name(source)}.heatmap.png", drawn, "--heatmaps")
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
