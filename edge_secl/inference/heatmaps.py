"""A map drawn on its picture. The scale is fixed, so that a good part looks calm and two pictures can be compared."""

import base64
import io
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from edge_secl.core.framing import Framing, Size
from edge_secl.data.pixels import ImageLike, load_picture
from edge_secl.inference.answers import DefectPrediction, HeatMap

# A score, and the red, green, blue and opacity that it is drawn in: clear, amber at the pass mark, then red.
SCALE = np.array([[0.9, 255, 220, 0, 0], [1.0, 255, 170, 0, 110], [1.15, 255, 40, 0, 140], [1.6, 200, 0, 60, 170]])
BOX_COLOUR = (255, 0, 0)
LONGEST_SIDE = 1024  # of a drawn picture
CELL = 8  # pixels a cell, in an overlay that a page stretches


def draw(image: ImageLike, answer: DefectPrediction, framing: Framing, side: int = LONGEST_SIDE) -> Image.Image:
    """The whole picture, no longer than `side`, with the answer's map and boxes. `framing` gives the pixel range."""
    heatmap = answer.heatmap
    assert heatmap is not None
    picture = load_picture(image, replace(framing, size=Size(side, side), region=None))
    zoom = min(1, side / max(picture.size))
    drawn = picture.image.resize(_zoomed(*picture.size, zoom), Image.Resampling.BILINEAR)
    colours = overlay(heatmap, _zoomed(heatmap["width"], heatmap["height"], zoom))
    drawn.paste(colours, (round(heatmap["x"] * zoom), round(heatmap["y"] * zoom)), colours)
    pen, line = ImageDraw.Draw(drawn), max(1, round(max(drawn.size) / 300))
    font = ImageFont.load_default(6 + 6 * line)
    for box in reversed(answer.boxes):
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
