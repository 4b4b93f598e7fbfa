"""Puts drawn parts on a conveyor belt, and photographs or films them."""

from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from edge_secl.samples.parts import flange

RUBBER = (38, 92, 74)
WIDTH, HEIGHT, RATE = 480, 270, 15  # of a clip, in pixels and frames a second
STEP = 16  # pixels that the belt moves in a frame
PITCH = STEP * RATE  # from one flange to the next, so that one passes each second
RADIUS = 72  # of a flange
RAIL = 22  # the height of the fixed guide rails


def surface(width: int, height: int, random: Generator, colour: tuple[int, int, int] = RUBBER) -> Image.Image:
    """Empty belt, with a fine grain and faint streaks of wear along it."""
    streaks = Image.fromarray(random.standard_normal((height // 3, width // 60 + 2), np.float32))
    shade = 1 + 0.02 * np.asarray(streaks.resize((width, height), Image.Resampling.BILINEAR))
    shade += 0.02 * random.standard_normal((height, width), np.float32)
    return Image.merge("RGB", [Image.fromarray((shade * value).astype(np.uint8)) for value in colour])


def lay(ground: Image.Image, part: Image.Image, x: int, y: int) -> None:
    """Lay a part and its soft shadow on `ground`, with its centre at x, y."""
    left, top, blur = x - part.width // 2, y - part.height // 2, 3
    outline = part.getchannel("A").crop((-3 * blur, -3 * blur, part.width + 3 * blur, part.height + 3 * blur))
    shadow = outline.filter(ImageFilter.GaussianBlur(blur)).point(lambda value: value // 2)
    ground.paste((0, 0, 0), (left - 3 * blur + 2, top - 3 * blur + 2), shadow)
    ground.paste(part, (left, top), part)


def photograph(part: Image.Image, side: int, play: int, random: Generator) -> Image.Image:
    """A square picture of a part on the belt, up to `play` pixels off the middle."""
    picture = surface(side, side, random)
    x, y = side // 2 + random.integers(-play, play + 1, 2)
    lay(picture, part, int(x), int(y))
    return picture


def photograph_flange(condition: str, random: Generator) -> Image.Image:
    """Framed as `--find motion` cuts a flange out of a clip, so that a task learned from these can judge a clip."""
    picture = photograph(flange(condition, RADIUS, random), int(2 * RADIUS * random.uniform(1.1, 1.2)), 3, random)
    return picture.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.6)))


def write_belt(path: Path, conditions: Sequence[str], seed: int = 0, light: float = 1.0) -> Path:
    """Film one flange for each of `conditions`. The belt is empty at the start and the end, so the clip can loop."""
    random = np.random.default_rng(seed)
    travel = WIDTH + PITCH * len(conditions)
    belt = surface(travel + WIDTH, HEIGHT, random)
    belt.paste(belt.crop((0, 0, WIDTH, HEIGHT)), (travel, 0))
    for number, condition in enumerate(conditions):
        x, y = random.integers(-16, 17, 2)
        lay(belt, flange(condition, RADIUS, random), int(travel - PITCH * (number + 0.5) + x), int(HEIGHT // 2 + y))
    belt, rail = (picture.point(lambda value: round(value * light)) for picture in (belt, _rail()))
    with av.open(f"file:{path}", "w") as clip:
        stream = clip.add_stream("libx264", RATE, {"crf": "16", "preset": "ultrafast", "threads": "1"})
        stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        for left in range(travel, 0, -STEP):
            frame = belt.crop((left, 0, left + WIDTH, HEIGHT))
            frame.paste(rail, (0, 0))
            frame.paste(rail, (0, HEIGHT - RAIL))
            clip.mux(stream.encode(av.VideoFrame.from_image(frame)))
        clip.mux(stream.encode())
    return path


def _rail() -> Image.Image:
    """An aluminium profile with a groove along it."""
    shades = np.interp(np.linspace(0, 1, RAIL), [0, 0.12, 0.4, 0.5, 0.62, 0.88, 1], [70, 205, 180, 95, 190, 160, 50])
    return Image.fromarray(shades.astype(np.uint8)[:, None]).resize((WIDTH, RAIL)).convert("RGB")
