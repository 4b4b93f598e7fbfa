"""Draws small metal parts. Each is an outline and a relief, lit by one lamp at the upper left."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

FLAWS = ("cracked", "scratched", "chipped", "rusty")
STEEL, ZINC, BRASS, RUST = (196, 200, 206), (178, 192, 210), (214, 178, 98), (150, 72, 28)
LAMP = np.array([-0.45, -0.55, 0.70])  # the direction from which the light comes
Point = tuple[float, float]


class Grid(NamedTuple):
    """The position of each pixel on a part that lies at some angle. The part's radius is 1."""

    x: np.ndarray
    y: np.ndarray
    pixels: int  # in that radius

    @classmethod
    def turned(cls, radius: int, angle: float) -> "Grid":
        y, x = np.mgrid[-radius - 2 : radius + 2, -radius - 2 : radius + 2].astype(np.float32) / radius + 0.5 / radius
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        return cls(x * cos + y * sin, y * cos - x * sin, radius)

    def distance(self, x: float = 0, y: float = 0) -> np.ndarray:
        return np.hypot(self.x - x, self.y - y)


def flange(condition: str, radius: int, random: Generator) -> Image.Image:
    """A turned steel flange with six bolt holes. `condition` is "good" or one of `FLAWS`."""
    grid = Grid.turned(radius, random.uniform(0, 2 * np.pi))
    out = grid.distance()
    holes = np.min([grid.distance(*_at(0.76, number * np.pi / 3)) for number in range(6)], 0)
    depth = np.min([1 - out, out - 0.27, holes - 0.095], 0)  # how far each pixel is inside the outline
    if condition == "chipped":
        bite = grid.distance(*_at(1.04, np.pi / 6)) - random.uniform(0.22, 0.27) + 0.035 * _mottle(grid, 14, random)
        depth = np.minimum(depth, bite)
    relief = _bevel(depth, 0.04) + _bevel(0.52 - out, 0.06)
    paint = np.multiply(STEEL, _lathe_marks(grid, random)[..., None])
    if condition == "cracked":
        paint *= _grooves(grid, [(_at(0.2, angle := random.uniform(0, 2 * np.pi)), _at(1.05, angle))], 0.035, random)
    if condition == "scratched":
        angle, reach = random.uniform(0, 2 * np.pi), random.uniform(0.55, 0.9, 3)
        ends = [(_at(0.69 + 0.09 * i, angle - reach[i]), _at(0.64 + 0.09 * i, angle + reach[i])) for i in range(3)]
        paint *= _grooves(grid, ends, 0.005, random)
    if condition == "rusty":
        spot = grid.distance(*_at(random.uniform(0.55, 0.75), np.pi / 6)) + 0.05 * _mottle(grid, 16, random)
        cover = ((random.uniform(0.25, 0.3) - spot) / 0.12).clip(0, 0.95)[..., None]
        paint += cover * (np.multiply(RUST, 1 + 0.16 * _mottle(grid, 50, random)[..., None]) - paint)
    return _lit(grid, depth, relief, paint, random)


def fastener(name: str, radius: int, random: Generator) -> Image.Image:
    """One of `FASTENERS`, of zinc-plated steel or of brass."""
    grid = Grid.turned(radius, random.uniform(0, 2 * np.pi))
    depth, relief = FASTENERS[name](grid)
    metal = BRASS if random.random() < 0.3 else ZINC
    finish = _lathe_marks(grid, random) if name == "washer" else 0.9 + 0.035 * _mottle(grid, 24, random)
    return _lit(grid, depth, relief, np.multiply(metal, finish[..., None]), random)


def _washer(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    depth = np.minimum(1 - grid.distance(), grid.distance() - 0.46)
    return depth, _bevel(depth, 0.06)


def _nut(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    flats = np.max([np.abs(grid.x * np.cos(turn) + grid.y * np.sin(turn)) for turn in np.arange(3) * np.pi / 3], 0)
    out = grid.distance()
    depth = np.minimum(0.87 - flats, out - 0.4)
    chamfer = 0.6 * np.minimum(0, 0.8 - out)
    return depth, _bevel(depth, 0.05) + chamfer + _threaded_hole(out, 0.56)


def _wing_nut(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    out, along = grid.distance(), np.abs(grid.x)
    wings = np.minimum(0.09 + 0.22 * along**2 - np.abs(grid.y), 1 - np.hypot(along, 1.5 * grid.y))
    depth = np.minimum(np.maximum(0.4 - out, wings), out - 0.16)
    return depth, _bevel(depth, 0.1) + _threaded_hole(out, 0.26)


def _bolt(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    across = np.abs(grid.y)
    thread = 0.022 * np.sin(60 * grid.x + 6 * grid.y) * (grid.x > -0.3)
    shank = np.minimum(0.21 + thread - across, 0.94 - np.abs(grid.x))
    head = np.minimum(0.37 - across, 0.14 - np.abs(grid.x + 0.8))
    rounded = np.sqrt(((0.23 + thread) ** 2 - across**2).clip(0))
    depth = np.maximum(shank, head)
    return depth, _bevel(depth, 0.03) + np.where(head > 0, 0.3 - 1.2 * (across - 0.18).clip(0), rounded)


# Each gives how far every pixel is inside the outline, and its height.
FASTENERS = {"bolt": _bolt, "nut": _nut, "washer": _washer, "wing-nut": _wing_nut}


def _at(distance: float, angle: float) -> Point:
    return float(distance * np.cos(angle)), float(distance * np.sin(angle))


def _bevel(depth: np.ndarray, width: float) -> np.ndarray:
    return depth.clip(0, width)


def _threaded_hole(out: np.ndarray, mouth: float) -> np.ndarray:
    return np.minimum(0, out - mouth) + 0.012 * np.sin(90 * out) * (out < mouth)


def _mottle(grid: Grid, spots: int, random: Generator) -> np.ndarray:
    """Smooth noise, with about that many spots from side to side."""
    coarse = Image.fromarray(random.standard_normal((spots, spots), np.float32))
    return np.asarray(coarse.resize(grid.x.shape, Image.Resampling.BICUBIC))


def _lathe_marks(grid: Grid, random: Generator) -> np.ndarray:
    """The brightness of a turned face: fine rings, and the two fans of light that they throw towards the lamp."""
    upright = Grid.turned(grid.pixels, 0)
    rings = np.interp(grid.distance(), np.linspace(0, 1, grid.pixels), random.standard_normal(grid.pixels))
    fans = np.cos(np.arctan2(upright.y, upright.x) - 0.9 + random.normal(0, 0.06)) ** 6
    return 0.74 + 0.36 * fans + 0.018 * rings


def _grooves(grid: Grid, ends: Sequence[tuple[Point, Point]], waver: float, random: Generator) -> np.ndarray:
    """The brightness of a face with a dark groove, which has a bright lip, between each pair of `ends`."""
    side = 3 * len(grid.x)  # drawn large and then shrunk, to smooth the lines
    pen = ImageDraw.Draw(marks := Image.new("L", (side, side), 128))
    for start, end in ends:
        points = (np.linspace(start, end, 9) + random.normal(0, waver, (9, 2)) + 1) * side / 2
        pen.line((points + 3).ravel().tolist(), 185, 5)
        pen.line(points.ravel().tolist(), 30, 8 if len(ends) == 1 else 5, joint="curve")
    return np.asarray(marks.reduce(3))[..., None] / 128


def _lit(grid: Grid, depth: np.ndarray, relief: np.ndarray, paint: np.ndarray, random: Generator) -> Image.Image:
    """The part as RGBA: its paint, shaded by the slope of its relief."""
    down, across = np.gradient(relief * grid.pixels)
    facing = ((LAMP[2] - LAMP[0] * across - LAMP[1] * down) / np.sqrt(1 + across**2 + down**2)).clip(0)
    light = random.uniform(0.96, 1.04) * (0.28 + facing)
    colour = paint * light[..., None] + 70 * facing[..., None] ** 14
    opacity = 255 * (depth * grid.pixels + 0.5).clip(0, 1)
    return Image.fromarray(np.dstack([colour, opacity]).clip(0, 255).astype(np.uint8))
