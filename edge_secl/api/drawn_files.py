"""What `predict` writes beside its answers: each picture with its answer drawn on it, or its parts cut out."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from PIL import Image

from edge_secl.core.names import normal_name, some
from edge_secl.data.images.drawings import write_drawing
from edge_secl.data.images.outlined import Outlined, colour_of, outlined
from edge_secl.data.images.sources import Source
from edge_secl.errors import InputError
from edge_secl.inference.cutting import Part
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.kind import kind_named
from edge_secl.kinds.objects.answers import box_of
from edge_secl.store import Store

LONGEST_SIDE = 1024  # of a drawn picture
LONGEST_NAME = 200  # bytes, which leaves room for a number and the suffix
VERDICT_COLOURS = {"pass": (60, 200, 90), "fail": (255, 50, 50)}


class PictureFiles:
    """Writes pictures into a folder, named after their source: `scratch/007.jpg` gives `scratch-007.<ending>.png`."""

    def __init__(self, folder: Path, given: Sequence[Path], option: str) -> None:
        places = (folder.resolve(), *folder.resolve().parents)
        if any(Store(place).exists() for place in places):
            raise InputError(f"{folder} is in a store, which never holds pictures. Give {option} another folder.")
        if any(path.resolve() in places for path in given):
            raise InputError(f"{folder} lies among the pictures that are read. Give {option} another folder.")
        self._folder, self._given, self._option = folder, [path.as_posix() for path in given], option
        self._taken: set[str] = set()

    def write(self, source: Source, pictures: dict[str, Image.Image]) -> list[Path]:
        """Write each of `pictures`. Its key becomes the end of its file's name."""
        name = self._name(source)
        paths = [self._folder / f"{name}.{ending}.png" for ending in pictures]
        for path, picture in zip(paths, pictures.values(), strict=True):
            write_drawing(path, picture, self._option)
        return paths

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


class DrawnFiles:
    def __init__(
        self, folder: Path, given: Sequence[Path], option: str, predictor: Predictor, task: str | None
    ) -> None:
        routed = [name for view in predictor.views_for(task) for name in view.routed]
        names = [normal_name(task)] if task else routed or list(predictor.tasks)
        if not any(kind_named(predictor.entries[name]["kind"]).draws for name in names):
            raise InputError(
                f"There are no heat maps or boxes for {some(names)}. Leave {option} out, or give another --task."
            )
        self._files, self._predictor, self._task = PictureFiles(folder, given, option), predictor, task

    def write(self, source: Source, answer: Prediction) -> Path | None:
        """Draw the answer on its picture, and return the file. None if the answer has nothing to draw."""
        drawn = answer.drawn(source, self._predictor.views_for(answer.task)[0].framing, LONGEST_SIDE)
        if drawn is None or answer.task is None:
            return None
        return self._files.write(source, {kind_named(self._predictor.entries[answer.task]["kind"]).draws: drawn})[0]

    def write_parts(self, source: Source, parts: Sequence[Part]) -> Path:
        """Draw each found part's box, with its number and the answer that it got."""
        boxes = []
        for number, (found, _, answers) in enumerate(parts, 1):
            colour, words = colour_of(found["class_id"]), found["label"]
            for answer in answers:
                colour = VERDICT_COLOURS.get(answer.verdict or "") or colour_of(answer.class_id or 0)
                words = answer.headline()
            boxes.append(Outlined(box_of(found), colour, f"{number} {words}"))
        framing = self._predictor.views_for(self._task)[0].framing
        return self._files.write(source, {"parts": outlined(source, framing, LONGEST_SIDE, boxes)})[0]
