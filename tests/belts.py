"""Drawn conveyors, whose parts are known."""

from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from edge_secl.station.parts.motion import MotionFinder
from edge_secl.station.sources.source import Frame

RATE = 15


@dataclass
class Thing:
    x: int  # of its left side, before the belt has moved
    y: int
    size: tuple = (30, 30)
    colour: tuple = (200, 190, 170)
    round: bool = True
    stain: bool = False


@dataclass
class Belt:
    """It runs from left to right."""

    things: list
    size: tuple = (160, 100)
    colour: tuple = (70, 120, 95)
    grain: float = 0.03  # of its texture, which moves with it
    noise: float = 1.5  # the camera's
    rails: int = 0  # the height of the bright, fixed strips above and below it
    shadow: float = 0.0  # the share of the light that a part's soft shadow takes
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def __post_init__(self):
        coarse = Image.fromarray(self.random.normal(0, 1, (self.size[1] // 3, 200)).astype(np.float32))
        self.texture = np.asarray(coarse.resize((600, self.size[1]), Image.Resampling.BICUBIC))

    def at(self, way, light=1.0):
        """The picture when it has moved `way` pixels. `light` may be an array."""
        width, height = self.size
        floor = np.multiply(self.colour, 1 + self.grain * self.texture[:, (np.arange(width) - way) % 600, None])
        if self.rails:
            floor[: self.rails] = floor[-self.rails :] = (205, 200, 190)
        pen = ImageDraw.Draw(layer := Image.new("RGBA", self.size))
        for thing in self.things:
            left, top = thing.x + way, thing.y
            box = left, top, left + thing.size[0] - 1, top + thing.size[1] - 1
            (pen.ellipse if thing.round else pen.rectangle)(box, thing.colour)
            if thing.stain:
                x, y = left + thing.size[0] // 2, top + thing.size[1] // 2
                pen.rectangle((x - 5, y - 5, x + 5, y + 5), (220, 20, 20))
        if self.shadow:
            shade = np.asarray(layer.getchannel("A").filter(ImageFilter.GaussianBlur(6)))
            floor *= 1 - self.shadow * np.roll(shade, 6, 0)[..., None] / 255
        drawn = np.asarray(layer)
        picture = np.where(drawn[..., 3:], drawn[..., :3], floor) * light
        picture += self.noise * self.random.standard_normal((height, width, 1), np.float32)
        return Image.fromarray(picture.clip(0, 255).astype(np.uint8))

    def run(self, ways):
        return [self.at(way) for way in ways]


def row(count, pitch=60, y=35, start=-50, **looks):
    return [Thing(start - pitch * n, y, **looks) for n in range(count)]


def parts_in(pictures, finder=None, numbers=None):
    finder, parts = finder or MotionFinder(), []
    for number, picture in zip(numbers or range(len(pictures)), pictures, strict=True):
        parts += finder.see(Frame(number, number / RATE, "belt", lambda picture=picture: picture))
    return parts + finder.end()
