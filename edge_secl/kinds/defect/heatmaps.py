"""Draws a heat map on its picture. The colours are fixed, so a good part stays clear and pictures can be compared."""

import base64
import io
from dataclasses import replace
from typing import TypedDict

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from edge_secl.core.framing import Framing, Size
from edge_secl.data.images.pixels import ImageLike, load_picture

# A score, and the red, green, blue and opacity that it is drawn in: clear, amber at the pass mark, then red.
SCALE = np.array([[0.9, 255, 220, 0, 0], [1.0, 255, 170, 0, 110], [1.15, 255, 40, 0, 140], [1.6, 200, 0, 60, 170]])
BOX_COLOUR = (255, 0, 0)
CELL = 8  # pixels a cell, in an overlay that a page stretches


class Flaw(TypedDict):
    """A box in the pixels of the whole, upright picture, and the highest score in it."""

    x: int
    y: int
    width: int
    height: int
    score: float


class HeatMap(TypedDict):
    """The part of the whole picture that a defect task saw, and a score for each cell of a grid over that part."""

    x: int
    y: int
    width: int
    height: int
    scores: list[list[float]]  # by row


def draw(image: ImageLike, heatmap: HeatMap, boxes: list[Flaw], framing: Framing, side: int) -> Image.Image:
    """The whole picture, no longer than `side`, with a map and boxes. `framing` gives the pixel range."""
    picture = load_picture(image, replace(framing, size=Size(side, side), region=None))
    zoom = min(1, side / max(picture.size))
    drawn = picture.image.resize(_zoomed(*picture.size, zoom), Image.Resampling.BILINEAR)
    colours = overlay(heatmap, _zoomed(heatmap["width"], heatmap["height"], zoom))
    drawn.paste(colours, (round(heatmap["x"] * zoom), round(heatmap["y"] * zoom)), colours)
    pen, line = ImageDraw.Draw(drawn), max(1, round(max(drawn.size) / 300))
    font = ImageFont.load_default(6 + 6 * line)
    for box in reversed(boxes):
        x, y = box["x"] * zoom, box["y"] * zoom
        pen.rectangle((x, y, x + box["width"] * zoom, y + box["height"] * zoom), outline=BOX_COLOUR, width=line)
        place = (min(x, drawn.width - 14 - 14 * line), max(0, y - 8 - 7 * line))
        pen.text(place, f"{box['score']:.2f}", "white", font, stroke_width=line, stroke_fill="black")
    return drawn


def overlay(heatmap: HeatMap, size: tuple[int, int]) -> Image.Image:
    """RGBA, to lay over the part of the picture that the map covers."""
    scores = enlarged(heatmap, size)
    return Image.fromarray(np.stack([np.interp(scores, SCALE[:, 0], x).astype(np.uint8) for x in SCALE[:, 1:].T], -1))


def overlay_url(heatmap: HeatMap) -> str:
    """A small `overlay` as a data URL."""
    rows = heatmap["scores"]
    overlay(heatmap, (CELL * len(rows[0]), CELL * len(rows))).save(file := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def enlarged(heatmap: HeatMap, size: tuple[int, int]) -> np.ndarray:
    """A score for each pixel of a picture of this width and height."""
    cells = Image.fromarray(np.array(heatmap["scores"], np.float32))
    return np.asarray(cells.resize(size, Image.Resampling.BILINEAR))


def _zoomed(width: int, height: int, zoom: float) -> tuple[int, int]:
    return max(1, round(width * zoom)), max(1, round(height * zoom))
