"""`--find`: one task finds the objects in a picture, and another judges each of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from PIL import Image

from edge_secl.core.framing import Box, Framing, Size
from edge_secl.core.names import normal_name
from edge_secl.data.images.pixels import ImageLike, load_picture
from edge_secl.errors import InputError
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.answers import Prediction, Question
from edge_secl.kinds.kind import kind_named
from edge_secl.kinds.objects.answers import Found, ObjectsPrediction, box_of


class Part(NamedTuple):
    found: Found
    picture: Image.Image  # what lies in its box, in the camera's own pixels
    answers: list[Prediction]  # of each task that judges it; their boxes are in the whole picture's pixels


def require_finder(predictor: Predictor, finder: str) -> None:
    predictor.views_for(finder)
    finders = [name for name, entry in predictor.entries.items() if kind_named(entry["kind"]).counts]
    if normal_name(finder) not in finders:
        remedy = f"Give one that does: {', '.join(finders)}." if finders else "Learn one from pictures with boxes."
        raise InputError(f"--find takes a task that finds objects, and {finder!r} does not. {remedy}")


def parts_in(
    predictor: Predictor,
    image: ImageLike,
    finder: str,
    tasks: Sequence[str] = (),
    region: Box | None = None,
    **limits: int,
) -> list[Part]:
    """Surest first. Each of `tasks` looks at an object's box as it would at a region."""
    require_finder(predictor, finder)
    (answer,) = predictor.predict_frame(image, [Question(finder, region)], **limits)
    assert isinstance(answer, ObjectsPrediction)
    if not answer.objects:
        return []
    whole = whole_picture(image, predictor.views_for(tasks[0] if tasks else finder)[0].framing, **limits)
    parts = []
    for found in answer.objects:
        box = box_of(found)
        answers = predictor.predict_frame(whole, [Question(task, box) for task in tasks])
        parts.append(Part(found, cut_out(whole, box), answers))
    return parts


def whole_picture(image: ImageLike, framing: Framing, **limits: int) -> Image.Image:
    """Upright and at full size, so that it is decoded once for all its objects. `framing` gives the pixel range."""
    size = load_picture(image, replace(framing, size=Size(16, 16), region=None), **limits).size
    return load_picture(image, replace(framing, size=size, region=None), **limits).image


def cut_out(picture: Image.Image, box: Box) -> Image.Image:
    return picture.crop((box.x, box.y, box.x + box.width, box.y + box.height))
