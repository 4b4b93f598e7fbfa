"""Each task on each region of a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from PIL import Image

from edge_secl.camera.answers import Answer, Subject
from edge_secl.camera.frames import Frame
from edge_secl.core.framing import Box, Size
from edge_secl.core.names import checked_name, normal_name
from edge_secl.data.pixels import load_picture
from edge_secl.inference.answers import Prediction, Question
from edge_secl.inference.predictor import Predictor


class Questions:
    def __init__(self, tasks: str | Sequence[str], regions: Mapping[str, str | Sequence[int]]) -> None:
        names: list[str | None] = [normal_name(task) for task in ([tasks] if isinstance(tasks, str) else tasks)]
        self._boxes = {checked_name(name): Box.parse(box) for name, box in regions.items()}
        places: list[tuple[str | None, Box | None]] = [*self._boxes.items()]
        self._asked: dict[Subject, Question] = {
            (task, region): Question(task, box) for region, box in places or [(None, None)] for task in names or [None]
        }

    def check(self, predictor: Predictor) -> None:
        """Raises what the first frame would, without waiting for the camera."""
        for question in self._asked.values():
            predictor.views_for(question.task)

    def answer(self, predictor: Predictor, frame: Frame) -> dict[Subject, Prediction]:
        return dict(zip(self._asked, predictor.predict_frame(frame.image, [*self._asked.values()]), strict=True))

    def lesson(self, predictor: Predictor, frame: Frame, answer: Answer) -> Image.Image | bytes:
        """A picture in which `teach` sees what `answer` was given for."""
        if answer.region is None:
            return frame.image
        box, view = self._boxes[answer.region], predictor.views_for(answer.task)[0]
        crop = load_picture(frame.image, replace(view.framing, size=Size(box.width, box.height), region=box)).image
        if (own := view.region(answer.task)) is None:
            return crop
        # `teach` cuts the task's own region out of every picture, so that is where the crop must lie.
        picture, place = Image.new("RGB", (own.picture_width, own.picture_height)), own.drawn
        picture.paste(crop.resize((place.width, place.height), Image.Resampling.BILINEAR), (place.x, place.y))
        return picture
