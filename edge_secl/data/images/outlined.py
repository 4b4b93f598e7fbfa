"""A picture with boxes drawn on it."""

import colorsys
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from edge_secl.core.framing import Framing, Size
from edge_secl.data.images.pixels import ImageLike, load_picture

Colour = tuple[int, int, int]
GOLDEN = 0.382  # the step in hue from one class to the next, as a share of the colour circle
MOST_CAPTIONS = 15  # more would hide the picture, so then only the first box of each colour has a caption


class Outlined(NamedTuple):
    box: Sequence[float]  # x, y, width and height, in the pixels of the whole, upright picture
    colour: Colour
    caption: str = ""


def colour_of(class_id: int) -> Colour:
    red, green, blue = (round(255 * x) for x in colorsys.hsv_to_rgb((0.33 + GOLDEN * class_id) % 1, 0.75, 1))
    return red, green, blue


def outlined(image: ImageLike, framing: Framing, side: int, boxes: Sequence[Outlined]) -> Image.Image:
    """The whole picture, no longer than `side`. `framing` gives the pixel range. The first box lies on top."""
    picture = load_picture(image, replace(framing, size=Size(side, side), region=None))
    zoom = min(1, side / max(picture.size))
    size = max(1, round(picture.size.width * zoom)), max(1, round(picture.size.height * zoom))
    drawn = picture.image.resize(size, Image.Resampling.BILINEAR)
    pen, line = ImageDraw.Draw(drawn), max(1, round(max(size) / 400))
    font, crowded = ImageFont.load_default(7 + 4 * line), sum(bool(x.caption) for x in boxes) > MOST_CAPTIONS
    firsts = {x.colour: x for x in reversed(boxes)}
    for box, colour, caption in reversed(boxes):
        x, y, width, height = (value * zoom for value in box)
        pen.rectangle((x, y, x + width, y + height), outline=colour, width=line)
        if caption and (not crowded or firsts[colour].box is box):
            place = max(0, min(x, drawn.width - font.getlength(caption))), max(0, y - 9 - 5 * line)
            pen.text(place, caption, colour, font, stroke_width=1, stroke_fill="black")
    return drawn
