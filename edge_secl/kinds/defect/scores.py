"""What `eval` adds for a defect task: figures by kind of flaw and, where there are masks, of where the flaws lie."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from edge_secl.core.framing import Box, Framing, Region, Size
from edge_secl.core.names import natural_order
from edge_secl.data.images.pixels import load_pixels, picture_size
from edge_secl.data.labels.listing import Listing, Sample, Source
from edge_secl.errors import ImageError
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.defect.answers import DefectPrediction
from edge_secl.kinds.defect.heatmaps import Flaw, HeatMap, enlarged
from edge_secl.kinds.defect.labels import with_masks_expected
from edge_secl.kinds.defect.metrics import PixelScores, auroc
from edge_secl.kinds.defect.parameters import CLASSES, DEFECT, GOOD
from edge_secl.kinds.good import good_classes
from edge_secl.kinds.scores import LabelScores

LONGEST_SIDE = 640  # at which a map and its mask are compared
UNUSED = "This mask is not used: neither its name nor that of its folder fits exactly one picture."


class Part(NamedTuple):
    label: str  # the folder's
    score: float
    failed: bool


class PartScores(LabelScores):
    """The folder's classes are good parts, or kinds of flaw."""

    def __init__(self, listing: Listing, good: Sequence[str]) -> None:
        super().__init__(CLASSES, with_masks_expected(listing))
        self.good = good_classes({sample.label for sample in listing.samples}, good, needed=False)
        if not self.good:  # a folder may well hold bad parts alone
            self.warnings.append(
                "No class is called good, so every image counts as a bad part. If some are good, give --good."
            )
        self._masks = _by_picture(listing, self.good)
        self._parts: list[Part] = []
        self._pixels = PixelScores()
        self._located: list[bool] = []
        used = {mask for masks in self._masks.values() for mask in masks}
        self.skipped |= {str(mask): UNUSED for mask in listing.masks if mask not in used}

    def add(self, sample: Sample, answer: Prediction) -> None:
        truth = GOOD if sample.label in self.good else DEFECT
        if not (isinstance(answer, DefectPrediction) and answer.heatmap):  # it went to another task
            return self.count(sample, answer, truth, answer.label)
        failed, heatmap = answer.verdict == "fail", answer.heatmap  # an unknown part fails too
        score = f"score {answer.score:.2f}" + (", unknown" if answer.unknown else "")
        self.count(sample, answer, truth, DEFECT if failed else GOOD, {"False alarm" if failed else "Missed": score})
        self._parts.append(Part(sample.label, answer.score, failed))
        zoom = min(1, LONGEST_SIDE / max(heatmap["width"], heatmap["height"]))
        size = Size(max(1, round(heatmap["width"] * zoom)), max(1, round(heatmap["height"] * zoom)))
        if sample.label in self.good:
            if self._masks:
                self._pixels.add(enlarged(heatmap, size), np.zeros(size[::-1], bool))
        elif (flawed := self._mask(sample.source, heatmap, size)) is not None:
            self._pixels.add(enlarged(heatmap, size), flawed)
            if answer.boxes:
                self._located.append(_touches(answer.boxes[0], heatmap, zoom, flawed))

    def result(self) -> dict[str, Any]:
        """The figures, as shares.

        One that these images cannot give is None. An unknown image fails, as in a verdict.
        """
        good = [part for part in self._parts if part.label in self.good]
        bad = [part for part in self._parts if part.label not in self.good]

        def figures(parts: list[Part]) -> dict[str, float | None]:
            scores = (np.array([part.score for part in side]) for side in (good, parts))
            return {"auroc": auroc(*scores), "caught": _share([part.failed for part in parts])}

        kinds = sorted({part.label for part in bad}, key=natural_order)
        by_kind = {kind: [part for part in bad if part.label == kind] for kind in kinds}
        return {
            **super().result(),
            "auroc": figures(bad)["auroc"],
            "pixel_auroc": self._pixels.auroc(),
            "located": _share(self._located),
            "flaws": {kind: {"images": len(parts), **figures(parts)} for kind, parts in by_kind.items()},
        }

    def _mask(self, picture: Source, heatmap: HeatMap, size: Size) -> np.ndarray | None:
        """True at the flawed pixels of the part that the task saw, in any of the picture's masks."""
        seen, flaws = Box(heatmap["x"], heatmap["y"], heatmap["width"], heatmap["height"]), []
        for mask in self._masks.get(picture, []):
            try:
                levels = load_pixels(mask, Framing(size, region=Region.of(seen, picture_size(picture)))).max(2)
            except ImageError as error:
                self.skipped[str(mask)] = str(error)
                return None
            flaws.append(levels > levels.max() / 2)
        return np.any(flaws, 0) if flaws else None


def _by_picture(listing: Listing, good: Collection[str]) -> dict[Source, list[Source]]:
    """Each picture's masks. crack/017_mask.png and crack/017/000.png both belong to crack/017, and to no other 017."""
    paths = {sample: PurePosixPath(str(sample.source).lower()) for sample in listing.samples}
    folders, named = {path.parent.name for path in paths.values()}, defaultdict(list)
    found: dict[Source, list[Source]] = defaultdict(list)
    for sample, path in paths.items():
        named[path.stem].append(sample)
    for mask in listing.masks:
        path = PurePosixPath(str(mask).lower())
        names = {path.stem, re.sub(r"[-_. ]*[a-z]+$", "", path.stem), re.sub(r"^[a-z]+[-_. ]+", "", path.stem)}
        if path.parent.name in named and path.parent.name not in folders:
            names = {path.parent.name}
        kinds = folders.intersection(path.parts[-3:-1])
        fits = {
            sample: (
                len(set(paths[sample].parent.parts) & set(path.parts)),
                sample.label not in good,
                sample.split == "test",
            )
            for name in names
            for sample in named.get(name, [])
            if not kinds or paths[sample].parent.name in kinds
        }
        best = [sample for sample, fit in fits.items() if fit == max(fits.values())]
        if len(best) == 1:
            found[best[0].source].append(mask)
    return found


def _touches(box: Flaw, heatmap: HeatMap, zoom: float, flawed: np.ndarray) -> bool:
    left, top = (box["x"] - heatmap["x"]) * zoom, (box["y"] - heatmap["y"]) * zoom
    right, bottom = left + box["width"] * zoom, top + box["height"] * zoom
    return bool(flawed[round(top) : round(bottom), round(left) : round(right)].any())


def _share(flags: list[bool]) -> float | None:
    return sum(flags) / len(flags) if flags else None
