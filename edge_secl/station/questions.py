"""Asks each task about each region of a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from PIL import Image

from edge_secl.core.framing import Box, Region, Size
from edge_secl.core.names import checked_name
from edge_secl.data.images.pixels import load_picture, picture_size
from edge_secl.errors import ImageError
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.answers import Prediction, Question
from edge_secl.station.answers import Answer, Subject, unjudged
from edge_secl.station.drift.parts import Look
from edge_secl.station.sources.source import Frame


class Questions:
    """Regions are in the pixels of the first frame, and scale with later ones."""

    def __init__(self, tasks: Sequence[str], regions: Mapping[str, str | Sequence[int]]) -> None:
        names: list[str | None] = [*tasks]
        self._boxes = {checked_name(name): Box.parse(box) for name, box in regions.items()}
        self._first: Size | None = None
        regions_or_whole: list[str | None] = [*self._boxes] or [None]
        self._subjects: list[Subject] = [(task, region) for region in regions_or_whole for task in names or [None]]
        self._answered_by: dict[Subject, str | None] = {}

    def check(self, predictor: Predictor, load: bool = False) -> None:
        """Raise now any error that the first frame would meet. With `load`, also load the trunks."""
        for task, _ in self._subjects:
            for view in predictor.views_for(task):
                if load and view.warm_when_asked:
                    _trunk = view.trunk

    def answer(self, predictor: Predictor, frame: Frame, memory: int) -> dict[Subject, tuple[Prediction, Look]]:
        """`memory` is the bytes that decoding a file may take."""
        boxes = self._boxes_in(frame)
        asked = [Question(task, boxes[region] if region else None) for task, region in self._subjects]
        whole = any(framing.region is None for question in asked for _, framing in predictor.looks(question))
        image = frame.image if whole else frame.unconverted or frame.image
        found = dict(zip(self._subjects, predictor.examine(image, asked, memory=memory), strict=True))
        self._answered_by = {subject: prediction.task for subject, (prediction, _) in found.items()}
        return {subject: (prediction, Look.of(crop.pixels)) for subject, (prediction, crop) in found.items()}

    def fail(self, predictor: Predictor | None) -> dict[Subject, Prediction]:
        """A failure for each subject, in the name of the task that answered last, so that it replaces that answer."""
        only = next(iter(predictor.tasks)) if predictor and len(predictor.tasks) == 1 else None
        return {
            subject: unjudged(self._answered_by.get(subject, subject[0] or only), predictor.version if predictor else 0)
            for subject in self._subjects
        }

    def _boxes_in(self, frame: Frame) -> dict[str, Box]:
        if not self._boxes:
            return {}
        image = frame.unconverted or frame.image
        size = picture_size(image) if isinstance(image, bytes) else Size(*image.size)
        first = self._first or size
        regions = {name: Region.of(box, first) for name, box in self._boxes.items()}
        self._first = first
        try:
            return {name: region.within(size) for name, region in regions.items()}
        except ImageError:
            raise ImageError(
                f"This picture is {size.width} × {size.height}, and --region was set in one of {first.width} × "
                f"{first.height}. Set the camera back, or start again with a --region for the new proportions."
            ) from None

    def lesson(self, predictor: Predictor | None, frame: Frame, answer: Answer) -> Image.Image | bytes:
        """A picture to teach with, in which `teach` will see just what `answer` was given for."""
        if answer.region is None or answer.error or not predictor:
            return frame.image
        box, view = self._boxes_in(frame)[answer.region], predictor.views_for(answer.task)[0]
        crop = load_picture(frame.image, replace(view.framing, size=Size(box.width, box.height), region=box)).image
        if (own := view.region(answer.task)) is None:
            return crop
        # `teach` cuts the task's own region out of every picture, so that is where the crop must lie.
        picture, place = Image.new("RGB", (own.picture_width, own.picture_height)), own.drawn
        picture.paste(crop.resize((place.width, place.height), Image.Resampling.BILINEAR), (place.x, place.y))
        return picture
