"""Drawn pictures on which a trunk's ranges are measured, so that they suit no task better than any other.

They are dead leaves (Lee, Mumford and Huang, 2001): shapes of all sizes that cover one another, which gives the
statistics of photographs. Some are striped or grainy, and the pictures range from dim and grey to harsh and vivid.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from edge_secl.core.framing import Size


def drawn_pictures(count: int, size: Size) -> Iterator[np.ndarray]:
    """uint8 [height, width, 3], the same on every machine."""
    random = np.random.RandomState(0)  # unlike a Generator, it gives the same numbers in every release
    for _ in range(count):
        yield _picture(random, size)


def _picture(random: "np.random.RandomState", size: Size) -> np.ndarray:
    vividness, smallest = random.uniform(0, 1), max(size) / random.choice([6, 16, 48])

    def colour() -> tuple[int, ...]:
        shares = vividness * random.beta(0.6, 0.6, 3) + (1 - vividness) * random.beta(0.7, 0.7)
        return tuple(int(255 * share) for share in shares)

    picture = Image.new("RGB", size, colour())
    for _ in range(int(random.choice([3, 12, 50, 200]))):
        side = min(smallest / random.uniform(1e-3, 1) ** 0.6, max(size))
        centre = random.uniform(0, 1, 2) * size
        mask = Image.new("L", size)
        _draw_leaf(ImageDraw.Draw(mask), random, centre, side)
        fill = Image.new("RGB", size, colour())
        if random.uniform() < 0.3:
            fill.paste(colour(), mask=_texture(random, size))
        picture.paste(fill, mask=mask)
    return np.asarray(picture.filter(ImageFilter.GaussianBlur(random.randint(3) / 2)))


def _draw_leaf(draw: ImageDraw.ImageDraw, random: "np.random.RandomState", centre: np.ndarray, side: float) -> None:
    """A triangle, a rectangle or an ellipse, which may be as thin as a line."""
    corners = int(random.choice([3, 4, 32, 32]))
    angles = 2 * np.pi * (np.arange(corners) + 0.5) / corners
    outline = np.cos(angles) + 1j * np.sin(angles) * random.choice([1, 1, 0.5, 0.05])
    outline *= side / 2 * np.exp(1j * random.choice([0, np.pi / 2, random.uniform(0, np.pi)]))
    draw.polygon([(int(centre[0] + point.real), int(centre[1] + point.imag)) for point in outline], fill=255)


def _texture(random: "np.random.RandomState", size: Size) -> Image.Image:
    """Stripes, or grain."""
    period = 2 ** random.uniform(1, 4.5)
    if random.uniform() < 0.5:
        grain = random.randint(0, 256, (int(2 * size.height / period) + 1, int(2 * size.width / period) + 1))
        return Image.fromarray(grain.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    down, across = np.indices((size.height, size.width))
    angle = random.uniform(0, np.pi)
    wave = np.sin(2 * np.pi / period * (across * np.cos(angle) + down * np.sin(angle)))
    return Image.fromarray((127.5 + 127 * wave).astype(np.uint8))
